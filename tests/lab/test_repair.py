"""A NodeGroup repairs its unhealthy Nodes, and never makes an outage worse."""

import json

import pytest

from offramp.kube import parse
from offramp.kube import resources as r
from offramp.model.names import OUT_OF_SERVICE_TAINT
from tests.harness.operations import blocked, ended
from tests.harness.trap import Trap
from tests.harness.waiting import eventually
from tests.lab.test_crashes import assert_struck, kill_around_every_effect
from tests.lab.test_drain import attach
from tests.lab.test_groups import pool, removal_of, sizes
from tests.lab.test_workloads import claim

REPAIR = {"after": "1s", "rebootTimeout": "2m"}
REPLACE = REPAIR | {"steps": ["Replace"]}
DEADLOCK = {"conditions": [{"type": "KernelDeadlock", "for": "1s"}]}


async def hang(world, machine, pods_stay_ready=False):
    """The machine still runs, and its kubelet does not."""
    await world.fleet.stop_kubelet(machine, noticed=True)
    if not pods_stay_ready:  # The node controller does this when it notices by itself.
        patch = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        for pod in await world.pods(machine):
            await world.kube.patch(r.PODS, pod.name, patch, pod.namespace, subresource="status")


async def detect(world, machine, status):
    now = world.kube.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    condition = {"type": "KernelDeadlock", "status": status, "lastTransitionTime": now}
    patch = json.dumps({"status": {"conditions": [condition]}})
    await world.tool("kubectl", "patch", "node", machine.name, "--subresource=status", "-p", patch)


def stays_off(world, machine):
    answer = world.lab.cloud.answer

    async def without_power(request):
        is_dead = (request["action"], request["node"]) == ("powerOn", machine.name)
        return (0, {}) if is_dead else await answer(request)

    world.lab.cloud.answer = without_power


def changes(world):
    calls = [call["action"] for call in world.lab.cloud.calls]
    return [action for action in calls if action != "status"]


async def is_cured(world, machine, seconds=60):
    async def look():
        node = await world.node(machine)
        return machine.reboots and node.ready and not node.cordoned and not node.taints

    await eventually(look, seconds)
    await world.group_says("pool", "UpToDate", seconds=seconds)


async def is_replaced(world, machine, group="pool", seconds=60):
    await eventually(lambda: machine.name not in world.fleet.machines, seconds)
    await world.group_says(group, "UpToDate", seconds=seconds)
    await world.assert_gone(machine)


async def test_a_hung_worker_is_switched_off_has_its_pods_released_and_is_cured(world):
    (broken, other), _ = await pool(world, 2, repair=REPAIR)
    await world.app("db", broken, tolerations=[], budget={"minAvailable": 1})
    await world.app("agent", broken, tolerations=[{"operator": "Exists", "effect": "NoExecute"}])
    answer, when_switched_on = world.lab.cloud.answer, []

    async def note_pods(request):
        if request["action"] == "powerOn":
            when_switched_on.append((await world.pods(broken), (await world.node(broken)).taints))
        return await answer(request)

    world.lab.cloud.answer = note_pods
    await hang(world, broken)
    await is_cured(world, broken)
    ((pods, taints),) = when_switched_on
    assert [pod.labels["app"] for pod in pods] == ["agent"] and OUT_OF_SERVICE_TAINT not in taints
    assert changes(world) == ["powerOff", "powerOn"] and await world.pods(other)
    assert "repair, as it is not Ready" in (await world.cli("history", broken.name)).text
    events = [event["message"] for event in await world.kube.items(r.EVENTS, "default")]
    assert any("tainted out-of-service" in message for message in events)


async def test_a_budget_holds_the_reboot_of_a_node_whose_pods_are_still_ready(world):
    (broken, _), _ = await pool(world, 2, repair=REPAIR)
    await world.app("db", broken, budget={"minAvailable": 1})
    await hang(world, broken, pods_stay_ready=True)
    await eventually(lambda: "cordoned" in world.worker_log())
    await blocked(await world.offramp.operation(broken.name), "budget")
    assert changes(world) == []


@pytest.mark.faults
async def test_a_volume_that_never_leaves_does_not_keep_a_machine_off(world):
    (broken, _), _ = await pool(world, 2, repair=REPAIR | {"rebootTimeout": "10m"})
    await attach(world, broken, "data")
    await hang(world, broken)
    await is_cured(world, broken, seconds=200)
    assert "have not left it: data" in world.worker_log()


@pytest.mark.faults
async def test_a_worker_that_a_reboot_does_not_cure_is_replaced(world):
    (broken, _), _ = await pool(world, 2, repair=REPAIR | {"rebootTimeout": "3s"})
    stays_off(world, broken)
    await hang(world, broken)
    await is_replaced(world, broken)
    assert sorted(changes(world)) == ["create", "destroy", "powerOff", "powerOn"]
    assert len(await world.nodes(pool="pool")) == 2


async def test_three_that_break_together_are_left_alone_and_so_is_the_last_for_a_while(world):
    machines, group = await pool(world, 4, repair=REPAIR | {"after": "1h"})
    for machine in machines[:3]:
        await hang(world, machine)
    await world.edit_group("pool", repair=REPAIR)
    status = await blocked(group, "repair", "TooManyUnhealthy")
    assert "3 of the 4 Nodes in the group" in status.blockers[0].message

    async def condition():
        found = parse.condition((await world.kube.get(r.GROUPS, "pool"))["status"], "Repairing")
        return (found["status"], found["reason"]) == ("False", "TooManyUnhealthy")

    await eventually(condition)
    await world.edit_group("pool", repair=REPAIR | {"after": "1h"})
    for machine in machines[:2]:
        await world.fleet.start_kubelet(machine)
    await blocked(group, "settling", "AfterStorm")
    assert changes(world) == [] and not any(node.cordoned for node in await world.nodes())


