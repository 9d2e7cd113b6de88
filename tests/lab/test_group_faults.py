"""Joins fail, machines vanish and operators interfere while a group changes."""

import json
import signal
from functools import partial

import pytest

from offramp.client import BadInput, load_group
from offramp.kube import resources as r
from offramp.model.kubernetes import Role
from offramp.model.names import FINALIZER
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_etcd import HOLD
from tests.lab.test_groups import guarded, pool, removal_of, sizes

pytestmark = pytest.mark.faults


async def never(machine):
    """A boot that comes to nothing."""


async def test_a_machine_and_node_that_vanished_while_we_were_down_leave_no_finalizer(world):
    (node,), _ = await pool(world, 1, deletion={"onNodeDelete": True})
    await eventually(lambda: guarded(world, 1))
    world.worker.kill()
    await world.fleet.destroy(node)
    await world.kube.delete(r.NODES, node.name)
    assert FINALIZER in (await world.node(node)).finalizers
    world.restart_worker()
    await ended(await removal_of(world, node))
    await world.assert_gone(node)


async def test_a_paused_rollout_holds_no_lock_and_a_repair_goes_on_meanwhile(world):
    machines, rollout = await pool(world, 3)
    await world.wedge(machines[0])
    await world.edit_group("pool", template={"cpus": 8})
    await blocked(first := await removal_of(world, machines[0]), "budget")
    await rollout.pause()
    await world.unwedge()
    await ended(first)
    await blocked(rollout, "pause")
    await world.fleet.stop_kubelet(machines[2], noticed=True)
    await ended(await world.remove(machines[2]))
    assert await world.records() == ["offramp-group-pool"]
    assert sizes(world.referee.story, 3) == [4, 3, 2]
    await rollout.resume()
    await world.group_says("pool", "UpToDate")
    assert len(world.provider_calls("create")) == 3


async def test_a_lost_machines_member_is_removed_and_a_lagging_newcomer_does_not_count(world):
    _, lost, marked = await world.control_plane()
    await world.group("cp", "ControlPlane", replicas=3)
    await world.group_says("cp", "UpToDate")
    joining = []

    async def half_join(machine):
        joining.extend([machine, await world.fleet.add_learner(machine)])

    world.lab.cloud.boot = half_join
    world.referee.unreachable.add(lost.name)
    await world.fleet.destroy(lost)
    await eventually(lambda: world.kube.delete(r.NODES, lost.name))
    new, peers = await eventually(lambda: joining)
    assert lost.name not in await world.members()

    # Its Node is Ready while its member has no name yet, and later while it is frozen.
    new.kube, own = world.kube, new.kube
    await world.fleet.start_kubelet(new)
    addition = await world.offramp.operation(new.name)

    async def waits():
        return "is a learner" in (await blocked(addition, "join")).blockers[0].message

    await eventually(waits)
    await new.start_etcd(peers)

    async def named():
        return new.name in await world.members()

    await eventually(named)
    new.etcd.signal(signal.SIGSTOP)
    await world.edit_group("cp", template={"disk": "new"})  # Now the others are due to go.
    await world.group_says("cp", "Waiting")
    assert await waits() and sizes(world.referee.story, 2) == [3]
    await world.edit_group("cp", template=None)
    assert not (await world.node(marked)).cordoned and new.name in await world.members()

    new.etcd.signal(signal.SIGCONT)
    await world.fleet.promote(new)
    await ended(addition)
    await world.group_says("cp", "UpToDate")
    await own.close()
    world.spoiled = True


async def test_with_no_spare_machine_all_three_are_replaced_by_removing_first(world):
    await world.control_plane()
    await world.group("cp", "ControlPlane", replicas=3, rollout={"maxSurge": 0})
    await world.group_says("cp", "UpToDate")
    await world.edit_group("cp", template={"disk": "new"})
    await world.group_says("cp", "UpToDate", seconds=240)
    assert sizes(world.referee.story, 3) == [2, 3, 2, 3, 2, 3]
    await world.assert_control_plane_agrees(3)


