"""The cluster, the provider or the network misbehaves while an operation runs."""

import asyncio
import json
import signal
from datetime import timedelta

import pytest

from offramp.client import load_group
from offramp.kube import resources as r
from offramp.kube.api import Kube
from offramp.kube.credentials import Kubeconfig
from offramp.kube.errors import ApiError
from offramp.kube.pods import ALL_BUDGETS
from offramp.kube.watch import Watches
from offramp.model.cluster import Role
from offramp.model.names import FINALIZER
from tests.harness.operations import blocked, ended
from tests.harness.trap import Trap
from tests.harness.waiting import eventually
from tests.lab.test_etcd import HOLD
from tests.lab.test_groups import guarded, pool, removal_of, sizes

pytestmark = pytest.mark.faults


async def never(machine):
    """A boot that comes to nothing."""


async def held(world, victim):
    await world.edit_node(victim, annotations={HOLD: ""})
    removal = await world.remove(victim)
    await blocked(removal, "hook")
    return removal


async def test_a_survivor_dies_and_then_quorum_is_lost_and_nothing_changes_until_both_return(world):
    leader, victim, other = await world.control_plane()
    removal = await held(world, victim)
    await world.kill_etcd(other)
    await removal.release("storage")
    status = await blocked(removal, "quorum")
    assert (
        f"would have no quorum without {victim.name}" in status.blockers[0].message
        and status.reversible
    )

    await world.kill_etcd(leader)
    await blocked(removal, "api")
    assert world.referee.story == []
    await leader.start_etcd({leader.member_name: leader.peer_url})
    await world.revive_etcd(other)
    await ended(removal)
    await world.assert_control_plane_agrees(2)


async def test_a_dead_member_overtakes_a_stuck_removal(world):
    leader, stuck, dead, *_ = await world.control_plane(4)
    removal = await held(world, stuck)
    await world.kill_etcd(dead)
    await ended(await eventually(lambda: world.remove(dead)))
    await removal.release("storage")
    assert "the plan showed 3" in (await blocked(removal, "quorum")).blockers[0].message
    await removal.abort()
    await ended(removal, "aborted")
    await world.assert_control_plane_agrees(3)
    assert await world.fleet.leader() is leader


async def test_the_successor_dies_during_the_transfer_and_another_takes_over(world):
    leader, *others = await world.control_plane(4)
    trap, killed = await Trap(world).set(), []

    async def kill_the_heir(effect):
        if effect.startswith("etcd move-leader") and not killed:
            killed.extend(m for m in others if m.member_id in effect)
            await world.kill_etcd(killed[0])

    trap.before = kill_the_heir
    await ended(await world.remove(leader))
    assert await world.fleet.leader() in set(others) - set(killed)
    await world.revive_etcd(killed[0])
    await world.assert_control_plane_agrees(3)


async def test_the_apis_address_sits_on_the_victim_and_moves_only_after_its_member_has_gone(world):
    _, victim, _ = await world.control_plane()
    world.lab.balancer.pinned = victim
    world.lab.balancer.cut(lambda machine: machine is not victim)
    removal = await eventually(lambda: world.remove(victim))
    await eventually(lambda: not victim.etcd.alive)
    failover = world.kube.now() + timedelta(seconds=30)
    await eventually(lambda: world.kube.now() > failover)
    assert not (await blocked(removal, "api")).reversible
    world.lab.balancer.pinned = None
    await ended(removal)
    await world.assert_control_plane_agrees(2)


async def test_a_command_that_reports_a_removal_it_did_not_make_is_not_believed(world):
    _, victim, _ = await world.control_plane()
    script = f'case "$*" in *"member remove"*) test -e {world.folder}/honest || exit 0;; esac; '
    script += f'exec {world.lab.programs["etcdctl"]} "$@"'
    await world.configure(
        etcd={
            "command": [
                "sh",
                "-c",
                script,
                "-",
                *world.etcdctl_flags("{host}"),
            ]
        }
    )
    removal = await world.remove(victim)
    assert "etcd still lists it" in (await blocked(removal, "etcd")).blockers[0].message
    assert world.provider_calls("destroy") == []
    (world.folder / "honest").touch()
    await ended(removal)


