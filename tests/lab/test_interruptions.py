"""A pause, a cancel or a long history at each step of each kind of operation."""

import pytest
import yaml
from temporalio.client import WorkflowExecutionStatus

from offramp.kube import resources as r
from tests.harness import histories
from tests.harness.operations import blocked, ended, is_idle
from tests.harness.trap import Trap
from tests.harness.waiting import eventually
from tests.lab.test_batches import never_back, rebooted
from tests.lab.test_controls import wedged
from tests.lab.test_drain import attach
from tests.lab.test_etcd import HOLD
from tests.lab.test_group_faults import never
from tests.lab.test_groups import pool, removal_of, sizes

pytestmark = pytest.mark.faults

SHORT_HISTORIES = {"limit.historyCount.suggestContinueAsNew": 30}


async def waiting_at(operation, step):
    async def look():
        status = await operation.status()
        assert status.step == step and status.blockers, status
        return status

    return await eventually(look)


async def pause_and_resume(world, operation, step, interruptible=True):
    assert (await operation.pause()).step == step
    if interruptible:
        await eventually(lambda: is_idle(world, operation))
    status = await operation.status()
    assert (status.state, status.step) == ("paused", step)
    await histories.keep(operation, f"{status.kind}-paused-at-{step}")
    await operation.resume()


async def addition_of(world):
    async def find():
        (call,) = world.provider_calls("create")[-1:] or [None]
        assert call
        return await world.offramp.operation(call["node"])

    return await eventually(find)


async def test_a_removal_is_paused_and_resumed_at_each_step(world):
    leader, ahead, _ = await world.control_plane()
    trap, refused = await Trap(world).set(), {"etcd move", "etcd member", "provider destroy"}
    trap.before = lambda effect: effect.startswith(tuple(refused))
    first = "pre-drain.hook.offramp.dev/backup"
    await world.edit_node(ahead, annotations={first: ""})
    await world.edit_node(leader, annotations={first: "", HOLD: ""}, finalizers=["example.com/x"])
    await world.wedge(leader)
    await attach(world, leader, "data")
    other = await world.remove(ahead)
    await blocked(other, "hook")
    removal = await world.remove(leader)

    async def allow(effect):
        refused.discard(effect)

    for step, unblock in {
        "admit": other.abort,
        "transfer-leadership": lambda: allow("etcd move"),
        "pre-drain-hooks": lambda: world.edit_node(leader, annotations={first: None}),
        "drain": world.unwedge,
        "detach-volumes": lambda: world.kube.delete(r.ATTACHMENTS, "data"),
        "pre-terminate-hooks": lambda: world.edit_node(leader, annotations={HOLD: None}),
        "remove-etcd-member": lambda: allow("etcd member"),
        "destroy-machine": lambda: allow("provider destroy"),
        "delete-node": lambda: world.edit_node(leader, finalizers=None),
    }.items():
        await waiting_at(removal, step)
        await pause_and_resume(world, removal, step, interruptible=step != "remove-etcd-member")
        await unblock()
    await ended(removal)
    await world.assert_gone(leader)


async def test_an_addition_is_paused_at_each_step_and_a_cancel_rolls_it_back(world):
    await pool(world, 0)
    trap, booting = await Trap(world).set(), []
    trap.before = lambda effect: effect.startswith("provider create")

    async def later(machine):
        booting.append(machine)

    world.lab.cloud.boot = later
    await world.edit_group("pool", replicas=1, rollout={"minReady": "1h"})
    addition = await addition_of(world)
    await waiting_at(addition, "create-machine")
    await pause_and_resume(world, addition, "create-machine")
    trap.before = lambda effect: False
    await waiting_at(addition, "join")
    await pause_and_resume(world, addition, "join")
    await world.fleet.boot((await eventually(lambda: booting))[0])

    async def soaking():
        return (await addition.status()).step == "min-ready"

    await eventually(soaking)
    await pause_and_resume(world, addition, "min-ready")
    await world.handle(addition).cancel()
    await ended(addition, "aborted")
    await world.group_says("pool", "Stopped")
    assert sizes(world.referee.story, 0) == [1, 0]


