"""What each release left in the middle of three operations opens whole, and so do its backups."""

import json
import os
import signal

import pytest

from offramp.backups.reading import backups_in, read_file, read_identities, stem_of
from offramp.kube import records
from offramp.local.jobs import Job, location
from offramp.local.locks import is_held
from offramp.local.processes import module_command
from offramp.temporal.embedded import Embedded
from tests.harness.commands import run
from tests.harness.waiting import eventually
from tests.stored import FOLDER, unpack
from tests.test_histories import lost


@pytest.fixture(params=["0.2", "0.3"])
def release(request):
    return request.param


@pytest.fixture
async def embedded(release, tmp_path, monkeypatch):
    unpack(release, "state", tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    yield (embedded := Embedded("stored"))
    if is_held(embedded.service_lock):
        os.kill(embedded.address.pid, signal.SIGKILL)


async def test_the_embedded_database_gives_each_open_operations_whole_story(
    release, embedded, tmp_path
):
    (tmp_path / "offramp.yaml").write_text("cluster: stored")
    for target, before in json.loads((FOLDER / release / "statuses.json").read_text()).items():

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


def test_the_leases_of_those_operations_are_read_whole(release):
    stores = [each for each in vars(records).values() if isinstance(each, records.Records)]
    leases = json.loads((FOLDER / release / "leases.json").read_text())
    for each in leases:
        (store,) = [store for store in stores if store.kind == each["kind"]]
        assert lost(each["record"], store.model.model_validate(each["record"]).as_json()) == []
    assert {each["kind"] for each in leases} >= {"batch", "group", "removal"}


def test_a_plain_and_an_encrypted_backup_of_0_3_are_found_and_read(tmp_path):
    unpack("0.3", "backups", tmp_path)
    found = backups_in(str(tmp_path / "backups"), "")
    assert [each.name.partition(".")[2] for each in found] == ["db.age", "db"]
    for backup in found:
        stored = json.loads((tmp_path / f"backups/{stem_of(backup.name)}.json").read_text())
        assert lost(stored, backup.as_json()) == [".place"]  # The folder has been moved.
        parts, identities = [], read_identities(tmp_path / "key.txt", backup)
        read_file(backup, backup.files, identities, parts.append)
        read_file(backup, backup.name, identities, parts.append)
        assert b"".join(parts).startswith(b"a host's files" + b"a snapshot")
