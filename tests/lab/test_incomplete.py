"""Promise 18: an operation has succeeded only if its work ran on every node of its plan."""

import re

import pytest

from offramp.kube import resources as r
from offramp.kube.records import BATCH_RECORDS
from offramp.lab.cloud import NEEDS_REBOOT, REBOOT_SECONDS
from offramp.lab.kubelet import NEVER_READY
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_maintenance import daemon_set, says
from tests.lab.test_unattended import history_of
from tests.lab.test_upgrade_in_place import NEW, OLD

PATCH = ("maintain", "patch", "-l", "pool=a", "--yes")


async def patching(world, script="true", **more):
    """Configures the action `patch`. Returns what lists the nodes on which it has begun."""
    (log := world.folder / "patch.log").touch()
    command = ["sh", "-c", f'echo "$OFFRAMP_NODE" >>{log}; {script}']
    await world.configure(actions={"patch": {"command": command, **more}})
    return lambda: log.read_text().split()


async def a_week_passes(world):
    for lease in await world.kube.items(r.LEASES, r.SYSTEM):
        for key, text in lease["metadata"].get("annotations", {}).items():
            if '"endedAt"' in text:
                older = re.sub(r'"\d{4}-(\d\d-\d\dT)', r'"2020-\1', text)
                patch = {"metadata": {"annotations": {key: older}}}
                await world.kube.patch(r.LEASES, lease["metadata"]["name"], patch, r.SYSTEM)


async def test_a_host_that_did_not_come_back_takes_no_node_out_of_the_next_run(world):
    first, second = await world.workers(2, pool="a")
    patched = await patching(world, reboot="Always")
    await world.edit_node(second, annotations={REBOOT_SECONDS: "never"})
    batch = await world.maintain("patch", selector="pool=a")
    await eventually(lambda: second.is_off)
    await (await world.offramp.operation(second.name)).abort()
    assert (await ended(batch, "failed")).progress.done == 1

    await world.edit_node(second, annotations={REBOOT_SECONDS: None})
    await world.fleet.power_on(second)
    assert (await world.cli("return", second.name)).status == 0
    await a_week_passes(world)
    ran = await world.cli(*PATCH)
    assert ran.status == 0 and "2 nodes done" in ran.text
    assert patched() == [first.name, second.name] * 2
    assert await world.records() == []


@pytest.mark.faults
async def test_a_host_that_always_fails_keeps_no_other_from_its_weekly_patch(world):
    bad, *good = await world.workers(3, pool="a")
    patched = await patching(world, f'test "$OFFRAMP_NODE" != {bad.name}')
    for week in range(1, 4):
        ran = await world.cli(*PATCH, "--retries", "0", "--max-failures", "1")
        assert ran.status == 6 and bad.name in ran.text
        assert [patched().count(each.name) for each in (bad, *good)] == [week] * 3
        await a_week_passes(world)


@pytest.mark.faults
async def test_with_no_failure_allowed_that_host_goes_last_from_the_second_week_on(world):
    bad, *good = await world.workers(3, pool="a")
    patched = await patching(world, f'test "$OFFRAMP_NODE" != {bad.name}')
    assert (await world.cli(*PATCH, "--retries", "0")).status == 1
    await a_week_passes(world)
    assert (await world.cli(*PATCH, "--retries", "0")).status == 6
    assert [name for name in patched() if name != bad.name] == [each.name for each in good]


@pytest.mark.faults
async def test_an_earlier_batch_leaves_out_no_host_that_needs_a_reboot(world):
    first, second = await world.workers(2, pool="a")
    for machine in (first, second):
        await world.edit_node(machine, annotations={NEEDS_REBOOT: "true"})
    await world.wedge(second)
    await blocked(
        batch := await world.maintain("reboot", selector="pool=a", if_needed=True), "budget"
    )
    await batch.abort()
    await ended(batch, "aborted")
    await world.unwedge()
    await world.edit_node(first, annotations={NEEDS_REBOOT: "true"})
    assert (await world.cli("reboot", "-l", "pool=a", "--if-needed", "--yes")).status == 0
    assert (first.reboots, second.reboots) == (2, 1)


async def test_a_corrected_action_runs_on_the_node_where_the_mistaken_one_did(world):
    node = await world.a_worker(pool="a")
    await world.edit_node(node, annotations={"post-action.hook.offramp.dev/look": ""})
    mistaken = await patching(world, "echo mistaken")
    batch = await world.maintain("patch", selector="pool=a")
    await eventually(mistaken)
    await world.fleet.stop_kubelet(node)
    await (maintenance := await world.offramp.operation(node.name)).abort()
    await ended(maintenance, "aborted")
    await eventually(lambda: _has_ended(batch))

    await world.edit_node(node, annotations={"post-action.hook.offramp.dev/look": None})
    await world.fleet.start_kubelet(node)
    await patching(world, f"touch {world.folder}/corrected")
    assert (await world.cli(*PATCH)).status == 0
    assert (world.folder / "corrected").exists()


async def _has_ended(operation):
    return (await operation.status()).state.is_final


