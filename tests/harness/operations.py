"""Waiting for an operation to block, or to end."""

from datetime import UTC, datetime

from tests.harness import histories
from tests.harness.waiting import eventually


async def blocked(operation, kind, name=None):
    """Its status, once it shows such a blocker."""

    async def look():
        status = await operation.status()
        assert any(b.kind == kind and name in (None, b.name) for b in status.blockers), status
        return status

    status = await eventually(look)
    await histories.keep(operation, f"{status.kind}-{status.step}-{kind}")
    return status


async def ended(operation, state="succeeded", seconds=90):
    async def look():
        status = await operation.status()
        assert status.state.is_final, status
        return status

    status = await eventually(look, seconds)
    assert status.state == state, status
    member = any("removed etcd member" in note.text for note in status.notes)
    await histories.keep(operation, f"{status.kind}-{state}-at-{status.step}{'-member' * member}")
    return status


async def is_idle(world, operation):
    return not (await world.handle(operation).describe()).raw_description.pending_activities


async def last_deadline(world, operation):
    """When its latest timer is due, by the workflow's own clock."""
    due = datetime.min.replace(tzinfo=UTC)
    for event in (await world.handle(operation).fetch_history()).events:
        if event.HasField("workflow_task_started_event_attributes"):
            now = event.event_time.ToDatetime(UTC)
        elif event.HasField("timer_started_event_attributes"):
            due = now + event.timer_started_event_attributes.start_to_fire_timeout.ToTimedelta()
    return due
