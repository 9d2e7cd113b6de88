"""Keeping a drained node out of service until a person returns it."""

from activities.maintenance.last_checks import (
    await_new_heartbeats,
    check_before_stopping,
    with_baseline,
)
from activities.node.claim import require_maintenance, update_claim, watch_claim
from activities.node.cordon import cordon
from activities.node.etcd import MemberInput
from activities.node.recovery import pending_warnings
from activities.runtime import ActivityLoop, ActivityResult, After, blocked, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import read_node
from offramp.model.blocker import OUT_OF_SERVICE
from offramp.model.duration import format_duration


@define_activity("stay-out-of-service", waits_long=True, after=After.DRAIN)
async def stay_out_of_service(
    cluster: Cluster, params: MemberInput, loop: ActivityLoop
) -> ActivityResult:
    """This never ends by itself. Once it says so, a person may do anything to the host."""
    name, now = params.victim.name, cluster.kube.now()
    await watch_claim(params.victim.target, loop)
    await loop.watch_node(name)
    claim, state = await require_maintenance(cluster, params)
    if not claim.committed:
        await await_new_heartbeats(cluster, params)
        if isinstance(
            checked := await check_before_stopping(cluster, params, claim, loop), ActivityResult
        ):
            return checked
        state = await with_baseline(cluster, state, checked)
        claim = await update_claim(cluster, params, committed=True, maintenance=state)
    if (node := await read_node(cluster.kube, name)) and node.uid == claim.victim.node_uid:
        await cordon(cluster, params, claim, node, loop)
    remedy, limit = f"When it is ready: offramp return {name}", state.work.duration
    if limit and state.out_since and now >= state.out_since + limit:
        message = (
            f"{name} has been out of service for more than the expected {format_duration(limit)}"
        )
        return blocked("overdue", OUT_OF_SERVICE, message, remedy)
    if limit and state.out_since:
        loop.again_in((state.out_since + limit - now).total_seconds())
    expected = f", for an expected {format_duration(limit)}" if limit else ""
    message = f"{name} is drained and out of service{expected}"
    result = blocked(OUT_OF_SERVICE, OUT_OF_SERVICE, message, remedy)
    return result.but(warnings=await pending_warnings(cluster, claim))
