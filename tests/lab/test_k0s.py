"""k0s as it really behaves: its three ways of leaving etcd, its Leases, and its workers."""

from unittest.mock import AsyncMock

import pytest

from offramp.kube import nodes
from offramp.kube import resources as r
from offramp.lab.flavour import Flavour
from offramp.lab.infrastructure import K0sLeave
from tests.harness.operations import ended
from tests.lab.test_reaching_etcd import by_command, k0s_objects

K0S = pytest.mark.lab(flavour=Flavour.K0S)


@K0S
async def test_controllers_without_a_node_or_a_mode_are_named_as_left_out_and_that_is_no_success(
    world,
):
    *_, bare = world.fleet.control_plane
    for words in (["reboot", "--all", "--dry-run"], ["upgrade", "v1.34.3+k0s.1", "--yes"]):
        ran = await world.cli(*words)
        assert ran.status == 6 and bare.name in ran.text and "has no Node" in ran.text


@K0S
async def test_a_controller_is_read_and_cordoned_as_a_node_unless_it_has_one(world, monkeypatch):
    kube, (with_node, *_, bare) = world.kube, world.fleet.control_plane
    monkeypatch.setattr(kube, "last_version", AsyncMock(return_value="v1.34.3+k0s"))

    async def set_mode(mode):
        for each in (with_node, bare):
            annotations = {"autopilot.k0sproject.io/mode": mode}
            await kube.patch(r.CONTROL_NODES, each.name, {"metadata": {"annotations": annotations}})

    await set_mode("controller")
    world.stack.push_async_callback(set_mode, None)
    listed = await nodes.ALL_NODES.fetch(kube)
    (node,) = [each for each in listed if not each.has_kubelet]
    assert (node.name, node.ready, node.labelled_api_server) == (bare.name, True, True)
    assert [each.name for each in listed].count(with_node.name) == 1
    await nodes.set_out_of_service(kube, bare.name, "another's UID", True, True, True)
    assert await nodes.read_node(kube, bare.name) == node
    await nodes.set_out_of_service(kube, bare.name, node.uid, True, True, True)
    assert (await nodes.read_node(kube, bare.name)).cordoned
    await nodes.set_out_of_service(kube, bare.name, node.uid, False, True, True)
    assert await nodes.read_node(kube, bare.name) == node


@K0S
async def test_a_controller_stays_while_a_worker_may_know_no_other(world):
    victim, worker = world.fleet.control_plane[0], await world.a_worker()
    assert (await world.cli("remove", victim.name, "--dry-run")).status == 0
    await world.kube.delete(r.ENDPOINT_SLICES, "kubernetes-lab", "default")
    world.stack.push_async_callback(world.fleet.controller.k0s.publish_external_address)
    ran = await world.cli("remove", victim.name, "--yes")
    assert ran.status == 3 and f"{worker.name} may reach the API only through" in ran.text
    await world.assert_untouched(victim)


@K0S
async def test_a_stopped_controller_is_no_live_member_however_fresh_its_lease(world):
    first, stopped, _ = world.fleet.control_plane
    await world.configure(etcd=None)
    await world.make_leader(first)
    await world.fleet.controller.k0s.stop(stopped)
    ran = await world.cli("reboot", first.name, "--yes", "--timeout", "20s")
    assert ran.status == 3 and f"{stopped.name} has been stopped" in ran.text
    assert world.provider_calls("reboot") == []
    await world.fleet.power_on(stopped)


@pytest.mark.parametrize(
    "leave",
    [
        pytest.param(K0sLeave.STOPS_FIRST, marks=K0S),
        *(
            pytest.param(each, marks=pytest.mark.lab(flavour=Flavour.K0S, k0s_leave=each))
            for each in (K0sLeave.REMOVES, K0sLeave.REMOVES_ITSELF)
        ),
    ],
)
async def test_three_controllers_become_one_and_the_last_step_needs_a_way_to_etcd(world, leave):
    last, second, bare = world.fleet.control_plane
    world.spoiled = True
    await world.make_leader(last)
    await world.configure(etcd=None)
    plan = await world.offramp.plan_removal([f"member/{bare.member_id}"])
    assert any("leadership cannot be moved first" in warning.message for warning in plan.warnings)
    await ended((await world.offramp.remove(plan))[0])
    await world.fleet.destroy(bare)

    ran = await world.cli("remove", second.name, "--yes", "--timeout", "30s")
    assert ran.status == 3 and "k0s may stop a controller before it removes its member" in ran.text
    await world.assert_untouched(second)

    await world.configure(etcd=by_command(world))
    await world.make_leader(second)
    await ended(await world.remove(second))
    await world.assert_control_plane_agrees(1)
    assert await k0s_objects(world) == [[last.name], [last.name]]
