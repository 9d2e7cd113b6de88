"""Telling people what an operation is doing: the `blocked` hooks, and Kubernetes Events."""

import asyncio

from activities.runtime.definition import define_activity
from activities.runtime.loop import ActivityLoop
from activities.runtime.messages import ActivityInput, ActivityResult
from offramp.cluster.cluster import Cluster
from offramp.model.config import Phase
from offramp.model.node import Machine
from offramp.model.status import Status


class NotifyInput(ActivityInput):
    status: Status
    operation_id: str
    machine: Machine | None = None


@define_activity("notify-blocked", waits_long=True)
async def notify_blocked(
    cluster: Cluster, params: NotifyInput, loop: ActivityLoop
) -> ActivityResult:
    """A notification that fails is noted and not retried."""
    commands, status = cluster.commands(params.operation_id), params.status.as_json()
    hooks = cluster.config.hooks_in(Phase.BLOCKED)
    calls = [commands.run_hook(h.phase, h.name, params.machine, status=status) for h in hooks]
    replies = await asyncio.gather(*calls)
    return ActivityResult(done=True, notes=[reply.message for reply in replies])


@define_activity("publish-events")
async def publish_events(
    cluster: Cluster, params: ActivityInput, loop: ActivityLoop
) -> ActivityResult:
    """Every activity publishes the Events in its envelope. This one does nothing else."""
    return ActivityResult(done=True)