async def test_expired_watches_are_listed_afresh(world):
    trap = await Trap(world).set()
    node = await world.a_worker()
    await world.wedge(node)
    trap.expire_watches = 12
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await eventually(lambda: trap.expire_watches == 0)
    trap.expire_watches = 6
    world.lab.balancer.cut()
    await eventually(lambda: world.kube.delete(r.BUDGETS, "ledger", "default"))
    await ended(removal)


async def test_a_watch_that_is_far_behind_never_ends_a_drain(world):
    (await Trap(world).set()).stale_cache = True
    node = await world.a_worker()
    await world.pod("free", node)
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await world.unwedge()
    assert [record.step for record in (await ended(removal)).timeline].count("drain") == 1


async def test_a_watch_that_may_only_list_is_trouble_and_not_a_stale_copy(world):
    rules = [{"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]}]
    kube = Kube(Kubeconfig(world.kubeconfig("lister", token=await world.account("lister", rules))))
    watches = Watches(kube)
    world.stack.push_async_callback(kube.close)
    world.stack.push_async_callback(watches.close)
    with watches.listen(ALL_BUDGETS, asyncio.Event()) as budgets:

        async def refused_for_watching():
            with pytest.raises(ApiError) as refusal:
                await budgets.items()
            return "cannot watch" in refusal.value.cause

        await eventually(refused_for_watching)


async def test_a_node_deleted_in_mid_drain_does_not_free_its_pods_from_their_budget(world):
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await world.kube.delete(r.NODES, node.name)
    await removal.set_timeouts(drain_timeout="1ms", on_drain_timeout="hold")
    assert "budget" in [blocker.kind for blocker in (await blocked(removal, "limit")).blockers]
    await world.unwedge()
    await removal.set_timeouts(drain_timeout=None)
    await ended(removal)
    await world.assert_gone(node)


async def test_a_node_replaced_under_the_same_name_in_mid_drain_is_left_alone(world):
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    await world.fleet.destroy(node)
    await world.kube.delete(r.NODES, node.name)
    namesake = world.fleet.make(node.name, Role.WORKER)
    await world.fleet.boot(namesake)
    assert "was replaced by another of that name" in (await ended(removal, "failed")).message
    await world.assert_untouched(namesake)
    assert await world.records() == []


async def test_a_provider_that_hangs_floods_or_lies_is_shown_and_not_believed(world):
    mood, provider = world.folder / "mood", world.lab.cloud.provider()
    script = (
        f"case $(cat {mood}) in hang) sleep 600 & echo $! >{world.folder}/child; wait;;"
        'flood) head -c 50000000 /dev/zero; echo; echo \'{"message": "quota"}\'; exit 3;;'
        'lie) exit 0;; esac; exec "$@"'
    )
    moody = provider | {"destroy": ["sh", "-c", script, "-", *provider["destroy"]], "timeout": "2s"}
    await world.configure(providers={"lab": moody})
    node = await world.a_worker()
    mood.write_text("hang")
    removal = await world.remove(node)
    for now, shown in (
        ("hang", "did not finish within 2s; its status is running"),
        ("flood", "exited with status 3: quota; its status is running"),
        ("lie", "is done; its status is running"),
    ):
        mood.write_text(now)

        async def shows(shown=shown):
            return (await blocked(removal, "provider")).blockers[0].message.endswith(shown)

        await eventually(shows)
        assert await world.node(node)
    mood.write_text("fine")
    await ended(removal)
    assert (await world.handle(removal).describe()).raw_info.history_size_bytes < 200_000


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
    first = await removal_of(world, machines[0])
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


async def test_a_transfer_that_never_takes_holds_the_removal_before_anything_changes(world):
    leader, *_ = await world.control_plane()
    trap = await Trap(world).set()
    trap.before = lambda effect: effect.startswith("etcd move-leader")
    removal = await world.remove(leader)
    status = await blocked(removal, "etcd")
    assert (
        status.blockers[0].message
        == f"no healthy voter has taken etcd leadership from {leader.name}"
    )
    await world.assert_untouched(leader)
    await removal.abort()
    await ended(removal, "aborted")


async def test_someone_elses_finalizer_is_named_and_left_on(world):
    node = await world.a_worker()
    await world.edit_node(node, finalizers=["example.com/inventory"])
    removal = await world.remove(node)
    assert "example.com/inventory" in (await blocked(removal, "finalizer")).blockers[0].message
    await world.edit_node(node, finalizers=None)
    await ended(removal)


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
