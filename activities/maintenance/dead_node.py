"""Cordoning a node that is rebooted as a repair, without the drain that it could not finish."""

from activities.node.claim import read_victim_node, require_maintenance, update_claim
from activities.node.cordon import cordon
from activities.runtime import ActivityLoop, ActivityResult, VictimInput, define_activity
from offramp.cluster.cluster import Cluster


@define_activity("cordon-dead-node")
async def cordon_if_dead(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    """Kubernetes has marked the pods of such a node not Ready, so no budget counts on them."""
    claim, state = await require_maintenance(cluster, params)
    node = await read_victim_node(cluster, params.victim)
    if node is None or node.ready or not claim.is_repair:
        return ActivityResult(skipped="its kubelet runs, so it is drained")
    await cordon(cluster, params, claim, node, loop)
    await update_claim(cluster, params, drained=True, maintenance=state.but(skips_drain=True))
    return ActivityResult(done=True)
