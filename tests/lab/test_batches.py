"""Rebooting many nodes: their order, their limits, and going on after a stop."""

import asyncio

import pytest

from offramp.kube.pods import ALL_PODS
from offramp.lab.cloud import REBOOT_SECONDS
from offramp.lab.writer import Writer
from offramp.model.names import BATCH_TAINT, REBOOT_ANNOTATION
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.lab.test_maintenance import says


def rebooted(world):
    return [call["node"] for call in world.provider_calls("reboot")]


async def never_back(world, *machines):
    for machine in machines:
        await world.edit_node(machine, annotations={REBOOT_SECONDS: "never"})


@pytest.mark.faults
async def test_the_whole_cluster_reboots_once_although_the_service_is_killed(world):
    leader, *followers = await world.control_plane()
    workers, fewest = await world.workers(2), [3]
    await world.app("web", workers[0], replicas=3, budget={"maxUnavailable": 1}, tolerations=[])

    async def count_ready():
        while True:
            pods = [
                pod
                for pod in await eventually(lambda: ALL_PODS.fetch(world.kube))
                if pod.namespace == "default"
            ]
            fewest[0] = min(
                fewest[0], sum(pod.ready and not pod.deletion_timestamp for pod in pods)
            )
            await asyncio.sleep(0.1)

    counting = asyncio.create_task(count_ready())
    world.stack.callback(counting.cancel)
    async with Writer().through_any([leader, *followers]) as writer:
        command = asyncio.create_task(world.cli("reboot", "--all", "--yes"))
        await eventually(lambda: any(machine.is_off for machine in followers))
        world.restart_worker()
        ran = await command
    print(ran.out, f"The longest gap in etcd writes was {writer.longest_gap:.2f} s.")
    assert ran.status == 0 and "5 nodes done" in ran.text and "to come; about" in ran.text
    assert rebooted(world) == [
        *sorted(m.name for m in followers),
        leader.name,
        *(m.name for m in workers),
    ]
    assert world.referee.timed_out_elections() == 0
    assert not counting.done() and fewest[0] >= 2
    assert not any(node.cordoned or BATCH_TAINT in node.taints for node in await world.nodes())
    assert await world.records() == []


@pytest.mark.faults
async def test_a_node_that_does_not_come_back_stops_the_batch_and_the_command_goes_on(world):
    first, second, third = await world.workers(3, pool="a")
    await world.configure(returnTimeout="1s")
    await world.edit_node(second, annotations={REBOOT_SECONDS: "ignore"})
    batch = await world.maintain("reboot", selector="pool=a")
    status = await says(batch, "is not back after 1s: it has not rebooted")
    assert (status.progress.done, status.progress.under_way) == (1, [second.name])
    await batch.set_max_unavailable(3)
    assert (await world.cli("reboot", first.name, "cp-1", "--yes")).status == 2
    assert (await world.cli("reboot", "-l", "pool=a", "--yes", "--timeout", "1s")).status == 5
    assert BATCH_TAINT in (await world.node(third)).taints
    await (await world.offramp.operation(second.name)).abort()
    assert f"{second.name} did not finish" in (await ended(batch, "failed")).message
    assert [node.name for node in await world.nodes() if node.cordoned] == [second.name]

    await world.edit_node(second, annotations={REBOOT_SECONDS: None})
    ran = await world.cli("reboot", "-l", "pool=a", "--yes")
    assert ran.status == 0 and "To do them again, pass --restart" in ran.text
    assert rebooted(world) == [first.name, second.name, second.name, third.name]
    assert await world.records() == []


@pytest.mark.faults
async def test_a_node_that_still_shows_ready_is_unavailable_until_it_is_proved(world):
    first, second = await world.workers(2, pool="a")
    await world.edit_node(first, annotations={REBOOT_SECONDS: "ignore"})
    await blocked(alone := await world.maintain("reboot", first), "verify")
    await says(batch := await world.maintain("reboot", second, name="other"), "(out of service)")
    await batch.pause()
    await world.fleet.power_off(first)
    await world.fleet.power_on(first)
    await ended(alone)
    assert (await batch.status()).state == "paused" and rebooted(world) == [first.name]
    await batch.resume()
    await ended(batch)
    assert rebooted(world) == [first.name, second.name]


