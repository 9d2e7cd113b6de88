"""Saving etcd before the first node of an upgrade or a reconfiguration."""

from activities.node.claim import require_maintenance, update_claim
from activities.runtime import (
    ActivityLoop,
    ActivityResult,
    After,
    VictimInput,
    blocked,
    define_activity,
)
from offramp.cluster.cluster import Cluster
from offramp.cluster.snapshots import choose_place, save
from offramp.etcd.snapshot import snapshot_name
from offramp.kube.records import BATCH_RECORDS
from offramp.model.errors import RetryableError
from offramp.model.maintenance import MaintenanceState
from offramp.model.provider import UPGRADE
from offramp.rules.node.hooks import release_command
from offramp.work.upgrade.versions import goes_first

SNAPSHOT = "snapshot"


@define_activity("prepare-upgrade", waits_long=True, after=After.PERMISSION)
async def prepare_upgrade(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    victim, (_, state) = params.victim, await require_maintenance(cluster, params)
    topology, version = await cluster.topology(), state.work.version
    if not state.first:  # Once it is the first it stays so, until its upgrade has succeeded.
        configured = await cluster.distribution_of(topology).configured_version()
        state = state.but(first=goes_first(victim.name, topology, version, configured))
        await update_claim(cluster, params, maintenance=state)
    is_too_late = state.snapshot or UPGRADE in state.host_work
    is_waived = SNAPSHOT in (*params.released, *state.work.ignored_checks)
    if not state.first or is_too_late or cluster.etcd.external or is_waived:
        return ActivityResult(done=True)
    return await _save(cluster, params, state, version, loop)


@define_activity("back-up-first", waits_long=True, after=After.PERMISSION)
async def back_up_first(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    """For the first node of a batch."""
    _, state = await require_maintenance(cluster, params)
    batch = await BATCH_RECORDS.read(cluster.kube, state.batch.name) if state.batch else None
    is_too_late = state.snapshot or state.host_work or (batch and batch.value.done)
    if is_too_late or SNAPSHOT in params.released or not state.work.snapshot_place:
        return ActivityResult(done=True)
    return await _save(cluster, params, state, state.work.action, loop)


async def _save(
    cluster: Cluster, params: VictimInput, state: MaintenanceState, before: str, loop: ActivityLoop
) -> ActivityResult:
    victim, name = params.victim, snapshot_name(cluster.name, before, cluster.kube.now())
    try:
        topology = await cluster.with_etcd(await cluster.topology(), victim)
        if topology.etcd and not topology.etcd.probed:
            return ActivityResult(done=True, notes=["took no snapshot, as there is no way to etcd"])
        place = state.work.snapshot_place or await choose_place(
            cluster, topology, victim.name, True
        )
        place = await save(cluster, topology, place, name, victim.name)
    except RetryableError as error:
        loop.back_off(least=2, most=30)
        remedy = f"Take one yourself, and then: {release_command(victim.target, SNAPSHOT)}"
        return blocked(SNAPSHOT, SNAPSHOT, f"the snapshot of etcd failed: {error.cause}", remedy)
    await update_claim(cluster, params, maintenance=state.but(snapshot=place))
    return ActivityResult(done=True, notes=[f"saved a snapshot of etcd as {place}"])
