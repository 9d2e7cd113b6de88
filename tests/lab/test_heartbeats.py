"""A long wait sends few heartbeats, and can still be steered and stopped."""

from datetime import timedelta

import pytest

from offramp.kube.records import HEARTBEAT_REQUESTS
from offramp.model.claim import HeartbeatRequest
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually


async def pending_drain(world, removal):
    described = await world.handle(removal).describe()
    return next(iter(described.raw_description.pending_activities), None)


async def scheduled(world, removal):
    history = await world.handle(removal).fetch_history()
    found = [event.activity_task_scheduled_event_attributes for event in history.events]
    return [each for each in found if each.activity_type.name]


async def waits_with_rare_heartbeats(world, removal):
    last = (await scheduled(world, removal))[-1]
    pending = await pending_drain(world, removal)
    return (
        last.heartbeat_timeout.ToTimedelta() == timedelta(seconds=30)
        and pending
        and pending.last_heartbeat_time.seconds - pending.last_started_time.seconds >= 3
    )


@pytest.mark.faults
async def test_a_long_wait_still_obeys_a_signal_and_stops_when_it_is_terminated(world):
    nodes = [await world.a_worker(), await world.a_worker()]
    for node in nodes:
        await world.wedge(node, node.name)
    steered, terminated = removals = [await world.remove(node) for node in nodes]
    for removal in removals:
        await blocked(removal, "budget")
    for removal in removals:
        await eventually(lambda: waits_with_rare_heartbeats(world, removal))  # noqa: B023

    # This is how a replica that does not run the activity asks for a heartbeat.
    before = (await pending_drain(world, steered)).last_heartbeat_time.ToDatetime()
    run = (await world.handle(steered).describe()).run_id
    stored = await HEARTBEAT_REQUESTS.write(world.lab.kube, run, HeartbeatRequest(run=run), None)
    await HEARTBEAT_REQUESTS.delete(world.lab.kube, run, stored)

    async def next_heartbeat():
        sent = (await pending_drain(world, steered)).last_heartbeat_time.ToDatetime()
        return sent > before and sent

    assert await eventually(next_heartbeat) - before < timedelta(seconds=12), "it was due anyway"

    await steered.pause()
    await world.handle(terminated).terminate()
    for node in reversed(nodes):
        await world.unwedge(node.name)
    await steered.resume()
    await ended(steered)
    names = [each.activity_type.name for each in await scheduled(world, steered)]
    assert names.count("prompt-heartbeat") == 1
    assert await HEARTBEAT_REQUESTS.all(world.lab.kube) == []
    assert [pod.deletion_timestamp for pod in await world.pods(nodes[1])] == [None]
