"""Promise 17: a node is judged when it is disrupted, however long ago it was chosen."""

from contextlib import suppress

import pytest

from offramp.client import BadInput, Refused
from offramp.lab.cloud import REBOOT_SECONDS
from tests.harness.monitor import Monitor
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_groups import pool, removal_of
from tests.lab.test_maintenance import says
from tests.lab.test_unattended import FROZEN, as_user


async def closed_gate(world, **config):
    monitor = await Monitor.start(world)
    await world.configure(gates=[monitor.gate], **config)
    return monitor


async def operation_on(world, machine):
    async def look():
        with suppress(BadInput):
            operation = await world.offramp.operation(machine.name)
            return not (await operation.status()).state.is_final and operation

    return await eventually(look)


def count_nodes_out(world):
    """Returns a list that gets, at each reboot, how many Nodes are cordoned."""
    answer, counts = world.lab.cloud.answer, []

    async def counting(request):
        if request["action"] == "reboot":
            counts.append(sum(node.cordoned for node in await world.nodes()))
        return await answer(request)

    world.lab.cloud.answer = counting
    return counts


async def test_a_node_that_fails_for_a_moment_goes_on_waiting(world):
    node = await world.a_worker()
    monitor = await closed_gate(world, **FROZEN)
    await blocked(removal := await world.remove(node), "window")
    await removal.release("window", "only the gate is left")
    await blocked(removal, "gate")
    await world.fleet.stop_kubelet(node, noticed=True)
    await monitor.is_read_again()
    await world.assert_untouched(node)
    await world.fleet.start_kubelet(node)
    monitor.is_open = True
    assert [each.what for each in (await ended(removal)).overrides] == ["release window"]


@pytest.mark.faults
async def test_a_node_that_is_dead_gets_past_a_freeze_and_a_gate_on_record(world):
    node = await world.a_worker()
    await closed_gate(world, **FROZEN)
    await world.fleet.stop_kubelet(node, noticed=True)
    status = await ended(await world.remove(node))
    assert {(each.what, each.by, each.reason) for each in status.overrides} == {
        (f"went on without {what}", "offramp", f"{node.name} is not Ready")
        for what in ("the windows", "gate calm")
    }


@pytest.mark.quick
async def test_a_rollout_keeps_the_old_machine_if_the_new_one_dies_during_a_wait(world):
    monitor = await closed_gate(world)
    (old,), _ = await pool(world, 1, rollout={"maxUnavailable": 0})
    await world.edit_group("pool", template={"image": "new"})
    await blocked(removal := await removal_of(world, old), "gate")
    (new,) = [world.fleet.machines[call["node"]] for call in world.provider_calls("create")]
    await world.fleet.stop_kubelet(new, noticed=True)
    monitor.is_open = True
    assert new.name in (await blocked(removal, "availability")).blockers[0].message
    await world.assert_untouched(old)
    await world.fleet.start_kubelet(new)
    await ended(removal)


@pytest.mark.quick
async def test_a_paused_batch_begins_no_node_that_was_still_waiting(world):
    machines = await world.workers(2)
    monitor = await closed_gate(world)
    batch = await world.maintain("reboot", *machines, max_unavailable=2)
    children = [await operation_on(world, machine) for machine in machines]
    for child in children:
        await blocked(child, "gate")
    await batch.pause()
    monitor.is_open = True
    for child, machine in zip(children, machines, strict=True):
        await says(child, "batch/reboot is paused")
        await world.assert_untouched(machine)
    await batch.resume()
    await ended(batch)
    assert [machine.reboots for machine in machines] == [1, 1]


async def test_a_repeated_reboot_waits_for_what_was_added_since_its_abort(world):
    node = await world.a_worker()
    await world.edit_node(node, annotations={REBOOT_SECONDS: "ignore"})
    reboot = await world.maintain("reboot", node)
    await eventually(lambda: world.provider_calls("reboot"))
    await reboot.abort()
    await ended(reboot, "aborted")
    await world.edit_node(node, annotations={REBOOT_SECONDS: None})
    await world.configure(approvals=[{"per": "Node"}], **FROZEN)

    reboot = await world.maintain("reboot", node)
    await blocked(reboot, "window")
    await world.cli("approve", node.name, "--yes", as_user(world, "second"))
    await reboot.release("window", "it is out already")
    status = await ended(reboot)
    assert [each.what for each in status.overrides] == ["approve", "release window"]
    assert (len(world.provider_calls("reboot")), node.reboots) == (2, 1)


