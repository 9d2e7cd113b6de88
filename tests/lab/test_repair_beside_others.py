"""A repair beside a batch, an earlier repair, another tool, and somebody who deletes the Node."""

from datetime import timedelta

import pytest

from offramp.kube import resources as r
from offramp.kube.nodes import set_taint
from offramp.kube.records import GROUP_RECORDS
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_groups import pool
from tests.lab.test_permission import closed_gate, operation_on
from tests.lab.test_repair import REPAIR, changes, hang, is_cured, is_replaced, stays_off


async def outages(world, machine):
    record, uid = await GROUP_RECORDS.read(world.kube, "pool"), (await world.node(machine)).uid
    return record.value.repair.episodes.get(uid, [])


@pytest.mark.faults
async def test_an_outage_that_a_reboot_has_cured_does_not_count_again(world):
    (broken, _), _ = await pool(world, 2, repair={"after": "15s", "rebootTimeout": "10s"})
    await hang(world, broken)
    await is_cured(world, broken)

    async def is_seen(down):
        return any(each.end is None for each in await outages(world, broken)) == down

    await hang(world, broken)
    await eventually(lambda: is_seen(down=True))
    await world.fleet.start_kubelet(broken)
    await eventually(lambda: is_seen(down=False))
    recovered = (await world.node(broken)).ready_since
    await eventually(lambda: world.kube.now() - recovered >= timedelta(seconds=2))
    await hang(world, broken)
    since = (await world.node(broken)).ready_since
    await operation_on(world, broken)
    assert world.kube.now() - since > timedelta(seconds=10)


@pytest.mark.parametrize("is_chosen", [False, True])
async def test_a_node_that_dies_before_its_turn_in_a_batch_is_repaired(world, is_chosen):
    monitor = await closed_gate(world)
    (first, second), _ = await pool(world, 2, repair=REPAIR)
    batch = await world.maintain("reboot", first, second)
    await blocked(await operation_on(world, first), "gate")
    await hang(world, broken := first if is_chosen else second)
    await eventually(lambda: changes(world) == ["powerOff", "powerOn"])
    monitor.is_open = True
    await ended(batch)
    assert sorted(call["node"] for call in world.provider_calls("reboot")) == [
        first.name,
        second.name,
    ]
    await is_cured(world, broken)


async def test_a_node_that_is_deleted_during_a_repairs_reboot_is_replaced(world):
    (broken, _), _ = await pool(world, 2, repair=REPAIR | {"rebootTimeout": "5s"})
    stays_off(world, broken)
    await hang(world, broken)
    await eventually(lambda: "powerOn" in changes(world))
    await world.purge(r.NODES, fieldSelector=f"metadata.name={broken.name}")
    await is_replaced(world, broken)


async def test_a_node_that_medik8s_is_fencing_is_left_alone(world):
    (*fenced, other), _ = await pool(world, 3, repair=REPAIR | {"maxUnhealthy": "100%"})
    for machine, fencer in zip(fenced, ("self-node", "fence-agents"), strict=True):
        taint = f"remediation.medik8s.io/{fencer}-remediation"
        await set_taint(world.kube, await world.node(machine), taint, True)
    for machine in (*fenced, other):
        await hang(world, machine)
    await eventually(lambda: changes(world))
    assert {call["node"] for call in world.provider_calls("powerOff")} == {other.name}