async def test_a_machine_that_never_joins_is_rolled_back_at_its_timeout_and_stops_the_group(world):
    _, rollout = await pool(world, 0)

    world.lab.cloud.boot = never
    await world.edit_group("pool", replicas=1, rollout={"joinTimeout": "3s"})
    stopped = await world.group_says("pool", "Stopped")
    assert (
        "did not join within 3s" in stopped["message"]
        and "has not registered" in stopped["message"]
    )
    await eventually(lambda: sizes(world.referee.story, 0) == [1, 0])

    world.lab.cloud.boot = world.fleet.boot
    await world.edit_group("pool", rollout=None)
    await rollout.resume()
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 0) == [1, 0, 1]


async def test_a_manual_provider_says_what_to_create_and_sees_it_join(world):
    await world.configure(providers={"hands": {"type": "manual"}}, defaultProvider="hands")
    _, rollout = await pool(world, 0)
    await world.edit_group("pool", replicas=1, zones=["b"])
    name = (await blocked(rollout, "child")).blockers[0].name
    addition = await world.offramp.operation(name)
    assert (
        f"a person must create {name}" in (await blocked(addition, "provider")).blockers[0].message
    )
    await addition.release("create")
    await blocked(addition, "join")
    await world.fleet.boot(world.fleet.make(name, Role.WORKER))
    await ended(addition)
    assert [(node.name, node.zone) for node in await world.nodes(pool="pool")] == [(name, "b")]


async def test_a_provider_that_prints_another_machines_identity_gets_nothing_of_its_destroyed(
    world,
):
    (healthy,), _ = await pool(world, 1)
    answer = world.lab.cloud.answer

    async def confused(request):
        status, said = await answer(request)
        return status, {"node": healthy.name, "providerID": healthy.provider_id} if request[
            "action"
        ] == "create" else said

    world.lab.cloud.answer, world.lab.cloud.boot = confused, never
    await world.edit_group("pool", replicas=2)
    await world.group_says("pool", "Stopped", "which is another machine's")
    (call, *_) = await eventually(lambda: world.provider_calls("destroy"))
    assert healthy.name not in str(call)
    await world.assert_untouched(healthy)


async def test_a_join_that_finished_while_no_worker_ran_is_not_rolled_back(world):
    await pool(world, 0)
    made = []

    async def later(machine):
        made.append(machine)

    world.lab.cloud.boot = later
    await world.edit_group("pool", replicas=1, rollout={"joinTimeout": "6s"})
    (machine,) = await eventually(lambda: made)
    addition = await world.offramp.operation(machine.name)
    started = (await blocked(addition, "join")).started_at
    world.worker.kill()
    await world.fleet.boot(machine)
    await eventually(lambda: (world.kube.now() - started).total_seconds() > 8)
    world.restart_worker()
    await ended(addition)


async def test_an_edit_made_while_the_gate_runs_is_seen_before_the_next_victim(world):
    script = f"touch {world.folder}/asked; until test -e {world.folder}/open; do sleep 0.1; done"
    await world.configure(
        hooks=[{"name": "gate", "phase": "between-nodes", "command": ["sh", "-c", script]}]
    )
    await pool(world, 2)
    await world.edit_group("pool", replicas=0)
    await eventually((world.folder / "asked").exists)
    await world.edit_group("pool", replicas=1)
    (world.folder / "open").touch()
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 2) == [1]


async def test_aborting_a_terminated_rollout_reaches_its_children(world):
    (node,), rollout = await pool(world, 1)
    await world.wedge(node)
    await world.edit_group("pool", replicas=0)
    removal = await removal_of(world, node)
    await blocked(removal, "budget")
    ran = await world.cli("remove", node.name, "--provider", "", "--yes")
    assert ran.status == 2 and "began with provider lab" in ran.err
    await world.handle(rollout).terminate()
    await rollout.abort()
    await ended(removal, "aborted")
    await world.assert_untouched(node)


async def test_a_group_whose_spec_is_unreadable_can_still_be_aborted(world):
    (node,), rollout = await pool(world, 1)
    await world.wedge(node)
    await world.edit_group("pool", replicas=0)
    await blocked(removal := await removal_of(world, node), "budget")
    await world.edit_group("pool", template={"notes": "x" * 40_000})
    await world.group_says("pool", "InvalidSpec")
    for edit in (rollout.resume, partial(rollout.set_timeouts, drain_timeout="1s")):
        with pytest.raises(BadInput, match="spec must be mended first"):
            await edit()
    await rollout.abort()
    await ended(removal, "aborted")
    await world.assert_untouched(node)


