"""Promise 6: killed, frozen, terminated or reset at any instant, it ends the same way."""

import asyncio
import json
import os
import shutil
import signal
from datetime import timedelta

import psutil
import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from offramp.kube.resources import GROUPS, PODS
from offramp.local.locks import is_held
from offramp.local.processes import free_port
from offramp.model.status import Status
from offramp.temporal.server import start_server
from tests.harness.operations import blocked, ended, last_deadline
from tests.harness.trap import Trap, declare_dead
from tests.harness.waiting import eventually
from tests.lab.test_controls import wedged
from tests.lab.test_embedded import waiting_for
from tests.lab.test_etcd import HOLD
from tests.lab.test_groups import pool, removal_of, sizes
from tests.lab.test_maintenance import says
from tests.lab.test_plans import ONLY_KUBECONFIG
from tests.lab.test_records import stored

pytestmark = pytest.mark.faults


def kill_around_every_effect(world, trap):
    """Once just before each, and once when it has landed and its answer is on the way."""
    struck = {"before": set(), "after": set()}
    world.run_as_worker("respawning_worker.py")

    async def strike(when, effect):
        if effect in struck[when]:
            return False
        struck[when].add(effect)
        for worker in psutil.Process(world.worker.pid).children():
            worker.kill()
        await asyncio.shield(declare_dead(world))
        # These commands outlive the worker.
        return not effect.startswith(("provider reboot", "provider power"))

    trap.before = lambda effect: strike("before", effect)
    trap.after = lambda effect: strike("after", effect)
    return struck


def assert_struck(struck, *effects):
    for effect in effects:
        assert all(any(effect in each for each in struck[when]) for when in struck), effect


@pytest.mark.timeout(900)
async def test_a_removal_survives_a_kill_before_and_after_every_effect(world):
    leader, *_ = await world.control_plane()
    await world.app("web", leader)
    trap = await Trap(world).set()
    struck = kill_around_every_effect(world, trap)
    await ended(await world.remove(leader), seconds=800)
    assert_struck(
        struck,
        *(
            "offramp-removal-",
            "offramp-lock-turn",
            "etcd move-leader",
            "unschedulable",
            "/eviction",
        ),
        *(
            "offramp-lock-membership",
            "etcd member remove",
            "provider destroy",
            "DELETE /api/v1/nodes",
        ),
    )
    await world.assert_gone(leader)
    await world.assert_control_plane_agrees(2)
    assert await world.records() == []


@pytest.mark.timeout(900)
async def test_a_rollout_step_survives_a_kill_before_and_after_every_effect(world):
    trap = await Trap(world).set()
    (old,), _ = await pool(world, 1)
    struck = kill_around_every_effect(world, trap)
    await world.edit_group("pool", template={"cpus": 8})
    await world.group_says("pool", "UpToDate", seconds=800)
    assert_struck(
        struck, "offramp-group-pool", "provider create", "offramp.dev/outdated", "provider destroy"
    )
    assert sizes(world.referee.story, 1) == [2, 1]
    await world.assert_gone(old)


@pytest.mark.timeout(900)
async def test_a_batch_survives_a_kill_before_and_after_every_effect(world):
    (leader, *_), node = await world.control_plane(), await world.a_worker()
    await world.app("web", leader)
    trap = await Trap(world).set()
    struck = kill_around_every_effect(world, trap)
    await ended(await world.maintain("reboot", leader, node), seconds=800)
    effects = ("offramp-batch-reboot", "maintenance-to-come", "etcd move-leader", "hostWork")
    assert_struck(struck, *effects, '"unschedulable": true', '"unschedulable": null', "/eviction")
    assert (leader.reboots, node.reboots) == (1, 1)
    assert not any(each.cordoned for each in await world.nodes()) and await world.records() == []