async def test_a_released_action_is_incomplete_and_its_node_is_due_again(world):
    first, second = await world.workers(2, pool="a")
    mended = world.folder / "mended"
    patched = await patching(
        world, f'test -e {mended} -o "$OFFRAMP_NODE" = {first.name} || exit 100'
    )
    batch = await world.maintain("patch", selector="pool=a")
    await says(batch, "status 100")
    assert (await world.cli("release", second.name, "patch")).status == 0
    ran = await world.cli("status", "batch/patch", "--watch")
    assert ran.status == 6 and "patch was released, and had not succeeded" in ran.text
    await ended(await world.offramp.operation(second.name), "incomplete")
    await world.assert_untouched(second)

    mended.touch()
    tries = patched().count(second.name)
    assert (await world.cli(*PATCH)).status == 0
    assert (patched().count(first.name), patched().count(second.name)) == (1, tries + 1)


async def test_a_node_is_not_back_while_a_daemon_sets_pod_is_missing(world):
    first, second = await world.workers(2, pool="a")
    pod = await daemon_set(world, first)
    await world.edit_node(first, annotations={REBOOT_SECONDS: "3"})
    batch = await world.maintain("reboot", selector="pool=a")
    await eventually(lambda: first.is_off)
    keeps_it_away = {"spec": {"taints": [{"key": "broken", "effect": "NoSchedule"}]}}
    await world.kube.patch(r.NODES, first.name, keeps_it_away)
    await world.purge(r.PODS, "default", fieldSelector=f"metadata.name={pod.name}")
    await says(batch, "no running pod on it: DaemonSet default/agent")
    assert (await world.node(first)).cordoned and second.reboots == 0


async def test_a_pod_that_was_not_ready_before_is_named_and_not_waited_for(world):
    node = await world.a_worker()
    pod = await daemon_set(world, node)
    never = {"metadata": {"annotations": {NEVER_READY: ""}}}
    await world.kube.patch(r.PODS, pod.name, never, "default")
    conditions = [{"type": kind, "status": "False"} for kind in ("Ready", "ContainersReady")]
    await world.kube.patch(
        r.PODS, pod.name, {"status": {"conditions": conditions}}, "default", "status"
    )
    ran = await world.cli("reboot", node.name, "--yes", "--timeout", "30s")
    assert ran.status == 0 and "default/agent" in ran.text and node.reboots == 1


async def test_a_node_whose_upgrade_failed_can_be_returned_and_doctor_says_what_is_left(world):
    node, cloud = await world.a_worker(version=OLD), world.lab.cloud
    answer = cloud.answer

    async def broken(request):
        return (
            (1, {"message": "no kubelet"})
            if request["action"] == "upgrade"
            else await answer(request)
        )

    cloud.answer = broken
    ran = await world.cli("upgrade", NEW, "--yes", "--ignore-check", "removed-apis")
    assert ran.status == 1 and (await world.node(node)).cordoned
    assert (await world.cli("return", node.name, "--timeout", "30s")).status == 0
    await world.assert_untouched(node)
    assert "an upgrade is half done" in (text := (await world.cli("doctor")).text)
    assert node.name in text and f"offramp upgrade {NEW}" in text

    runs = await history_of(world, node.name, "--forced")
    assert "went on without the check removed-apis" in str(runs)


async def test_a_node_whose_kubelet_stayed_old_is_returned_as_it_is(world):
    node, cloud = await world.a_worker(version=OLD), world.lab.cloud
    answer = cloud.answer

    async def installs_no_kubelet(request):
        return (0, {}) if request["action"] == "upgrade" else await answer(request)

    cloud.answer = installs_no_kubelet
    (batch,) = await world.offramp.maintain(await world.offramp.plan_upgrade(NEW))
    await says(batch, OLD)
    assert (await world.cli("return", node.name, "--timeout", "15s")).status == 0
    await world.assert_untouched(node)
    await ended(batch, "incomplete")


@pytest.mark.faults
@pytest.mark.lab(control_planes=1)
async def test_an_accepted_outage_is_on_record(world):
    (only,) = world.fleet.control_plane
    await world.configure(actions={"look": {"command": ["true"]}})
    ran = await world.cli(
        "maintain", "look", only.name, "--yes", "--accept-outage", "--reason", "x"
    )
    assert ran.status == 0
    assert "went on with an outage accepted" in str(await history_of(world, only.name, "--forced"))


@pytest.mark.faults
async def test_a_failure_stops_the_batch_while_its_node_is_still_being_put_back(world):
    bad, slow, last = await world.workers(3, pool="a")
    go = world.folder / "go"
    script = f'[ "$OFFRAMP_NODE" != {bad.name} ] && until [ -e {go} ]; do sleep 0.05; done'
    patched = await patching(world, script)
    hold = "post-action.hook.offramp.dev/hold"
    await world.edit_node(bad, annotations={hold: ""})
    batch = await world.maintain("patch", selector="pool=a", max_unavailable=2, retries=0)
    await eventually(lambda: bad.name in patched())
    await blocked(await world.offramp.operation(bad.name), "hook")
    go.touch()

    async def has_stopped():
        return (await BATCH_RECORDS.read(world.kube, "patch")).value.stopped

    assert (await eventually(has_stopped)).startswith(f"{bad.name} has failed")
    await world.edit_node(bad, annotations={hold: None})
    await ended(batch, "failed")
    assert last.name not in patched() and patched().count(slow.name) <= 1