async def test_a_plan_says_that_going_ahead_resumes_a_paused_group(world):
    _, rollout = await pool(world, 1)
    await rollout.pause()
    (world.folder / "pool.json").write_text(json.dumps(world.manifest("pool", replicas=0)))
    planned = await world.offramp.plan_rollout(load_group(world.folder / "pool.json"))
    assert [warning.message for warning in planned.plan.warnings] == [
        "going ahead resumes the group, which has stopped: it is paused",
        "this overwrites the NodeGroup pool in the cluster (replicas 1 → 0). "
        "If a tool applies that from Git, change it there instead",
    ]


async def test_a_resume_or_a_repeated_rollout_straight_after_an_abort_goes_on(world):
    (node, _), rollout = await pool(world, 2)
    await world.wedge(node)
    await world.edit_group("pool", replicas=1)
    (world.folder / "pool.json").write_text(json.dumps(world.manifest("pool", replicas=1)))
    group = load_group(world.folder / "pool.json")

    async def repeat():
        await world.offramp.rollout(await world.offramp.plan_rollout(group))

    async def run_id():
        return (await world.handle(await removal_of(world, node)).describe()).run_id

    for go_on in (rollout.resume, repeat):
        await blocked(await removal_of(world, node), "budget")
        aborted = await run_id()
        await rollout.abort()
        await go_on()

        async def begun_again(aborted=aborted):
            return await run_id() != aborted

        await eventually(begun_again)
    await world.unwedge()
    await world.group_says("pool", "UpToDate")
    assert sizes(world.referee.story, 2) == [1]


async def test_a_create_that_timed_out_is_not_repeated_if_the_machine_exists(world):
    provider = world.lab.cloud.provider()
    slow = ["sh", "-c", '"$@"; sleep 600', "-", *provider["create"]]
    await world.configure(providers={"lab": provider | {"create": slow, "timeout": "2s"}})
    await pool(world, 0)
    await world.edit_group("pool", replicas=1)
    await world.group_says("pool", "UpToDate")
    assert len(world.provider_calls("create")) == 1


async def test_a_removal_that_a_repair_overtook_goes_on_once_the_group_has_added_a_member(world):
    await world.control_plane()
    stuck, dead, _ = sorted(world.fleet.control_plane, key=lambda machine: machine.name)
    await world.edit_node(stuck, annotations={HOLD: "", "offramp.dev/remove-first": ""})
    await world.group("cp", "ControlPlane", replicas=3)
    await world.group_says("cp", "UpToDate")
    await world.edit_group("cp", template={"disk": "new"})
    await blocked(removal := await removal_of(world, stuck), "hook")
    await world.kill_etcd(dead)
    await eventually(lambda: world.provider_calls("destroy", dead))
    await removal.release("storage")
    await ended(removal, seconds=120)
    assert sizes(world.referee.story, 3)[:4] == [4, 3, 4, 3]
    await world.group_says("cp", "UpToDate", seconds=120)
    await world.assert_control_plane_agrees(3)


async def test_a_control_sent_to_a_group_leaves_its_blockers_and_their_since(world):
    (node,), rollout = await pool(world, 1)
    await world.wedge(node)
    await world.edit_group("pool", replicas=0)
    before = (await blocked(rollout, "child")).blockers
    assert (await rollout.set_timeouts(drain_timeout="1h")).blockers == before
    assert (await blocked(rollout, "child")).blockers == before


async def test_resuming_a_paused_group_does_not_confirm_a_mass_deletion_it_never_showed(world):
    _, rollout = await pool(world, 3, deletion={"onNodeDelete": True})
    await eventually(lambda: guarded(world, 3))
    await rollout.pause()
    await world.tool("kubectl", "delete", "node", "--selector=pool=pool", "--wait=false")
    await world.group_says("pool", "Paused")
    await rollout.resume()
    await world.group_says("pool", "MassDeletion")
    assert world.lab.cloud.calls == []