async def test_a_paused_removal_is_cancelled(world):
    node, removal = await wedged(world)
    await removal.pause()
    await eventually(lambda: is_idle(world, removal))
    await world.handle(removal).cancel()
    await ended(removal, "aborted")
    await world.assert_untouched(node)


async def test_cancelling_a_rollout_aborts_its_removal_and_its_addition(world):
    (old, _), rollout = await pool(world, 2)
    await world.wedge(old)
    world.lab.cloud.boot = never
    await world.edit_group("pool", template={"cpus": 8}, rollout={"maxUnavailable": 1})
    removal, addition = await removal_of(world, old), await addition_of(world)
    await blocked(removal, "budget")
    await blocked(addition, "join")
    await rollout.set_timeouts(drain_timeout="1h")

    async def inherited():
        return (await removal.status()).limits.sources["drainTimeout"] == "group/pool"

    await eventually(inherited)
    handle = world.temporal.get_workflow_handle(
        rollout.workflow_id, run_id=(await world.handle(rollout).describe()).run_id
    )
    await handle.cancel()
    await ended(removal, "aborted")
    await ended(addition, "aborted")

    async def cancelled():
        return (await handle.describe()).status is WorkflowExecutionStatus.CANCELED

    await eventually(cancelled)
    await world.assert_untouched(old)


@pytest.mark.lab(temporal_tuning=SHORT_HISTORIES)
async def test_each_step_goes_on_after_continuing_as_new(world):
    leader, *_ = await world.control_plane()
    hooks = [world.hook("backup", "pre-drain"), world.hook("move-vip", "pre-terminate")]
    await world.configure(hooks=[*hooks, world.hook("page", "blocked")], blockedAfter="1s")
    world.let_go("page")
    await world.wedge(leader)
    removal = await world.remove(leader)
    await blocked(removal, "hook", "backup")
    await eventually(lambda: world.hook_calls("page"))
    await removal.release("backup")
    await blocked(removal, "budget")
    await removal.set_timeouts(drain_timeout="1s", reason="the window closes")
    await blocked(removal, "hook", "move-vip")
    world.let_go("move-vip")
    status = await ended(removal)
    assert [record.step for record in status.timeline].count("drain") == 1
    await world.assert_gone(leader)

    await pool(world, 0)
    world.lab.cloud.boot = never
    await world.edit_group("pool", replicas=1)
    addition = await addition_of(world)
    await blocked(addition, "join")
    for control in (addition.pause, addition.resume) * 4:
        await control()
    await world.fleet.boot(world.fleet.machines[(await addition.status()).target])
    await ended(addition)
    for operation in (removal, addition):
        info = (await world.handle(operation).describe()).raw_info
        assert info.first_run_id != info.execution.run_id


async def continue_as_new(world, operation, signal="resume"):
    """Sends signals that change nothing, until its history is long enough for a new run."""
    before = (await world.handle(operation).describe()).run_id

    async def continued():
        await world.handle(operation).signal(signal)
        return (await world.handle(operation).describe()).run_id != before

    await eventually(continued)


@pytest.mark.lab(temporal_tuning=SHORT_HISTORIES)
async def test_a_member_removal_continues_as_new_and_refuses_a_cancel_in_every_run(world):
    _, victim, _ = await world.control_plane()
    trap = await Trap(world).set()
    trap.before = lambda effect: effect.startswith("etcd member remove")
    removal = await world.remove(victim)
    await waiting_at(removal, "remove-etcd-member")
    for cancels in (1, 2):
        await world.handle(removal).cancel()

        async def refused(cancels=cancels):
            return len((await removal.status()).rejected) == cancels

        await eventually(refused)
        await continue_as_new(world, removal)
    trap.before = lambda effect: False
    await ended(removal)
    await world.assert_gone(victim)


