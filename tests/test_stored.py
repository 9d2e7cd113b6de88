"""The state folder and the Leases that 0.2 left, in the middle of three operations, open whole."""

import json
import os
import signal

import pytest

from offramp.kube import records
from offramp.local.jobs import Job, location
from offramp.local.locks import is_held
from offramp.local.processes import module_command
from offramp.temporal.embedded import Embedded
from tests.harness.commands import run
from tests.harness.waiting import eventually
from tests.stored import FOLDER, unpack
from tests.test_histories import lost

STATUSES = json.loads((FOLDER / "0.2/statuses.json").read_text())


@pytest.fixture
async def embedded(tmp_path, monkeypatch):
    unpack("0.2", "state", tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    yield (embedded := Embedded("stored"))
    if is_held(embedded.service_lock):
        os.kill(embedded.address.pid, signal.SIGKILL)


async def test_the_embedded_database_gives_each_open_operations_whole_story(embedded, tmp_path):
    (tmp_path / "offramp.yaml").write_text("cluster: stored")
    for target, before in STATUSES.items():

        async def status(target=target):
            command = module_command("offramp", "status", target, "-o", "json")
            found = (await run(command, None, tmp_path)).json
            assert found["timeline"], found
            return found

        # Its cluster is gone, so what it waits for has changed.
        story = {key: value for key, value in before.items() if key not in ("blockers", "message")}
        assert lost(story, await eventually(status)) == []


def test_a_job_that_a_command_provider_ran_still_gives_its_result(embedded):
    names = [path.name for path in embedded.folder.parent.glob("_jobs/*-1")]
    assert sorted(name.split("-")[-2] for name in names) == ["powerOff", "powerOn", "reboot"]
    assert [(Job(name).is_running, Job(name).result().status) for name in names] == [(False, 0)] * 3
    assert location().startswith("a-host/")


def test_the_leases_of_those_operations_are_read_whole():
    stores = [each for each in vars(records).values() if isinstance(each, records.Records)]
    leases = json.loads((FOLDER / "0.2/leases.json").read_text())
    for each in leases:
        (store,) = [store for store in stores if store.kind == each["kind"]]
        assert lost(each["record"], store.model.model_validate(each["record"]).as_json()) == []
    assert {each["kind"] for each in leases} == {"batch", "group", "removal"}
