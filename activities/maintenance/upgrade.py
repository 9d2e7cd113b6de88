"""Preparing a control-plane node's upgrade: whether it is the first, and etcd's snapshot."""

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
from offramp.cluster.snapshots import routes_by_place
from offramp.etcd.errors import EtcdError
from offramp.etcd.snapshot import ANY_NAME, snapshot_name
from offramp.model.errors import RetryableError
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
    name = snapshot_name(cluster.name, version)
    try:
        if not (await cluster.etcd.observe(topology, victim)).probed:
            return ActivityResult(done=True, notes=["took no snapshot, as there is no way to etcd"])
        routes = await routes_by_place(cluster, topology, victim.name)
        if (place := state.work.snapshot_place or next(iter(routes), "")) not in routes:
            where = place.replace(ANY_NAME, name) or "a place that outlasts the upgrade"
            raise EtcdError(f"there is no way to {where}")
        async with routes[place].open() as client:
            await client.save_snapshot(name)
    except (RetryableError, OSError) as error:
        loop.back_off(least=2, most=30)
        why = error.cause if isinstance(error, RetryableError) else error.strerror
        remedy = f"Take one yourself, and then: {release_command(victim.target, SNAPSHOT)}"
        return blocked(SNAPSHOT, SNAPSHOT, f"the snapshot of etcd failed: {why}", remedy)
    place = place.replace(ANY_NAME, name)
    await update_claim(cluster, params, maintenance=state.but(snapshot=place))
    return ActivityResult(done=True, notes=[f"saved a snapshot of etcd as {place}"])