@pytest.mark.timeout(900)
async def test_a_fleet_survives_a_kill_before_and_after_every_effect(world):
    node, trap = await world.a_worker(), await Trap(world).set()
    stages = [{"name": "only", "clusters": [str(world.lab.config_file)], "soak": "1s"}]
    (world.folder / "fleet.yaml").write_text(json.dumps({"stages": stages}))
    struck = kill_around_every_effect(world, trap)
    ran = await world.cli("reboot", node.name, "--fleet=fleet.yaml", "--yes", "--detach")
    assert ran.status == 0, ran
    status = await world.temporal.get_workflow_handle("fleet/reboot", result_type=Status).result()
    assert_struck(struck, "offramp-batch-reboot", "hostWork", '"unschedulable": null')
    assert node.reboots == 1 and status.message == "1 of 1 cluster done"
    assert await world.records() == []


async def test_killed_once_the_member_has_gone_it_goes_on_and_removes_no_other(world):
    _, victim, _ = await world.control_plane()
    trap = await Trap(world).set()

    def kill(effect):
        if effect.startswith("etcd member remove"):
            world.restart_worker()
            return True
        return False

    trap.after = kill
    await ended(await world.remove(victim))
    removals = [effect for effect in trap.landed if effect.startswith("etcd member remove")]
    assert removals == [f"etcd member remove {victim.member_id}"]
    await world.assert_control_plane_agrees(2)


async def test_a_group_is_not_ready_until_its_nodes_stamps_are_stored(world):
    trap, refused = await Trap(world).set(), []
    trap.before = lambda effect: "offramp-group-pool" in effect and not refused.append(effect)
    await world.a_worker(pool="pool")
    await world.group("pool", replicas=1)
    await eventually(lambda: len(refused) > 1)
    assert "status" not in await world.kube.get(GROUPS, "pool")
    trap.before = lambda effect: False
    await world.group_says("pool", "UpToDate")


async def test_an_abort_before_an_earlier_removal_is_taken_up_says_what_remains(world):
    node, removal = await wedged(world)
    await world.handle(removal).terminate()
    world.worker.kill()
    removal = await world.remove(node)
    await world.handle(removal).signal("abort")
    world.restart_worker()
    assert (await ended(removal, "aborted")).message.endswith("whose changes remain")
    assert (await world.node(node)).cordoned
    assert await world.records() == ["offramp-places-taken", f"offramp-removal-{node.name}"]


async def test_a_frozen_worker_that_thaws_after_an_abort_evicts_nothing(world):
    # A budget would not do, since a drain asks for an eviction even when it expects a refusal.
    await world.configure(drain={"doNotDisrupt": "Wait"})
    node, hold = await world.a_worker(), "karpenter.sh/do-not-disrupt"
    await world.pod("job", node, {"annotations": {hold: "true"}})
    await says(removal := await world.remove(node), hold)
    frozen = world.worker
    frozen.signal(signal.SIGSTOP)
    # The news waits in its socket.
    await world.kube.patch(PODS, "job", {"metadata": {"annotations": {hold: None}}}, "default")
    await world.handle(removal).signal("abort")
    world.worker = world.lab.start_worker()
    await ended(removal, "aborted", seconds=240)

    world.worker.kill()
    world.worker = frozen
    frozen.signal(signal.SIGCONT)
    await ended(await world.remove(await world.a_worker()))  # It is awake, and has caught up.
    assert not any("/eviction" in write for write in world.referee.writes())
    await world.assert_untouched(node)


async def test_a_worker_frozen_on_the_brink_sends_no_second_removal(world):
    _, victim, _ = await world.control_plane()
    trap, frozen = await Trap(world).set(), world.worker

    def freeze(effect):
        if '\\"committed\\":true' in effect and world.worker is frozen:
            frozen.signal(signal.SIGSTOP)
            world.worker = world.lab.start_worker()

    trap.after = freeze
    await ended(await world.remove(victim), seconds=240)
    world.worker.kill()
    world.worker, landed = frozen, len(trap.landed)
    frozen.signal(signal.SIGCONT)
    node = await world.a_worker()
    await ended(await world.remove(node))
    (other,) = [effect for effect in trap.landed[landed:] if node.name not in effect]
    assert other.startswith("DELETE") and "offramp-places-taken" in other  # Its own place.
    await world.assert_control_plane_agrees(2)


