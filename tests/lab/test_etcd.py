"""Control-plane machines: quorum, leadership, order, turns and the lock."""

import asyncio

import pytest

from offramp.client import Refused
from offramp.kube.pods import evict
from offramp.kube.resources import NODES
from offramp.lab.writer import Writer
from offramp.model.node import RemovalRequest
from offramp.temporal.handle import Operation
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually

HOLD = "pre-terminate.hook.offramp.dev/storage"


async def unplanned(world, machine):
    """As if started from the Temporal UI: only the worker's own admission stands in the way."""
    session = await world.connections.session()
    request = RemovalRequest(cluster="lab", target=machine.name)
    return Operation(session, await session.start(request, None))


@pytest.mark.quick
async def test_the_leader_leaves_in_the_promised_order_and_etcd_waits_for_no_election(world):
    victim, survivor, _ = await world.control_plane()
    await world.app("web", victim, 2)
    async with Writer().through(survivor) as writer:
        ran = await world.cli("remove", victim.name, "--yes")
    assert ran.status == 0, ran
    name = victim.name
    assert world.referee.story == [
        f"member {name} removed",
        f"machine {name} destroyed",
        f"Node {name} still there",
    ]
    await world.assert_gone(victim)
    assert len(world.referee.new_leaders()) == 1
    assert world.referee.timed_out_elections() == 0
    assert len(writer.acknowledged) > 1
    assert await world.records() == []


async def test_a_read_that_a_change_of_leader_ends_is_no_fault_of_its_member(world):
    members, cluster = await world.control_plane(), await world.connections.cluster()
    topology = await cluster.topology()

    async def faults():
        return {member.fault for member in (await cluster.etcd.observe(topology)).view.members}

    async def are_healthy():
        return await faults() == {""}

    for successor in members[::-1] * 3:
        probes = asyncio.gather(*(faults() for _ in range(20)))
        await world.make_leader(successor)
        # etcd 3.4 can also lose a read at that moment, and then serves none for 7 seconds.
        assert set().union(*await probes) <= {"", "is not in touch with a quorum"}
        await eventually(are_healthy)


@pytest.mark.faults
async def test_removing_the_member_first_really_hangs_the_drain(world):
    _, victim, _ = await world.control_plane()
    await world.pod("web", victim, terminationGracePeriodSeconds=1)
    world.referee.excused.add(victim.name)
    await eventually(lambda: removed(world, victim))
    await eventually(lambda: not victim.etcd.alive)
    kubelet = world.fleet.kubelets[victim.name]
    failures = kubelet.failures

    (pod,) = await eventually(lambda: world.pods(victim))
    assert (await evict(world.kube, pod)).outcome == "leaving"
    await eventually(lambda: kubelet.failures > failures)  # Its own API server has lost etcd.
    (pod,) = await world.pods(victim)
    await eventually(lambda: pod.deletion_timestamp < world.kube.now())
    assert await world.pods(victim) == [pod]
    await world.fleet.destroy(victim)


async def removed(world, machine):
    await world.fleet.remove_member(machine)
    return True


@pytest.mark.faults
async def test_other_hooks_finish_first_and_leadership_that_came_back_is_moved_again(world):
    victim, *_ = await world.control_plane()
    await world.edit_node(victim, annotations={HOLD: ""})
    removal = await world.remove(victim)
    await blocked(removal, "hook", "storage")
    assert await world.fleet.leader() is not victim
    assert victim.name in await world.members()

    await world.make_leader(victim)
    await world.edit_node(victim, annotations={HOLD: None})
    status = await ended(removal)
    moves = [note.step for note in status.notes if "moved etcd leadership" in note.text]
    assert moves == ["transfer-leadership", "remove-etcd-member"]
    await world.assert_gone(victim)


@pytest.mark.quick
async def test_with_one_member_dead_the_living_are_refused_and_the_dead_one_may_go(world):
    leader, follower, dead = await world.control_plane()
    await world.kill_etcd(dead)
    await world.fleet.destroy(dead)
    await eventually(lambda: world.kube.delete(NODES, dead.name))
    for victim in (leader, follower):
        with pytest.raises(Refused, match=f"would have no quorum without {victim.name}"):
            await world.remove(victim)
    refusal = await ended(await unplanned(world, follower), "refused")
    assert f"{dead.name} does not answer" in refusal.message
    assert not [write for write in world.referee.writes() if "/events" not in write]

    # etcd may call itself unhealthy for a while after a restart. That is retried, not bypassed.
    await world.kill_etcd(follower)
    await world.revive_etcd(follower)
    for machine in (leader, follower):
        await eventually(lambda machine=machine: machine.kube.items(NODES))
    ran = await world.cli("remove", f"member/{dead.member_id}", "--yes")
    assert ran.status == 0, ran
    await world.assert_control_plane_agrees(2)
    await world.fleet.boot(world.fleet.make(dead.name, dead.role))  # Its name is free again.
    await world.assert_control_plane_agrees(3)


async def test_two_removals_take_turns_and_the_second_waits_rather_than_outdo_its_plan(world):
    _, first, second = await world.control_plane()
    await world.edit_node(first, annotations={HOLD: ""})
    ahead = await world.remove(first)
    await blocked(ahead, "hook")
    behind = await world.remove(second)
    assert first.name in (await blocked(behind, "turn")).blockers[0].message

    await ahead.release("storage")
    await ended(ahead)

    async def outdone():
        message = (await blocked(behind, "quorum")).blockers[0].message
        return message == "only 1 voter would remain, and the plan showed 2"

    await eventually(outdone)
    await behind.abort()
    assert "nothing was changed" in (await ended(behind, "aborted")).message
    await world.assert_untouched(second)

    # With a new plan it goes, while it can still vote. The last member never does.
    await ended(await world.remove(second))
    (last,) = world.fleet.control_plane
    ran = await world.cli("remove", last.name, "--yes")
    assert ran.status == 3 and f"{last.name} is the last etcd voter" in ran.err
    await ended(await unplanned(world, last), "refused")
    await world.assert_control_plane_agrees(1)
