"""Making an activity that sends rare heartbeats send one now, so that it sees its cancellation."""

from contextlib import suppress

from temporalio import activity

from activities.runtime.definition import define_activity
from activities.runtime.heartbeats import Heartbeats
from activities.runtime.loop import ActivityLoop
from activities.runtime.messages import ActivityInput, ActivityResult
from offramp.cluster.cluster import Cluster
from offramp.kube.records import HEARTBEAT_REQUESTS
from offramp.model.claim import HeartbeatRequest
from offramp.model.errors import OfframpError


@define_activity("prompt-heartbeat")
async def prompt_heartbeat(
    cluster: Cluster, params: ActivityInput, loop: ActivityLoop
) -> ActivityResult:
    """Other replicas are reached through a Lease, which their watches see come and go."""
    run, kube = activity.info().workflow_run_id or "", cluster.kube
    Heartbeats.prompt(run)
    with suppress(OfframpError):  # Then another replica sees it with its next heartbeat.
        created = await HEARTBEAT_REQUESTS.write(kube, run, HeartbeatRequest(run=run), None)
        if stored := created or await HEARTBEAT_REQUESTS.read(kube, run):
            await HEARTBEAT_REQUESTS.delete(kube, run, stored)
    return ActivityResult(done=True)
