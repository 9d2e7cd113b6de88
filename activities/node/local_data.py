"""Holding a removal whose machine has local data, until a person gives that up."""

from activities.node.claim import require_claim
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import ALL_NODES
from offramp.kube.pods import pods_on
from offramp.kube.volumes import ALL_VOLUMES
from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.rules.drain.local_data import (
    LOCAL_DATA,
    data_of_pods,
    describe_volume,
    local_data_blocker,
)
from offramp.rules.drain.volumes import bound_to_one_node
from offramp.rules.node.protections import protections_of
from offramp.work.kinds import kind_of

_MAX_RECORDED = 20


async def data_to_lose(cluster: Cluster, claim: Claim, loop: ActivityLoop) -> list[str]:
    """Returns nothing if the machine stays on, since its data then stays too."""
    victim = claim.victim
    if not (victim.is_destroyed and victim.node_uid):
        return []
    volumes = await cluster.fresh(ALL_VOLUMES)
    nodes = await loop.watch(ALL_NODES, lambda _: False) if volumes else []
    bound = map(describe_volume, bound_to_one_node(volumes, nodes).get(victim.name, ()))
    in_use = data_of_pods(await cluster.fresh(pods_on(victim.name)), volumes)
    return sorted({*bound, *in_use, *claim.local_data})


async def data_to_remember(cluster: Cluster, claim: Claim) -> list[str]:
    """Call this before the first eviction. A drained node may yet be removed."""
    is_held_out = claim.maintenance is not None and kind_of(claim.maintenance.work).stays_out
    if not (is_held_out if claim.is_maintenance else claim.victim.is_destroyed):
        return claim.local_data
    pods = await cluster.fresh(pods_on(claim.victim.name))
    volumes = await cluster.fresh(ALL_VOLUMES) if any(pod.claims for pod in pods) else []
    return sorted({*claim.local_data, *data_of_pods(pods, volumes)})[:_MAX_RECORDED]


async def local_data_blockers(
    cluster: Cluster, params: VictimInput, claim: Claim, loop: ActivityLoop
) -> list[Blocker]:
    if LOCAL_DATA in params.released or not protections_of(claim, cluster.config).holds_local_data:
        return []
    data = await data_to_lose(cluster, claim, loop)
    return [local_data_blocker(params.victim.target, data)] if data else []


@define_activity("hold-local-data", waits_long=True, after=After.CLAIM)
async def hold_local_data(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    """This comes before the drain, so the data's pod keeps running while a person decides."""
    claim = await require_claim(cluster, params)
    blockers = await local_data_blockers(cluster, params, claim, loop)
    loop.back_off(least=1, most=30)
    return ActivityResult(done=not blockers, blockers=blockers)
