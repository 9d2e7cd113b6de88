"""Rollouts of the control plane."""

import json

import pytest

from offramp.lab.writer import Writer
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_groups import NEW, OLD, sizes


@pytest.mark.faults
async def test_five_become_three_and_then_one_under_constant_writes(world):
    await world.control_plane(5)
    await world.group("cp", "ControlPlane", replicas=5)
    await world.group_says("cp", "UpToDate")
    (world.folder / "one.json").write_text(
        json.dumps(world.manifest("cp", "ControlPlane", replicas=1))
    )
    order = (await world.cli("rollout", "-f", "one.json", "--dry-run", "-o", "json")).json["order"]
    (last,) = [m for m in world.fleet.control_plane if f"remove {m.name}" not in order]
    await world.make_leader(world.fleet.machines[order[0].removeprefix("remove ")])
    moves = len(await eventually(lambda: world.referee.new_leaders() or [None]))

    async with Writer().through(last) as writer:
        for size in (3, 1):
            await world.tool("kubectl", "scale", "nodegroup/cp", f"--replicas={size}")
            await world.group_says("cp", "UpToDate", seconds=120)
            await world.assert_control_plane_agrees(size)
    assert [f"remove {call['node']}" for call in world.provider_calls("destroy")] == order
    assert world.referee.new_leaders()[-1] == last.member_id
    assert len(world.referee.new_leaders()) <= moves + 1  # Straight to the one that outlives it.
    assert world.referee.timed_out_elections() == 0 and writer.acknowledged


@pytest.mark.lab(version=OLD)
@pytest.mark.faults
async def test_an_upgrade_adds_first_survives_a_killed_worker_and_makes_three_machines(world):
    await world.group("cp", "ControlPlane", replicas=3, version=OLD, zones=["a", "b", "c"])
    await world.group_says("cp", "UpToDate")
    await world.workers(1, pool="pool")
    await world.group("pool", replicas=1)
    await world.group_says("pool", "UpToDate")
    await world.edit_group("pool", version=NEW)
    await world.group_says("pool", "AwaitingControlPlane")
    await world.edit_group("pool", paused=True)

    await world.edit_group("cp", version=NEW)
    await eventually(lambda: len(world.provider_calls("create")) == 2, 120)
    world.restart_worker()
    await world.group_says("cp", "UpToDate", seconds=240)
    assert sizes(world.referee.story, 3) == [4, 3, 4, 3, 4, 3]
    await world.assert_control_plane_agrees(3)
    for machine in world.fleet.control_plane:
        assert (await machine.kube.request("GET", "/version"))["gitVersion"] == NEW
    assert sorted(machine.zone for machine in world.fleet.control_plane) == ["a", "b", "c"]
    assert len(world.referee.new_leaders()) == 1


@pytest.mark.lab(version=OLD)
@pytest.mark.faults
async def test_a_dead_member_goes_first_and_a_failed_join_is_rolled_back_member_and_machine(world):
    _, _, dead = await world.control_plane()
    rollout = await world.group("cp", "ControlPlane", replicas=3, rollout={"joinTimeout": "1h"})
    await world.group_says("cp", "UpToDate")
    await world.kill_etcd(dead)
    await world.fleet.power_off(dead)

    async def bad_image(machine):
        await world.fleet.add_learner(machine)  # And its etcd never starts.

    world.lab.cloud.boot = bad_image
    await eventually(lambda: world.kube.request("GET", "/version"))
    await world.edit_group("cp", template={"image": "bad"})
    await eventually(lambda: world.provider_calls("create"))
    assert world.referee.story[:2] == [
        f"member {dead.name} removed",
        f"machine {dead.name} destroyed",
    ]

    async def unnamed_member():
        return "" in await world.members()

    await eventually(unnamed_member)
    await blocked(rollout, "child")
    addition = await world.offramp.operation(world.provider_calls("create")[0]["node"])
    await rollout.abort()
    assert "its member and machine were removed" in (await ended(addition, "aborted")).message
    await world.assert_control_plane_agrees(2)
    assert len(world.provider_calls("create")) == 1

    world.lab.cloud.boot = world.fleet.boot
    await world.edit_group("cp", template=None)
    await world.group_says("cp", "Stopped")
    await rollout.resume()
    await world.group_says("cp", "UpToDate")
    await world.assert_control_plane_agrees(3)
