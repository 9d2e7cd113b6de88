"""Cordoning a node that is rebooted as a repair, without the drain that it could not finish."""

from activities.node.claim import read_victim_node, require_maintenance, update_claim
from activities.node.cordon import cordon
from activities.node.permission import require_permission
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.pods import ALL_BUDGETS, pods_on
from offramp.model.wording import join_some
from offramp.rules.drain.workloads import budget_demands


@define_activity("cordon-dead-node", after=After.PERMISSION)
async def cordon_if_dead(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    claim, state = await require_maintenance(cluster, params)
    node = await read_victim_node(cluster, params.victim)
    if node is None or node.ready or not claim.is_repair:
        return ActivityResult(skipped="its kubelet runs, so it is drained")
    # Kubernetes marks the pods of a silent node not Ready, but not those of a node that itself
    # reports that it is not Ready. Those may still serve, and their budgets count on them.
    pods, budgets = await cluster.fresh(pods_on(node.name)), await cluster.fresh(ALL_BUDGETS)
    demand = budget_demands(pods, budgets, cluster.kube.now()).get(node.name, {})
    if short := [each.key for each in budgets if demand.get(each.key, 0) > each.allowed]:
        why = f"these budgets cannot spare its Ready pods: {join_some(short)}"
        return ActivityResult(skipped=f"it is drained, because {why}")
    await require_permission(cluster, params, claim, loop)
    await cordon(cluster, params, claim, node, loop)
    await update_claim(cluster, params, drained=True, maintenance=state.but(skips_drain=True))
    return ActivityResult(done=True)