async def test_a_machine_that_may_still_run_is_not_fenced_until_a_person_vouches(world):
    (broken, _), _ = await pool(world, 2, repair=REPLACE)
    await world.app("db", broken, tolerations=[], terminationGracePeriodSeconds=3600)
    await hang(world, broken)
    await blocked(await removal_of(world, broken), "fence")
    assert OUT_OF_SERVICE_TAINT not in (await world.node(broken)).taints
    assert (await world.cli("release", broken.name, "fence")).status == 2
    ran = await world.cli("release", broken.name, "fence", "--reason", "I pulled its plug")
    assert ran.status == 0
    await is_replaced(world, broken)
    assert "I pulled its plug" in (await world.cli("history", broken.name, "--forced")).text


@pytest.mark.quick
async def test_a_budget_holds_a_replacement_which_is_called_off_when_the_node_recovers(world):
    (suspect, _), _ = await pool(world, 2, repair=REPLACE | DEADLOCK)
    await world.wedge(suspect)
    await detect(world, suspect, "True")
    await blocked(removal := await removal_of(world, suspect), "budget")
    await detect(world, suspect, "False")
    await ended(removal, "aborted")
    await world.group_says("pool", "UpToDate")
    await world.assert_untouched(suspect)
    assert changes(world) == []


@pytest.mark.faults
async def test_a_bad_image_costs_one_machine_and_then_a_person_is_asked(world):
    (broken,), group = await pool(world, 1, repair=REPLACE)
    await world.fleet.power_off(broken, noticed=True)
    await is_replaced(world, broken)
    (successor,) = [m for m in world.fleet.machines.values() if not m.member_id]
    await world.fleet.power_off(successor, noticed=True)
    status = await blocked(group, "repair", "RepairStopped")
    assert f"it has replaced {broken.name}" in status.blockers[0].message
    assert sizes(world.referee.story, 1) == [0, 1]
    await group.resume()
    await is_replaced(world, successor)


@pytest.mark.faults
async def test_local_data_holds_a_replacement(world):
    await world.configure(drain={"localData": "Hold"})
    (broken, _), _ = await pool(world, 2, repair=REPLACE)
    await world.app("db", broken, **await claim(world, "data"), tolerations=[])
    await world.fleet.power_off(broken, noticed=True)
    await blocked(removal := await removal_of(world, broken), "local-data")
    assert changes(world) == []
    await removal.release("local-data", "it has a replica")
    await is_replaced(world, broken)


async def test_a_dry_run_says_what_would_be_repaired_and_what_is_left_alone(world):
    broken, cordoned = await world.workers(2, pool="pool")
    await world.tool("kubectl", "cordon", cordoned.name)
    await detect(world, broken, "True")
    await hang(world, cordoned)
    repair = REPAIR | {"maxUnhealthy": 2, "conditions": [{"type": "KernelDeadlock", "for": "0s"}]}
    file = world.folder / "pool.json"
    file.write_text(json.dumps(world.manifest("pool", replicas=2, repair=repair)))
    text = (await world.cli("rollout", "-f", file, "--dry-run")).text
    assert f"would reboot {broken.name} now, as it has the condition KernelDeadlock" in text
    assert f"leaves {cordoned.name} alone, as somebody has cordoned it" in text
    assert changes(world) == [] and await world.records() == []


@pytest.mark.faults
async def test_a_member_that_fails_under_a_ready_node_is_cured_by_a_reboot(world):
    _, broken, _ = await world.control_plane()
    await world.group("cp", "ControlPlane", replicas=3, repair=REPAIR)
    await world.group_says("cp", "UpToDate")
    await world.kill_etcd(broken)
    await eventually(lambda: broken.reboots, 120)
    await world.group_says("cp", "UpToDate", seconds=120)
    assert changes(world) == ["powerOff", "powerOn"]
    await world.assert_control_plane_agrees(3)


@pytest.mark.faults
async def test_a_dead_member_leaves_before_its_replacement_joins(world):
    _, broken, _ = await world.control_plane()
    await world.group("cp", "ControlPlane", replicas=3, repair=REPLACE)
    await world.group_says("cp", "UpToDate")
    await world.fleet.power_off(broken, noticed=True)
    await is_replaced(world, broken, "cp", seconds=180)
    story = [line for line in world.referee.story if line.endswith(("removed", "created"))]
    assert [line.split()[-1] for line in story] == ["removed", "created"]
    await world.assert_control_plane_agrees(3)


@pytest.mark.faults
@pytest.mark.timeout(900)
async def test_repairs_survive_a_kill_before_and_after_every_effect(world):
    trap = await Trap(world).set()
    (cured, replaced, *others), group = await pool(world, 4, repair=REPAIR)
    await world.app("db", cured, tolerations=[])
    struck = kill_around_every_effect(world, trap)
    await hang(world, cured)
    await is_cured(world, cured, seconds=300)
    assert cured.reboots == 1

    stays_off(world, replaced)
    await world.edit_group("pool", repair=REPAIR | {"rebootTimeout": "10s"})
    await hang(world, replaced)
    await is_replaced(world, replaced, seconds=400)
    assert sizes(world.referee.story, 4) in ([3, 4], [5, 4])
    assert_struck(struck, "provider powerOff", OUT_OF_SERVICE_TAINT, "provider destroy")

    world.lab.cloud.calls.clear()
    await world.edit_group("pool", repair=REPAIR | {"after": "1h"})
    for machine in (cured, *others):
        await hang(world, machine)
    await world.edit_group("pool", repair=REPAIR)
    await blocked(group, "repair", "TooManyUnhealthy")
    assert changes(world) == []