@pytest.mark.faults
async def test_a_blocked_node_goes_last_and_a_vanished_one_is_skipped(world):
    held, free, gone = await world.workers(3, pool="a")
    await world.wedge(held)
    plan = await world.offramp.plan_reboot(selector="pool=a")
    assert plan.order == [free.name, gone.name, held.name]
    assert {warning.kind for warning in plan.warnings} == {"budget", "downtime"}
    assert world.referee.writes() == []
    await world.fleet.destroy(gone)
    await world.tool("kubectl", "delete", "node", gone.name)
    await blocked(batch := (await world.offramp.maintain(plan))[0], "budget")
    assert rebooted(world) == [free.name] and not (await world.node(held)).cordoned
    await batch.set_timeouts(drain_timeout="1s")
    assert (await ended(batch, "incomplete")).progress.not_done == {gone.name: "its Node is gone"}


@pytest.mark.quick
async def test_workers_go_together_from_one_zone_and_controls_reach_them(world):
    east, west = (
        await world.workers(2, zone="a", pool="a"),
        await world.workers(1, zone="b", pool="a"),
    )
    await world.configure(
        hooks=[world.hook("check", "pre-action"), world.hook("health", "between-nodes")]
    )
    batch = await world.maintain("reboot", selector="pool=a", max_unavailable="100%")
    for machine in east:
        await blocked(batch, "child", machine.name)
    await batch.release("check")
    await eventually(
        lambda: {call["node"] for call in world.hook_calls("health")} == {m.name for m in east}
    )
    await batch.abort()
    await ended(batch, "aborted")
    assert [machine.reboots for machine in east + west] == [1, 1, 0]
    assert not any(node.cordoned or BATCH_TAINT in node.taints for node in await world.nodes())


@pytest.mark.faults
async def test_an_annotation_reboots_a_node_only_if_its_group_allows_and_one_at_a_time(world):
    first, second = await world.workers(2, pool="pool")
    await never_back(world, first)
    for machine in (first, second):
        await world.edit_node(machine, annotations={REBOOT_ANNOTATION: ""})
    group = await world.group("pool", replicas=2)
    await world.group_says("pool", "UpToDate")
    await world.edit_group("pool", reboot={"onAnnotation": True})
    await world.group_says("pool", "Waiting", "is not back yet")
    assert rebooted(world) == [first.name]
    assert (
        await group.status()
    ).progress.describe() == f"0 done, 1 under way ({first.name}), 1 to come"
    assert (
        "exceeds the limits of group pool"
        in (await world.cli("remove", second.name, "--dry-run")).text
    )
    await world.fleet.power_on(first)
    await world.group_says("pool", "UpToDate")
    assert rebooted(world) == [first.name, second.name]
    assert not any(REBOOT_ANNOTATION in node.annotations for node in await world.nodes())


@pytest.mark.faults
async def test_a_group_neither_picks_nor_overlooks_a_node_in_maintenance(world):
    first, second = await world.workers(2, pool="pool")
    await world.group("pool", replicas=2)
    await world.group_says("pool", "UpToDate")
    await blocked(maintenance := await world.maintain("drain", first), "out-of-service")
    await world.edit_group("pool", replicas=1)
    await world.group_says("pool", "Waiting", "out of service")
    await maintenance.return_to_service()
    await world.group_says("pool", "UpToDate")
    await world.assert_gone(first)
    await world.assert_untouched(second)


@pytest.mark.faults
async def test_a_terminated_batch_and_maintenance_reboot_nothing_twice(world):
    first, second = await world.workers(2, pool="a")
    await never_back(world, first)
    await blocked(batch := await world.maintain("reboot", selector="pool=a"), "child")
    await world.handle(batch).terminate()
    await world.handle(await world.offramp.operation(first.name)).terminate()
    await blocked(batch := await world.maintain("reboot", selector="pool=a"), "child")
    await world.fleet.power_on(first)
    await ended(batch)
    assert rebooted(world) == [first.name, second.name] and await world.records() == []
