"""Deleting a removal's claim and releasing its locks, when it finishes or is undone."""

from activities.node.claim import read_victim_machine, taken_over
from activities.runtime import (
    ActivityInput,
    ActivityLoop,
    ActivityResult,
    VictimInput,
    define_activity,
)
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.kube import nodes
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.model.cluster_api import ABORTED, ClusterApiObject
from offramp.model.rollout import GroupRecord


class UndoInput(ActivityInput):
    target: str
    why: str
    owner_uid: str | None = None
    admitted: bool = False


class UndoResult(ActivityResult):
    too_late: bool = False
    not_ours: bool = False
    had_drained: bool = False


@define_activity("close-removal")
async def close_removal(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    stored = await NODE_CLAIMS.read(cluster.kube, params.victim.target)
    if stored is None or stored.value.run != params.envelope.run:
        return ActivityResult(done=True)
    await _release_locks(cluster, params.operation_id, params.victim.control_plane)
    return ActivityResult(done=await NODE_CLAIMS.delete(cluster.kube, params.victim.target, stored))


@define_activity("undo")
async def undo(cluster: Cluster, params: UndoInput, loop: ActivityLoop) -> UndoResult:
    """Reverts only the changes that the claim attributes to this removal."""
    stored = await NODE_CLAIMS.read(cluster.kube, params.target)
    if params.admitted and stored and stored.value.run != params.envelope.run:
        raise taken_over(stored.value)
    if stored is None or stored.value.run != params.envelope.run:
        notes = []
        if params.owner_uid and cluster.management:
            for owner in await cluster.management.machines(cluster.management.fresh):
                if owner.uid == params.owner_uid:
                    notes.append(await _mark_aborted(cluster, owner, params.target))
        return UndoResult(done=True, notes=notes, not_ours=stored is not None)
    claim, victim = stored.value, stored.value.victim
    if claim.committed:
        return UndoResult(done=True, too_late=True)
    # This compare-and-swap and a stale attempt's write of `committed` cannot both succeed.
    stored = await NODE_CLAIMS.write(cluster.kube, params.target, claim.but(aborting=True), stored)
    if stored is None:
        loop.again_in(0)
        return UndoResult()
    if group := victim.group:
        stopped = f"the removal of {victim.target} ended early: {params.why}"
        await GROUP_RECORDS.update(
            cluster.kube,
            group,
            lambda old: (old or GroupRecord(name=group)).after_abort_of(victim.target, stopped),
        )
    notes = []
    if machine := await read_victim_machine(cluster, victim):
        found = await nodes.read_node(cluster.kube, victim.name)
        if machine.deletion_timestamp or (found and found.deletion_timestamp):
            notes.append(await _mark_aborted(cluster, machine, victim.target))
    node = await nodes.read_node(cluster.kube, victim.name)
    if node and node.uid == victim.node_uid:
        await nodes.set_out_of_service(
            cluster.kube, node.name, node.uid, False, claim.cordoned, claim.left_load_balancers
        )
        if claim.cordoned:
            notes.append(f"uncordoned {node.name}")
        if node.deletion_timestamp:
            notes.append(f"Node {node.name} stays marked for deletion, which cannot be withdrawn")
    await _release_locks(cluster, claim.operation_id, victim.control_plane)
    done = await NODE_CLAIMS.delete(cluster.kube, params.target, stored)
    return UndoResult(done=done, notes=notes, had_drained=claim.cordoned_at is not None)


async def _mark_aborted(cluster: Cluster, machine: ClusterApiObject, target: str) -> str:
    """Stops the controller from restarting the removal. Our hooks still block the deletion."""
    await management_of(cluster).annotate(machine, {ABORTED: "true"})
    return f"{machine} stays held. To take it up: offramp remove {target}"


async def _release_locks(cluster: Cluster, operation_id: str, control_plane: bool) -> None:
    """Releases earlier runs' locks too: they removed the member, or never asked etcd to."""
    for lock in (cluster.membership_lock, cluster.control_plane_lock) if control_plane else ():
        if (held := await lock.read()) and held.value.operation_id == operation_id:
            await lock.release(held.value.run)