async def test_a_node_that_a_stopped_batch_has_left_out_can_be_done_alone(world):
    first, second, third = await world.workers(3)
    await world.edit_node(second, annotations={REBOOT_SECONDS: "ignore"})
    batch = await world.maintain("reboot", first, second, third)
    await eventually(lambda: world.provider_calls("reboot", second))
    await (await operation_on(world, second)).abort()
    await ended(batch, "failed")
    await world.edit_node(second, annotations={REBOOT_SECONDS: None})
    await ended(await world.maintain("reboot", second))
    await ended(await world.maintain("reboot", first, second, third))
    assert [each.reboots for each in (first, second, third)] == [1, 1, 1]


async def test_an_approval_of_a_batch_lapses_when_its_limit_is_raised(world):
    machines, counts = await world.workers(3), count_nodes_out(world)
    monitor = await closed_gate(world, approvals=[{"per": "Operation"}])
    batch, second = await world.maintain("reboot", *machines), as_user(world, "second")
    await blocked(first := await operation_on(world, machines[0]), "approval")
    await world.cli("approve", "batch/reboot", "--yes", second)
    await blocked(first, "gate")
    await batch.set_max_unavailable("100%")
    for machine in machines:
        await blocked(await operation_on(world, machine), "approval")
    monitor.is_open = True
    with pytest.raises(Refused, match="asked for this operation"):
        await first.approve()
    assert counts == []
    assert "3 at a time" in (await world.cli("approve", "batch/reboot", "--yes", second)).text
    await ended(batch)


async def test_two_batches_never_have_more_out_than_the_smaller_limit(world):
    machines, counts = await world.workers(4), count_nodes_out(world)
    monitor = await closed_gate(world, actions={"patch": {"command": ["true"], "reboot": "Always"}})
    reboot = await world.maintain("reboot", *machines[:2], max_unavailable=1)
    await blocked(await operation_on(world, machines[0]), "gate")
    patch = await world.maintain("patch", *machines[1:], max_unavailable=3)
    await blocked(patch, "child")
    monitor.is_open = True
    await ended(reboot)
    with_both = list(counts)
    await ended(patch)
    assert set(with_both[:2]) == {1} and [each.reboots for each in machines] == [1, 2, 1, 1]
    assert await world.records() == []


async def test_what_was_deployed_during_a_wait_must_recover_too(world):
    first, second = await world.workers(2)
    monitor = await closed_gate(world)
    batch = await world.maintain("reboot", first, second)
    await blocked(await operation_on(world, first), "gate")
    await world.edit_node(first, labels={"fits": "web"})
    await world.app("web", first, replicas=2, nodeSelector={"fits": "web"})
    await world.edit_node(first, labels={"fits": None})
    monitor.is_open = True
    await says(batch, "default/web")
    await world.assert_untouched(second)
    await world.edit_node(first, labels={"fits": "web"})
    await ended(batch)


async def test_a_gate_that_closes_during_the_drain_holds_the_action_unless_it_is_asked_once(world):
    held, once = await world.workers(2)
    monitor, hooks = await Monitor.start(world), [world.hook("slow", "pre-action")]
    for machine, gate in ((held, monitor.gate), (once, monitor.gate | {"once": True})):
        await world.configure(gates=[gate], hooks=hooks)
        monitor.is_open = True
        await blocked(reboot := await world.maintain("reboot", machine), "hook")
        monitor.is_open = False
        await reboot.release("slow")
        if machine is held:
            assert "once: true" in (await blocked(reboot, "gate")).blockers[0].remedy
            assert (await world.node(held)).cordoned and world.provider_calls("reboot") == []
            monitor.is_open = True
        await ended(reboot)


async def test_a_single_operation_waits_for_a_batchs_limit_unless_somebody_gives_a_reason(world):
    first, second, other = await world.workers(3)
    await world.configure(hooks=[world.hook("slow", "pre-action")])
    batch = await world.maintain("reboot", first, second)
    await blocked(await operation_on(world, first), "hook")
    status = await blocked(removal := await world.remove(other), "availability")
    assert f"offramp release {other.name} maxUnavailable --reason" in status.blockers[0].remedy
    await world.assert_untouched(other)
    assert (await world.cli("release", other.name, "maxUnavailable")).status == 2
    await world.cli("release", other.name, "maxUnavailable", "--reason", "its disk is on fire")
    await ended(removal)
    await batch.abort()
    await ended(batch, "aborted")
    assert await world.records() == []


async def test_a_gate_passes_with_prometheuss_notes_and_not_with_its_warnings(world):
    node, monitor = await world.a_worker(), await closed_gate(world)
    monitor.is_open, monitor.warnings = True, ["a store is down"]
    await says(removal := await world.remove(node), "may be incomplete: a store is down")
    monitor.warnings = ["PromQL info: metric might not be a counter, name does not end in _total"]
    await ended(removal)