@pytest.mark.lab(temporal_tuning=SHORT_HISTORIES)
async def test_a_batch_and_its_reboot_continue_as_new_at_each_wait(world):
    first, second = await world.workers(2, pool="a")
    hooks = [world.hook("before", "pre-action"), world.hook("after", "post-action")]
    await world.configure(hooks=hooks)
    await never_back(world, first)
    batch = await world.maintain("reboot", selector="pool=a")
    await blocked(batch, "child", first.name)
    reboot = await world.offramp.operation(first.name)

    async def interrupt(step):
        await waiting_at(reboot, step)
        for operation in (reboot, batch):
            await continue_as_new(world, operation)
        await waiting_at(reboot, step)

    await interrupt("pre-action-hooks")
    world.let_go("before")
    await interrupt("verify")
    await world.fleet.power_on(first)
    await interrupt("post-action-hooks")
    world.let_go("after")
    await ended(batch)
    assert rebooted(world) == [first.name, second.name] and await world.records() == []


@pytest.mark.lab(temporal_tuning=SHORT_HISTORIES)
async def test_a_fleet_continues_as_new_in_a_batch_and_in_a_soak_and_can_be_cancelled(world):
    (node,) = await world.workers(1, pool="a")
    await world.configure(hooks=[world.hook("before", "pre-action")])
    stages = [{"name": "only", "clusters": [str(world.lab.config_file)], "soak": "1h"}]
    (world.folder / "fleet.yaml").write_text(yaml.safe_dump({"stages": stages}))
    words = ("reboot", "--selector=pool=a", "--fleet=fleet.yaml", "--yes", "--detach")
    assert (await world.cli(*words)).status == 0
    await blocked(fleet := await world.offramp.operation("fleet/reboot"), "child")
    await continue_as_new(world, fleet)
    world.let_go("before")
    (before,) = (await blocked(fleet, "soak")).blockers
    await continue_as_new(world, fleet)
    (after,) = (await blocked(fleet, "soak")).blockers
    assert after.until == before.until
    await world.handle(fleet).cancel()
    await ended(fleet, "aborted")
    assert rebooted(world) == [node.name]


@pytest.mark.lab(temporal_tuning=SHORT_HISTORIES)
async def test_a_paused_backup_continues_as_new_and_is_taken_only_if_it_is_resumed(world):
    place, care = world.folder / "backups", world.offramp.control_plane
    await world.configure(backups={"to": str(place)})

    async def paused_backup():
        plan = await care.plan_backup()
        world.worker.kill()  # Otherwise it would be done before the pause arrives.
        await world.handle(backup := await care.back_up(plan)).signal("pause")
        world.restart_worker()
        await continue_as_new(world, backup, "pause")
        assert (await backup.status()).state == "paused"
        return backup

    await world.handle(first := await paused_backup()).cancel()
    await ended(first, "aborted")
    assert list(place.glob("*.db")) == []
    await (second := await paused_backup()).resume()
    await ended(second)
    assert len(list(place.glob("*.db"))) == 1


async def test_cancelling_a_batch_aborts_its_reboot_and_starts_no_other(world):
    first, second = await world.workers(2, pool="a")
    await never_back(world, first)
    batch = await world.maintain("reboot", selector="pool=a")
    await blocked(batch, "child", first.name)
    reboot = await world.offramp.operation(first.name)
    await waiting_at(reboot, "verify")
    await world.handle(batch).cancel()
    assert "stays cordoned" in (await ended(reboot, "aborted")).message
    await ended(batch, "aborted")
    assert rebooted(world) == [first.name] and (await world.node(first)).cordoned
    await world.assert_untouched(second)


async def test_a_reboot_that_is_cancelled_in_its_drain_is_undone(world):
    (node,) = await world.workers(1)
    await world.wedge(node)
    await blocked(reboot := await world.maintain("reboot", node), "budget")
    await world.handle(reboot).cancel()
    await ended(reboot, "aborted")
    assert rebooted(world) == []
    await world.assert_untouched(node)
