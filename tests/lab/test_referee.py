"""The referee is worth something only if it catches each fault that is put in on purpose."""

import pytest

from tests.harness import histories
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_groups import pool
from tests.lab.test_misbehaviour import held

pytestmark = pytest.mark.faults


@pytest.fixture(autouse=True)
def not_recorded(monkeypatch):
    """What a service does that was broken on purpose is no release's history."""
    monkeypatch.setattr(histories, "FOLDER", None)


def put_in(world, fault):
    world.run_as_worker("faulty_worker.py", fault)


async def test_it_catches_an_eviction_without_a_uid(world):
    put_in(world, "no_uid_precondition")
    node = await world.a_worker()
    await world.pod("web", node)
    await ended(await world.remove(node))
    assert await world.referee.verdict() == ["identity: web was hit by name alone"]


async def test_it_catches_a_second_create(world):
    await pool(world, 0)
    put_in(world, "second_create")
    answer, lost = world.lab.cloud.answer, []

    async def lose_the_first_answer(request):
        said = await answer(request)
        if not lost:
            lost.append(request["node"])
            put_in(world, "second_create")
        return said

    world.lab.cloud.answer = lose_the_first_answer
    await world.edit_group("pool", replicas=1)
    await world.group_says("pool", "UpToDate")
    assert await world.referee.verdict() == [f"durability: {lost[0]} was created a second time"]


async def test_it_catches_a_leader_removed_with_no_transfer(world):
    put_in(world, "no_leader_transfer")
    leader, *_ = await world.control_plane()
    await ended(await world.remove(leader))
    assert await world.referee.verdict() == [f"leadership: {leader.name} led when it was removed"]


async def test_it_catches_a_member_removed_before_the_drain(world):
    put_in(world, "member_before_drain")
    _, victim, _ = await world.control_plane()
    await world.wedge(victim)
    await world.remove(victim)
    (foul,) = await eventually(world.referee.verdict)
    assert foul.startswith(f"order: {victim.name}'s member went before its pods")
    await world.fleet.destroy(victim)


@pytest.mark.lab(etcd_flags={"strict-reconfig-check": "false"})  # Or etcd would catch it first.
async def test_it_catches_a_removal_that_checked_no_quorum(world):
    _, victim, dead = await world.control_plane()
    removal = await held(world, victim)
    await world.kill_etcd(dead)
    await removal.release("storage")
    await blocked(removal, "quorum")
    assert await world.referee.verdict() == []

    put_in(world, "no_quorum_check")
    await eventually(lambda: world.referee.fouls)
    await world.revive_etcd(dead)
    foul = f"quorum: removing {victim.name} left no working majority"
    assert await world.referee.verdict() == [foul]
    world.worker.kill()
    world.spoiled = True