async def test_terminated_and_started_again_it_remembers_its_cordon_and_never_drains_twice(world):
    node, removal = await wedged(world)
    await world.handle(removal).terminate()
    assert f"To take it up: offramp remove {node.name}" in (await ended(removal, "failed")).message
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await removal.abort()
    await ended(removal, "aborted")
    await world.assert_untouched(node)

    await world.unwedge()
    await world.edit_node(node, annotations={HOLD: ""})
    removal = await world.remove(node)
    await blocked(removal, "hook")
    await world.handle(removal).terminate()
    await world.pod("late", node)
    world.referee.excused.add("late")
    await world.edit_node(node, annotations={HOLD: None})
    removal = await world.remove(node)
    await blocked(removal, "new-pods")
    await removal.release("new-pods")
    await ended(removal)
    assert not any("/pods/late" in write for write in world.referee.writes())


async def test_terminated_and_started_again_it_keeps_its_limits_and_its_drain_clock(world):
    node, removal = await wedged(world, on_drain_timeout="hold")
    await removal.set_timeouts(drain_timeout="1h", reason="the window closes")
    deadline = await last_deadline(world, removal)

    async def limit_is_recorded():
        return "the window closes" in str(await stored(world, f"offramp-removal-{node.name}"))

    await eventually(limit_is_recorded)
    await world.handle(removal).terminate()
    removal = await world.remove(node)
    limits = (await blocked(removal, "budget")).limits
    assert (limits.drain_timeout, limits.on_drain_timeout) == (timedelta(hours=1), "Hold")
    assert abs(await last_deadline(world, removal) - deadline) < timedelta(milliseconds=100)


async def test_a_cancel_before_the_first_workflow_task_is_an_abort(world):
    node = await world.a_worker()
    world.worker.kill()
    removal = await world.remove(node)
    await world.handle(removal).cancel()
    world.restart_worker()
    await ended(removal, "aborted")
    await world.assert_untouched(node)
    assert await world.records() == []


