"""A NodeRequest is carried out once, and a Node's conditions follow any operation."""

import pytest

from offramp.kube import resources as r
from offramp.kube.errors import ApiError
from offramp.model.names import NODE_CONDITIONS
from tests.harness.waiting import eventually
from tests.lab.test_authorization import require_grants, users  # noqa: F401  (a fixture)

REQUESTS = r.NODE_REQUESTS


async def has_conditions(world, machine, *wanted):
    async def look():
        conditions = (await world.kube.get(r.NODES, machine.name))["status"]["conditions"]
        assert {c["type"] for c in conditions if c["type"] in NODE_CONDITIONS} == set(wanted)
        assert "Ready" in [each["type"] for each in conditions]
        return True

    await eventually(look)


async def delete(world, name):
    async def is_gone():
        return await world.kube.get(REQUESTS, name) is None

    await world.kube.delete(REQUESTS, name)
    await eventually(is_gone)


async def test_a_node_is_held_until_its_last_drain_request_has_gone(world, users):  # noqa: F811
    node = await world.a_worker()
    await require_grants(world)
    await world.wedge(node)
    await world.apply("NodeRequest", "a", node=node.name, action="drain", reason="a new disk")
    await world.shows(REQUESTS, "a", "Succeeded", status="Unknown", message="budget default/ledger")
    await world.shows(REQUESTS, "a", "Admitted", status="True")
    await has_conditions(world, node, "MaintenancePlanned", "DrainInProgress")
    await world.unwedge()
    await world.apply("NodeRequest", "b", node=node.name, action="drain")
    for name in "ab":
        await world.shows(REQUESTS, name, "Drained", status="True")
    await has_conditions(world, node, "MaintenancePlanned", "Drained", "MaintenanceInProgress")
    with pytest.raises(ApiError, match="immutable"):
        await world.apply("NodeRequest", "b", node="other", action="drain")

    await delete(world, "a")
    assert (await world.node(node)).cordoned
    await delete(world, "b")
    await world.assert_untouched(node)
    await has_conditions(world, node)


@pytest.mark.faults
async def test_requests_go_one_at_a_time_and_never_run_again(world):
    first, second = await world.workers(2)
    await world.wedge(first)
    for name, machine in (("a", first), ("b", second), ("c", first)):
        await world.apply("NodeRequest", name, node=machine.name, action="reboot")
        await world.shows(REQUESTS, "a", "Admitted", status="True")
    await world.shows(REQUESTS, "b", "Admitted", reason="Queued")
    await world.shows(REQUESTS, "c", "Admitted", reason="NodeTaken")
    await delete(world, "c")
    world.restart_worker()
    await world.unwedge()
    for name in "ab":
        await world.shows(REQUESTS, name, "Succeeded", status="True")
    world.restart_worker()
    await world.apply("NodeRequest", "d", node="no-such-node", action="reboot")
    await world.shows(REQUESTS, "d", "Succeeded", status="False", reason="NodeNotFound")
    assert (first.reboots, second.reboots) == (1, 1)


@pytest.mark.faults
async def test_a_request_overrides_nothing_and_removes_only_if_that_is_allowed(world):
    node = await world.a_worker()
    await world.apply("NodeRequest", "a", node=node.name, action="remove")
    await world.shows(REQUESTS, "a", "Succeeded", status="False", reason="NotAllowed")
    await world.configure(objects={"actions": ["remove", "reboot"]}, approvals=[{"per": "Node"}])
    await world.apply("NodeRequest", "b", node=node.name, action="reboot")
    await world.shows(REQUESTS, "b", "Succeeded", message="needs an approval")
    await delete(world, "b")
    await world.assert_untouched(node)
    await world.apply("NodeRequest", "c", node=node.name, action="remove")
    await world.shows(REQUESTS, "c", "Succeeded", message="needs an approval")
    assert (await world.cli("approve", node.name, "--yes")).status == 0
    await world.shows(REQUESTS, "c", "Succeeded", status="True")
    await world.assert_gone(node)
    assert node.reboots == 0
