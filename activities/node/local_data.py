"""Holding a removal whose machine has local persistent volumes, until a person gives them up."""

from activities.runtime import ActivityLoop, ActivityResult, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import ALL_NODES
from offramp.kube.volumes import ALL_VOLUMES
from offramp.model.config import LocalData
from offramp.model.kubernetes import Volume
from offramp.model.node import Victim
from offramp.model.status import Blocker
from offramp.rules.drain.volumes import LOCAL_DATA, bound_to_one_node, local_data_blocker


async def local_volumes(cluster: Cluster, victim: Victim, loop: ActivityLoop) -> list[Volume]:
    """Returns none if the machine stays on, since its data then stays too."""
    if not (victim.is_destroyed and victim.node_uid) or not (
        volumes := await ALL_VOLUMES.fetch(cluster.kube)
    ):
        return []
    return bound_to_one_node(volumes, await loop.watch(ALL_NODES, lambda _: False)).get(
        victim.name, []
    )


async def local_data_blockers(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> list[Blocker]:
    if cluster.config.drain.local_data is not LocalData.HOLD or LOCAL_DATA in params.released:
        return []
    volumes = await local_volumes(cluster, params.victim, loop)
    return [local_data_blocker(params.victim.target, volumes)] if volumes else []


@define_activity("hold-local-data", waits_long=True)
async def hold_local_data(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    """This comes before the drain, so the data's pod keeps running while a person decides."""
    blockers = await local_data_blockers(cluster, params, loop)
    loop.back_off(least=1, most=30)
    return ActivityResult(done=not blockers, blockers=blockers)
