"""A run through three labs, which share one Temporal."""

import csv
import json
import os
import signal
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest
import yaml

from offramp.lab.infrastructure import Shape
from offramp.lab.lab import Lab
from offramp.local.locks import is_held
from offramp.temporal.embedded import Embedded
from tests.harness.waiting import eventually
from tests.lab.conftest import USUAL
from tests.lab.test_authorization import require_grants, users  # noqa: F401

pytestmark = [pytest.mark.faults, pytest.mark.lab(control_planes=1), pytest.mark.timeout(600)]
REBOOT = (
    "reboot",
    "--selector=!node-role.kubernetes.io/control-plane",
    "--fleet=fleet.yaml",
    "--yes",
)
NEVER = {"schedule": "0 0 29 2 *", "duration": "1m", "timeZone": "UTC"}


class Labs:
    def __init__(self, world, others, canary):
        self.world, self.labs, self.canary = world, [world.lab, *others], canary
        self.workers = [canary, *(each.fleet.machines["worker-1"] for each in others)]

    def write(self, soak, changes=None, **second_stage):
        for lab in self.labs:
            config = lab.config() | (changes or {}).get(lab.name, {})
            (self.world.folder / f"{lab.name}.yaml").write_text(yaml.safe_dump(config))
        stages = [
            {"name": "canary", "clusters": ["lab.yaml"], "soak": soak},
            {"name": "rest", "clusters": ["lab-?.yaml"], "maxParallel": 2, **second_stage},
        ]
        (self.world.folder / "fleet.yaml").write_text(yaml.safe_dump({"stages": stages}))

    def serve(self):
        self.world.restart_worker(
            *(f"--config={self.world.folder}/{x.name}.yaml" for x in self.labs)
        )

    async def start(self, *more, env=None):
        async def has_started():
            return (await self.world.cli(*REBOOT, "--detach", *more, env=env)).status == 0

        await eventually(has_started)

    async def status(self, env=None):
        return json.loads((await self.world.cli("status", "fleet/reboot", "-ojson", env=env)).out)

    async def waits(self, text, env=None):
        async def blocker():
            found = (await self.status(env))["blockers"]
            return next((each for each in found if text in each["message"]), None)

        return await eventually(blocker, 120)

    @property
    def reboots(self):
        return [each.reboots for each in self.workers]


@pytest.fixture
async def three(world, tmp_path_factory):
    shape, others = Shape(**USUAL | {"control_planes": 1, "workers": 1}), []
    async with AsyncExitStack() as cleanup:
        for _ in range(2):
            another = Lab.running(tmp_path_factory.mktemp("lab"), shape, [world.lab, *others][-1])
            others.append(await cleanup.enter_async_context(another))
        world.spoiled = True
        yield Labs(world, others, await world.a_worker())


async def test_the_others_wait_for_a_whole_soak_past_a_kill_a_fault_and_a_closed_window(
    world, three
):
    three.write("20s", {"lab-3": {"windows": [NEVER]}})
    three.serve()
    await three.start()
    first = await three.waits("must stay well")
    three.serve()

    async def soaks_again():
        return (await three.waits("must stay well"))["until"] > first["until"]

    await eventually(soaks_again, 90)
    await world.fleet.power_off(three.canary, noticed=True)
    await three.waits(f"lab: {three.canary.name} is not Ready")
    assert three.reboots == [1, 0, 0]
    await world.fleet.power_on(three.canary)
    back_at = datetime.now(UTC)
    window = await three.waits("lab-3: ")
    assert window["childKind"] == "window" and "--config lab-3.yaml" in window["remedy"]
    rows = (await three.status())["fleet"]["clusters"]
    assert (datetime.fromisoformat(rows[1]["startedAt"]) - back_at).total_seconds() >= 20
    print((await world.cli("status", "fleet/reboot")).out)

    await eventually(lambda: three.reboots[1])
    glance = await world.cli("status", "--fleet=fleet.yaml", "-ocsv")
    assert "batch/reboot" in list(csv.DictReader(glance.out.splitlines()))[2]["operations"]
    assert (await world.cli("skip", "fleet/reboot", "--cluster=lab-3", "--reason=late")).status == 0
    assert (await world.cli("status", "fleet/reboot", "--watch")).status == 6
    print(told := (await world.cli("history", "fleet/reboot")).out)
    assert "the soak starts again" in told and "skip lab-3" in told and "v1.34.3" in told

    three.write("1s")
    three.serve()
    await three.start()
    assert (await world.cli("status", "fleet/reboot", "--watch")).status == 0
    assert three.reboots[1:] == [1, 1]


async def test_a_laptop_takes_it_through_on_the_embedded_temporal(world, three, monkeypatch):
    world.worker.kill()
    monkeypatch.setenv("XDG_STATE_HOME", str(world.folder / "state"))
    env, embedded = {"TEMPORAL_ADDRESS": None, "OFFRAMP_CONFIG": None}, Embedded.of_fleet("reboot")
    three.write("1s", {"lab-2": {"kubeconfig": str(world.lab.infra.kubeconfig), "etcd": {}}})
    assert "have the same cluster UID" in (await world.cli(*REBOOT, env=env)).text
    three.write("1s", {"lab-3": {"windows": [NEVER]}}, approval=True)
    try:
        await three.start(env=env)
        await three.waits("needs an approval", env)
        os.kill(embedded.address.pid, signal.SIGKILL)
        await three.waits("needs an approval", env)
        other = env | {"KUBECONFIG": "none", "LOGNAME": "second", "SUDO_USER": ""}
        assert (
            "cannot approve it" in (await world.cli("approve", "fleet/reboot", "-y", env=env)).text
        )
        assert (await world.cli("approve", "fleet/reboot", "-y", env=other)).status == 0
        await three.waits("lab-3: ", env)
        release = ("release", "batch/reboot", "window", "--reason=now", "--config=lab-3.yaml")
        assert (await world.cli(*release, env=env)).status == 0
        assert (await world.cli(*REBOOT, env=env)).status == 0
        assert three.reboots == [1, 1, 1]
        backup = await world.cli("etcd", "backup", "--fleet=fleet.yaml", "--dry-run", env=env)
        assert backup.status == 0 and "Back up etcd in 3 clusters" in backup.text
        assert (await world.cli("doctor", "--fleet=fleet.yaml", env=env)).text.count("✓ etcd") == 3
    finally:
        if is_held(embedded.service_lock):
            os.kill(embedded.address.pid, signal.SIGKILL)


async def test_a_cluster_that_needs_grants_takes_only_the_run_that_was_confirmed(world, users):  # noqa: F811
    worker = await world.a_worker()
    await require_grants(world)
    stages = [{"name": "only", "clusters": [str(world.lab.config_file)]}]
    (world.folder / "fleet.yaml").write_text(yaml.safe_dump({"stages": stages}))
    elsewhere = await world.cli("etcd", "backup", "--to=/mine", "--fleet=fleet.yaml", "--dry-run")
    assert elsewhere.status == 3 and "keeps no backups in /mine" in elsewhere.text
    ran = await world.cli(*REBOOT, "--max-unavailable=2")
    assert ran.status == 0 and worker.reboots == 1, ran
    handle = world.temporal.get_workflow_handle("fleet/reboot")
    first = (await handle.fetch_history()).events[0].workflow_execution_started_event_attributes
    request = json.loads(first.input.payloads[0].data)
    await world.temporal.start_workflow(
        "Fleet", request, id="fleet/reboot", task_queue="offramp/fleets"
    )
    again = await world.cli("status", "fleet/reboot", "--watch")
    assert again.status == 3 and "used already" in again.text and worker.reboots == 1