async def reset(world, operation):
    """To just after admission, so that the run trusts a result from before."""
    events = (await world.handle(operation).fetch_history()).events
    tasks = [e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")]
    request = ResetWorkflowExecutionRequest(
        namespace="default",
        workflow_execution=WorkflowExecution(workflow_id=operation.workflow_id),
        workflow_task_finish_event_id=tasks[1],
        request_id=f"reset-{len(events)}",
    )
    await world.temporal.workflow_service.reset_workflow_execution(request)


async def test_a_reset_run_goes_on_in_mid_flight_and_afterwards_spares_a_namesake(world):
    node, removal = await wedged(world)
    await reset(world, removal)
    await world.unwedge()
    await ended(removal)

    namesake = world.fleet.make(node.name, node.role)
    await world.fleet.boot(namesake)
    world.lab.cloud.calls.clear()
    await reset(world, removal)
    await ended(removal, "failed")
    await world.assert_untouched(namesake)


async def test_a_terminated_rollout_loses_no_child_and_picks_no_second_victim(world):
    machines, rollout = await pool(world, 3)
    await world.wedge(machines[0])
    await world.edit_group("pool", replicas=2)
    removal = await removal_of(world, machines[0])
    await blocked(removal, "budget")
    await world.handle(rollout).terminate()
    await world.edit_node(machines[1], annotations={"offramp.dev/remove-first": ""})
    await rollout.resume()
    await blocked(rollout, "child", machines[0].name)

    await world.handle(removal).terminate()
    await world.group_says("pool", "Stopped")
    await world.unwedge()
    await rollout.resume()
    await world.group_says("pool", "UpToDate")
    assert [call["node"] for call in world.provider_calls("destroy")] == [machines[0].name]


async def test_losing_the_embedded_database_loses_no_identity_and_no_undo(world, embedded):
    node = await world.a_worker()
    await world.wedge(node)
    await world.cli("remove", node.name, "--yes", "--detach", env=ONLY_KUBECONFIG)
    await waiting_for(world, node, "budget")
    os.kill(embedded.address.pid, signal.SIGKILL)
    await eventually(lambda: not is_held(embedded.service_lock))
    shutil.rmtree(embedded.folder)

    ran = await world.cli("remove", node.name, "--yes", "--detach", env=ONLY_KUBECONFIG)
    assert "began earlier and goes on" in ran.text
    await waiting_for(world, node, "budget")
    assert (await world.cli("abort", node.name, env=ONLY_KUBECONFIG)).status == 0
    await world.assert_untouched(node)
    assert await world.records() == []


async def test_a_lock_is_taken_from_a_closed_run_only_and_never_by_another_temporal(world):
    _, first, second = await world.control_plane()
    trap = await Trap(world).set()
    trap.before = lambda effect: effect.startswith("etcd member remove")  # It hangs with the lock.
    ahead = await world.remove(first)
    await blocked(ahead, "etcd")
    assert "offramp-lock-membership" in await world.records()
    assert (await world.cli("unlock")).status == 3

    port, folder = free_port(), world.folder / "other"
    folder.mkdir()
    world.stack.callback(
        (await start_server(world.lab.programs["temporal"], folder, port, free_port())).kill
    )
    other = {"TEMPORAL_ADDRESS": f"127.0.0.1:{port}"}
    world.stack.callback(world.lab.start_worker(env=other).kill)
    await world.cli("remove", second.name, "--yes", "--detach", env=other)

    async def waits_elsewhere():
        return (
            "that this one does not know"
            in (await world.cli("status", second.name, env=other)).text
        )

    await eventually(waits_elsewhere)
    await world.handle(ahead).terminate()
    assert await waits_elsewhere()  # Closed here is only "not found" there.
    assert (await world.cli("abort", second.name, env=other)).status == 0

    # This server knows that the run has closed. It waits out the last attempt, and takes over.
    again = await world.remove(first)
    assert (
        "its last attempt is being waited out" in (await blocked(again, "lock")).blockers[0].message
    )
    await blocked(again, "etcd")
    await world.handle(again).terminate()
    ran = await world.cli("unlock", env=other)
    assert ran.status == 0 and f"offramp-removal-{first.name}" in await world.records()
    assert not any(name.startswith("offramp-lock-") for name in await world.records())
    trap.before = lambda effect: False
    await ended(await world.remove(first))
    await world.assert_control_plane_agrees(2)


async def test_a_terminated_removal_gives_up_its_turn(world):
    _, first, second = await world.control_plane()
    for machine in (first, second):
        await world.edit_node(machine, annotations={HOLD: ""})
    ahead = await world.remove(first)
    await blocked(ahead, "hook")
    behind = await world.remove(second)
    await blocked(behind, "turn")
    await world.handle(ahead).terminate()
    await blocked(behind, "hook")


@pytest.mark.lab(temporal_tuning={"limit.historyCount.suggestContinueAsNew": 30})
async def test_long_histories_continue_as_new_and_lose_no_child_limit_or_signal(world):
    machines, rollout = await pool(world, 3)
    await world.wedge(machines[0])
    await world.edit_group("pool", template={"cpus": 8})
    removal = await removal_of(world, machines[0])
    await blocked(removal, "budget")
    for hours in range(1, 21):
        await world.handle(removal).signal("set_timeouts", {"drainTimeout": f"{hours}h"})
        await world.handle(rollout).signal("pause" if hours % 2 else "resume")
    assert len((await blocked(removal, "budget")).overrides) == 20
    await removal.set_timeouts(drain_timeout="1s")
    assert len((await ended(rollout)).overrides) == 20
    assert sizes(world.referee.story, 3) == [4, 3, 4, 3, 4, 3]
    for operation in (removal, rollout):
        info = (await world.handle(operation).describe()).raw_info
        assert info.first_run_id != info.execution.run_id


@pytest.mark.lab(control_planes=1)
@pytest.mark.timeout(900)
async def test_a_control_plane_rollout_survives_a_kill_before_and_after_every_effect(world):
    (old,) = world.fleet.control_plane
    trap = await Trap(world).set()
    await world.group("cp", "ControlPlane", replicas=1)
    await world.group_says("cp", "UpToDate")
    struck = kill_around_every_effect(world, trap)
    await world.edit_group("cp", template={"cpus": 8})
    await world.group_says("cp", "UpToDate", seconds=800)
    assert_struck(struck, "provider create", "etcd move-leader", "etcd member remove")
    assert sizes(world.referee.story, 1) == [2, 1]
    await world.assert_gone(old)
    await world.assert_control_plane_agrees(1)
