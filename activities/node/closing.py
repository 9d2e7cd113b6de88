"""Deleting an operation's claim and releasing its locks, when it finishes or is undone."""

from dataclasses import replace

from activities.maintenance.closing import end_maintenance, unmark_machine
from activities.node.claim import (
    read_victim_machine,
    require_claim,
    taken_over,
    update_claim,
    why_lost,
)
from activities.node.recovery import pending_warnings
from activities.node.turn import release_locks
from activities.runtime import (
    ActivityInput,
    ActivityLoop,
    ActivityResult,
    After,
    VictimInput,
    define_activity,
)
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.kube import nodes, surge
from offramp.kube.pods import pods_on
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS, Stored
from offramp.model.base import Json
from offramp.model.claim import Claim
from offramp.model.cluster_api import ABORTED, ClusterApiObject
from offramp.model.rollout import GroupRecord
from offramp.model.wording import join_some
from offramp.rules.node.claims import back_to_maintenance


class UndoInput(ActivityInput):
    target: str
    why: str
    owner_uid: str | None = None
    admitted: bool = False


class UndoResult(ActivityResult):
    too_late: bool = False
    not_ours: bool = False
    had_drained: bool = False
    left: str = ""
    """If a maintenance could not be undone, how its node was left."""


@define_activity("close-removal", after=After.CLAIM)
async def close_removal(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    stored = await NODE_CLAIMS.read(cluster.kube, params.victim.target)
    if stored is None or stored.value.run != params.envelope.run:
        return ActivityResult(done=True)
    claim, warnings = stored.value, await pending_warnings(cluster, stored.value)
    if (group := claim.victim.group) and claim.workloads:

        def await_recovery(old: GroupRecord | None) -> GroupRecord:
            record = old or GroupRecord(name=group)
            by_uid = {each.uid: each for each in (*claim.workloads, *record.recovering)}
            return record.but(recovering=list(by_uid.values()))

        await GROUP_RECORDS.update(cluster.kube, group, await_recovery)
    await release_locks(cluster, params.operation_id, params.victim.control_plane)
    done = await NODE_CLAIMS.delete(cluster.kube, params.victim.target, stored)
    return ActivityResult(done=done, warnings=warnings)


@define_activity("undo")
async def undo(cluster: Cluster, params: UndoInput, loop: ActivityLoop) -> UndoResult:
    """Reverts only the changes that the claim attributes to this operation."""
    stored = await NODE_CLAIMS.read(cluster.kube, params.target)
    if params.admitted and stored and stored.value.run != params.envelope.run:
        raise taken_over(stored.value)
    if stored is None or stored.value.run != params.envelope.run:
        if stored is None and params.admitted and (lost := await why_lost(cluster, params.target)):
            return UndoResult(done=True, left=lost)
        notes = []
        if params.owner_uid and cluster.management:
            for owner in await cluster.management.machines(cluster.management.fresh):
                if owner.uid == params.owner_uid:
                    notes.append(await _mark_aborted(cluster, owner, params.target))
        return UndoResult(done=True, notes=notes, not_ours=stored is not None)
    claim, victim = stored.value, stored.value.victim
    if claim.is_maintenance and (claim.committed or claim.is_unproved):
        return await _leave_as_it_is(cluster, stored)
    if claim.committed:
        return UndoResult(done=True, too_late=True)
    if maintenance := back_to_maintenance(claim):
        return await _leave_as_it_is(cluster, replace(stored, value=maintenance))
    # This compare-and-swap and a stale attempt's write of `committed` cannot both succeed.
    stored = await NODE_CLAIMS.write(cluster.kube, params.target, claim.but(aborting=True), stored)
    if stored is None:
        loop.again_in(0)
        return UndoResult()
    notes, warnings = [], []
    if (group := victim.group) and not claim.is_maintenance:
        stopped = f"the removal of {victim.target} ended early: {params.why}"
        record = await GROUP_RECORDS.update(
            cluster.kube,
            group,
            lambda old: (old or GroupRecord(name=group)).after_abort_of(victim.target, stopped),
        )
        if record.stopped == stopped:
            warnings = [f"group {group} has stopped too. To go on: offramp resume group/{group}"]
    if machine := await read_victim_machine(cluster, victim):
        found = await nodes.read_node(cluster.kube, victim.name)
        if machine.deletion_timestamp or (found and found.deletion_timestamp):
            notes.append(await _mark_aborted(cluster, machine, victim.target))
    node = await nodes.read_node(cluster.kube, victim.name)
    if node and node.uid == victim.node_uid:
        await nodes.restore_node(cluster.kube, claim)
        if claim.cordoned:
            notes.append(f"uncordoned {node.name}")
        if node.deletion_timestamp:
            notes.append(f"Node {node.name} stays marked for deletion, which cannot be withdrawn")
    if claim.cordoned_at and (
        pods := await surge.undo(cluster.kube, await cluster.fresh(pods_on(victim.name)))
    ):
        notes.append(f"gave {join_some(pods)} back to its ReplicaSet")
    await unmark_machine(cluster, claim)
    await release_locks(cluster, claim.operation_id, victim.control_plane)
    done = await NODE_CLAIMS.delete(cluster.kube, params.target, stored)
    return UndoResult(
        done=done, notes=notes, warnings=warnings, had_drained=claim.cordoned_at is not None
    )


@define_activity("give-back", after=After.CLAIM)
async def give_back(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> UndoResult:
    """Puts the node back as an abort would, but keeps the claim until it may begin again."""
    claim, name = await require_claim(cluster, params), params.victim.name
    if claim.committed:
        return UndoResult(done=True, too_late=True)
    permit = claim.permit.but(is_given=False) if claim.permit else None
    changes: Json = {"drained": False, "awaits_permission": True, "permit": permit}
    if not claim.is_unproved:
        await loop.confirm()
        await nodes.restore_node(cluster.kube, claim.but(maintenance=None))
        await surge.undo(cluster.kube, await cluster.fresh(pods_on(name)))
        changes |= {"cordoned": False, "left_load_balancers": False, "cordoned_at": None}
    await release_locks(cluster, claim.operation_id, claim.victim.control_plane)
    drain = claim.drain.but(timeout_start=None, paused_at=None) if claim.drain else None
    await update_claim(cluster, params, drain=drain, **changes)
    return UndoResult(done=True, notes=[f"{name} waits in service"] * bool(claim.cordoned_at))


async def _leave_as_it_is(cluster: Cluster, stored: Stored[Claim]) -> UndoResult:
    """The claim stays until the node is put back, so that it counts as unavailable."""
    claim, name = stored.value, stored.value.victim.name
    assert claim.maintenance is not None
    if claim.maintenance.uncordoned_at:
        done = await end_maintenance(cluster, stored, claim.maintenance.not_done)
        return UndoResult(done=done, left=f"{name} is back in service")
    await nodes.lift_fence(cluster.kube, claim)
    await release_locks(cluster, claim.operation_id, claim.victim.control_plane)
    state = claim.maintenance.but(left_at=cluster.kube.now())
    claim = claim.but(run="", committed=True, awaits_permission=False, maintenance=state)
    written = await NODE_CLAIMS.write(cluster.kube, name, claim, stored)
    stays = "stays cordoned" if claim.cordoned_at else "counts as unavailable"
    left = f"{name} {stays}, as it has not been proved well. To go on: offramp return {name}"
    return UndoResult(done=written is not None, left=left)


async def _mark_aborted(cluster: Cluster, machine: ClusterApiObject, target: str) -> str:
    """Stops the controller from restarting the removal. Our hooks still block the deletion."""
    await management_of(cluster).annotate(machine, {ABORTED: "true"})
    return f"{machine} stays held. To take it up: offramp remove {target}"
