"""Whether the workloads that a drain evicted have recovered."""

from activities.node.claim import require_claim
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.pods import unscheduled_pods
from offramp.kube.workloads import not_recovered
from offramp.model.claim import Claim
from offramp.rules.drain.workloads import WORKLOADS, recovery_blocker, still_pending


async def pending_warnings(cluster: Cluster, claim: Claim) -> list[str]:
    pods = await unscheduled_pods(cluster.kube) if claim.evicted_owners else []
    return still_pending(claim.victim.name, pods, claim.evicted_owners)


async def check_recovery(cluster: Cluster, params: VictimInput, claim: Claim) -> ActivityResult:
    workloads = [] if WORKLOADS in params.released else claim.workloads
    removed = "" if claim.is_maintenance else claim.victim.name
    behind = await not_recovered(cluster.kube, workloads, removed)
    blockers = [recovery_blocker(params.victim.target, behind)] if behind else []
    return ActivityResult(done=not behind, blockers=blockers)


@define_activity("await-recovery", waits_long=True, after=After.CLAIM)
async def await_recovery(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    loop.back_off(least=0.1, most=2)
    return await check_recovery(cluster, params, await require_claim(cluster, params))
