"""The end of a maintenance: telling its batch how the node fared, and deleting its claim."""

from functools import partial

from activities.node.recovery import pending_warnings
from activities.node.turn import release_locks
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.kube.nodes import restore_node
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS, Stored
from offramp.model.batch import BatchRecord, Missed
from offramp.model.claim import Claim
from offramp.rules.batch.children import note_failure
from offramp.rules.node.claims import SKIP_REMEDIATION
from offramp.work.kinds import kind_of


class CloseInput(VictimInput):
    failed: bool = False
    not_done: str = ""
    """Why the node's work was not done, if it was due."""


@define_activity("close-maintenance", after=After.CLAIM)
async def close_maintenance(
    cluster: Cluster, params: CloseInput, loop: ActivityLoop
) -> ActivityResult:
    stored = await NODE_CLAIMS.read(cluster.kube, params.victim.target)
    if stored is None or stored.value.run != params.envelope.run:
        return ActivityResult(done=True)
    await restore_node(cluster.kube, stored.value)  # A node that was skipped has its marks.
    await unmark_machine(cluster, stored.value)
    warnings = await pending_warnings(cluster, stored.value)
    done = await end_maintenance(cluster, stored, params.not_done, params.failed)
    return ActivityResult(done=done, warnings=warnings)


async def end_maintenance(
    cluster: Cluster, stored: Stored[Claim], not_done: str, failed: bool = False
) -> bool:
    """The batch's record is written first, so that a repeated batch never does the node again."""
    kube, claim, victim, missed = cluster.kube, stored.value, stored.value.victim, None
    state = claim.maintenance
    assert state is not None
    if not_done or failed:
        missed = Missed(
            name=victim.name, why=not_done, failed=failed, control_plane=victim.control_plane
        )

    def finish(uid: str, record: BatchRecord) -> None:
        # The claim may be older than the batch that has this name now.
        is_own = uid in record.running or not (record.run or missed)
        if is_own and kind_of(record.spec.work_for(victim.name)).is_same(state.work):
            if entry := record.running.get(uid):
                entry.rebooted = state.rebooted
            record.finish(uid, was_done=bool(state.host_work) and not missed, missed=missed)

    if ref := state.batch:
        await BATCH_RECORDS.edit(kube, ref.name, partial(finish, ref.node_uid))
    await release_locks(cluster, claim.operation_id, victim.control_plane)
    return await NODE_CLAIMS.delete(kube, victim.target, stored)


async def tell_batch_of_failure(cluster: Cluster, claim: Claim, why: str) -> None:
    """The batch must not start other nodes while this one is being put back."""
    if ref := claim.batch:
        await BATCH_RECORDS.edit(
            cluster.kube, ref.name, lambda record: note_failure(record, ref.node_uid, why)
        )


async def give_up_lost_claim(cluster: Cluster, stored: Stored[Claim]) -> None:
    """For a node that was still waiting in service when Temporal lost its run."""
    claim = stored.value
    await restore_node(cluster.kube, claim)
    await unmark_machine(cluster, claim)
    await release_locks(cluster, claim.operation_id, claim.victim.control_plane)
    await NODE_CLAIMS.delete(cluster.kube, claim.victim.target, stored)


async def unmark_machine(cluster: Cluster, claim: Claim) -> None:
    ref = claim.maintenance.machine if claim.maintenance else None
    if ref and (machine := await management_of(cluster).machine(ref)):
        await management_of(cluster).annotate(machine, {SKIP_REMEDIATION: None})
