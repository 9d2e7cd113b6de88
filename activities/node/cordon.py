"""Keeping a node cordoned, and checking before an irreversible step that it is still empty."""

from collections.abc import Callable

from activities.node.claim import read_victim_node, require_claim, update_claim
from activities.node.hooks import annotation_blockers
from activities.node.local_data import data_to_remember, local_data_blockers
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import read_node, set_out_of_service
from offramp.kube.pods import pods_on
from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.config import Phase
from offramp.model.errors import RetryableError
from offramp.model.kubernetes import Node, Pod
from offramp.model.names import EXCLUDE_FROM_LOAD_BALANCERS
from offramp.rules.drain.new_pods import NEW_PODS, why_drain_no_longer_holds

_MAX_RECORDONS = 10


async def cordon(
    cluster: Cluster, params: VictimInput, claim: Claim, node: Node, loop: ActivityLoop
) -> Claim:
    """`node` must be freshly read. One that is already out of service is left as it is."""
    cordons, excludes = not node.cordoned, EXCLUDE_FROM_LOAD_BALANCERS not in node.labels
    if claim.cordoned_at and not cordons and not excludes:
        return claim
    was_uncordoned = cordons and claim.cordoned_at is not None
    if was_uncordoned and claim.recordons >= _MAX_RECORDONS:
        remedy = f"Stop whatever does that, and then: kubectl cordon {node.name}"
        raise RetryableError(f"something keeps uncordoning {node.name}", remedy)
    was_excluded = claim.left_load_balancers  # If that label is missing too, no cordon has landed.
    now = cluster.kube.now().replace(microsecond=0)
    cordoned_at = now if cordons else claim.cordoned_at or now
    cordoned, excluded = claim.cordoned or cordons, claim.left_load_balancers or excludes
    claim = await update_claim(
        cluster,
        params,
        cordoned=cordoned,
        left_load_balancers=excluded,
        cordoned_at=cordoned_at,
        local_data=await data_to_remember(cluster, claim),
    )
    if cordons or excludes:
        await loop.confirm()
        await set_out_of_service(cluster.kube, node.name, node.uid, True, cordons, excludes)
    if was_uncordoned:  # Counted only now, since an attempt may die before it has cordoned.
        claim = await update_claim(cluster, params, recordons=claim.recordons + 1)
    if was_uncordoned and not (excludes and was_excluded):
        loop.notes.append(f"{node.name} was found uncordoned, and has been cordoned again")
    elif cordons or excludes:
        loop.note_later(f"cordoned {node.name} and took it out of load balancers")
    return claim


async def changes_since_drain(
    cluster: Cluster,
    params: VictimInput,
    claim: Claim,
    loop: ActivityLoop,
    on_listing: Callable[[list[Pod]], None] = lambda _: None,
) -> list[Blocker]:
    """Days may have passed since the drain and the hooks, so their checks are repeated."""
    victim = params.victim
    if claim.member_gone:  # A kubelet whose etcd member is gone starts no pod.
        return []
    if claim.committed:
        node = await read_node(cluster.kube, victim.name)
    else:  # Until the point of no return, another Node of the same name ends the removal.
        node = await read_victim_node(cluster, victim)
    if node is None or node.uid != victim.node_uid:
        return []
    phase = Phase.PRE_ACTION if claim.is_maintenance else Phase.PRE_TERMINATE
    blockers = annotation_blockers(victim, node, phase, params.released_hooks)
    if not (claim.is_maintenance or claim.committed):
        blockers += await local_data_blockers(cluster, params, claim, loop)
    if victim.owner:  # Cluster API drains once more by itself.
        return blockers
    await cordon(cluster, params, claim, node, loop)
    is_dead = (
        claim.is_maintenance
        and claim.maintenance
        and claim.maintenance.skips_drain
        and not node.ready
    )
    if NEW_PODS not in params.released and not is_dead:
        on_listing(pods := await cluster.fresh(pods_on(victim.name)))
        if new_pods := why_drain_no_longer_holds(claim, node, pods, cluster.kube.now()):
            blockers.append(new_pods)
    return blockers


@define_activity("check-drained", waits_long=True, after=After.PERMISSION)
async def check_drained(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    """Waits until nothing new is on the node. An abort is still possible meanwhile."""
    claim = await require_claim(cluster, params)
    blockers = await changes_since_drain(cluster, params, claim, loop)
    if blockers:
        await loop.watch_node(params.victim.name)
        await loop.watch(pods_on(params.victim.name))
        loop.back_off(most=30)
    return ActivityResult(done=not blockers, blockers=blockers)
