"""What an earlier step established is checked again before the step that cannot be undone."""

import pytest
from etcd3aio.maintenance import AlarmRequest

from offramp.kube import resources as r
from offramp.lab import manifests
from tests.harness.operations import blocked, ended, is_idle
from tests.harness.waiting import eventually
from tests.lab.test_controls import wedged
from tests.lab.test_etcd import HOLD, removed, unplanned
from tests.lab.test_groups import pool


async def uncordon(world, node):
    await world.kube.patch(r.NODES, node.name, {"spec": {"unschedulable": None}})


async def test_a_node_that_is_uncordoned_during_its_drain_is_cordoned_and_drained_again(world):
    node, removal = await wedged(world)
    await removal.pause()  # So that the pods win the race with the new cordon.
    await eventually(lambda: is_idle(world, removal))
    await uncordon(world, node)
    await world.app("web", node, 3)
    await removal.resume()
    await blocked(removal, "budget")
    await uncordon(world, node)

    async def cordoned():
        return (await world.node(node)).cordoned

    await eventually(cordoned)
    await world.unwedge()
    status = await ended(removal)  # The referee sees to it that no pod was left.
    assert f"{node.name} was found uncordoned, and has been cordoned again" in [
        note.text for note in status.notes
    ]


async def test_pods_that_land_after_the_drain_stop_the_removal_where_abort_still_works(world):
    node = await world.a_worker()
    await world.edit_node(node, annotations={HOLD: ""})
    removal = await world.remove(node)
    await blocked(removal, "hook")
    await uncordon(world, node)
    await world.app("web", node, 3)
    await world.edit_node(node, annotations={HOLD: None})

    status = await blocked(removal, "new-pods")
    assert status.reversible and (await world.node(node)).cordoned
    assert world.provider_calls("destroy") == []
    await world.tool("kubectl", "drain", node.name, "--ignore-daemonsets")
    await ended(removal)
    await world.assert_gone(node)


@pytest.mark.faults
async def test_a_new_node_that_is_ready_but_has_no_network_stops_the_rollout(world):
    machines, _ = await pool(world, 2)

    async def without_a_network(machine):
        node = manifests.node(machine)
        node["spec"]["taints"] = [
            {"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"}
        ]
        node["status"]["conditions"].append({"type": "NetworkUnavailable", "status": "True"})
        await world.kube.create(r.NODES, node)

    world.lab.cloud.boot = without_a_network
    await world.edit_group("pool", template={"image": "bad"}, rollout={"joinTimeout": "5s"})
    await world.group_says("pool", "Stopped", "so it can take no pod")
    for machine in machines:
        await world.assert_untouched(machine)
    assert len(world.provider_calls("create")) == 1


@pytest.mark.faults
async def test_an_alarm_is_blamed_on_the_member_that_raised_it_also_once_that_has_left(world):
    leader, full, other = await world.control_plane()
    async with leader.etcd_client() as link:
        alarm = AlarmRequest(action="ACTIVATE", memberID=int(full.member_id, 16), alarm="NOSPACE")
        await link.maintenance._stub.Alarm(alarm)
    world.spoiled = True
    plan = await world.offramp.plan_removal([full.name])
    assert f"the alarm NOSPACE, raised by {full.name}" in plan.model_dump_json()

    world.referee.excused.add(full.name)
    await eventually(lambda: removed(world, full))
    await world.fleet.destroy(full)
    (refusal,) = (await world.offramp.plan_removal([other.name])).refusals
    assert f"member {full.member_id}, which has left the cluster" in refusal.message
    assert "etcdctl alarm disarm" in refusal.message

    await world.tool("etcdctl", *world.etcdctl_flags(leader.address), "alarm", "disarm")
    assert (await world.offramp.plan_removal([other.name])).refusals == []


@pytest.mark.parametrize("program", [["./missing.sh"], ["sh", "-c", "missing-program"]])
async def test_a_provider_that_cannot_start_is_found_before_anything_changes(world, program):
    node = await world.a_worker()
    await world.configure(providers={"lab": {"destroy": program, "status": program}})
    plan = await world.cli("remove", node.name, "--dry-run")
    assert plan.status == 3 and "provider lab" in plan.text
    doctor = await world.cli("doctor")
    assert doctor.status == 1 and "provider lab" in doctor.text
    assert "provider lab" in (await ended(await unplanned(world, node), "refused")).message
    await world.assert_untouched(node)
