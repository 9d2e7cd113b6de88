"""A batch's record in the cluster, from which a repeated command goes on."""

from temporalio import activity

from activities.node.admission import require_same_service
from activities.runtime import ActivityInput, ActivityLoop, ActivityResult, define_activity
from activities.runtime.definition import CONTEXT
from activities.runtime.messages import StartResult
from activities.runtime.runs import latest_run
from activities.runtime.starts import require_start
from offramp.cluster.cluster import Cluster
from offramp.cluster.control_plane_plan import why_outdated
from offramp.cluster.snapshots import why_snapshot_cannot_be_kept
from offramp.distributions.kubeadm.objects import store_configuration
from offramp.kube.nodes import ALL_NODES, set_taint
from offramp.kube.records import BATCH_RECORDS
from offramp.kube.rights import KUBEADM_RIGHTS, missing_verbs
from offramp.local.concurrency import gather_some
from offramp.model.batch import MAX_NODES, BatchRecord, BatchRequest
from offramp.model.controls import require_reasons
from offramp.model.errors import BadInput, Refused, Superseded
from offramp.model.kinds import MAINTENANCE
from offramp.model.maintenance import HOOK_PHASES
from offramp.model.names import BATCH_TAINT
from offramp.operations.ownership import refuse_if_owned
from offramp.rules.batch.children import own_run
from offramp.rules.batch.repeating import filled, is_worth_keeping
from offramp.work.kinds import kind_of, why_service_cannot


class OpenInput(ActivityInput):
    request: BatchRequest


class CloseInput(ActivityInput):
    name: str


@define_activity("open-batch")
async def open_batch(cluster: Cluster, params: OpenInput, loop: ActivityLoop) -> StartResult:
    request, spec, run = params.request, params.request.spec, params.envelope.run
    await require_same_service(cluster, spec.expected, HOOK_PHASES)
    if refusal := why_service_cannot(spec.work, cluster.config, CONTEXT.get().is_shared):
        raise refusal
    if not kind_of(spec.work).touches_host or len(request.nodes) > MAX_NODES:
        raise Refused(f"a batch reboots or maintains up to {MAX_NODES} nodes")
    try:
        require_reasons(request.waived)
    except BadInput as error:
        raise Refused(error.cause, error.remedy) from None
    is_verified = await require_start(cluster, request, run)
    stored = await BATCH_RECORDS.read(cluster.kube, request.name)
    if stored and stored.value.run == run:
        return StartResult(done=True, is_verified=is_verified)
    if spec.work.configuration:
        for right in KUBEADM_RIGHTS:
            if await missing_verbs(cluster.kube, right):
                cause = f"the service may not store the ConfigMap {right.name}"
                raise Refused(cause, "The Role in deploy/kubeadm grants that.")
    place = spec.work.snapshot_place
    if place and (refusal := await why_snapshot_cannot_be_kept(cluster, place)):
        raise refusal
    record = BatchRecord(name=request.name, run=run, spec=spec, started_at=cluster.kube.now())
    earlier, still_running = stored.value if stored else None, []
    if earlier:
        if earlier.run != spec.expected.abandoned_run:
            client, by = activity.client(), earlier.spec.by
            await refuse_if_owned(cluster, client, request.workflow_id, earlier.run, by)
        for uid, entry in earlier.running.items():
            child = own_run(
                entry, await latest_run(MAINTENANCE.workflow_id(cluster.name, entry.name))
            )
            still_running += [uid] if child and child.open else []
    record = filled(record, request.nodes, earlier, request.done_before, still_running)
    await loop.confirm()
    loop.again_in(0)
    written = await BATCH_RECORDS.write(cluster.kube, request.name, record, stored)
    return StartResult(done=written is not None, is_verified=is_verified)


@define_activity("close-batch")
async def close_batch(cluster: Cluster, params: CloseInput, loop: ActivityLoop) -> ActivityResult:
    """A batch that is partly done keeps its record, so that a repeated command can go on."""
    kube = cluster.kube
    stored = await BATCH_RECORDS.read(kube, params.name)
    if stored is None or stored.value.run != params.envelope.run:
        return ActivityResult(done=True)
    record = stored.value
    ours = record.uids
    tainted = [n for n in await ALL_NODES.fetch(kube) if n.uid in ours and BATCH_TAINT in n.taints]
    await gather_some(set_taint(kube, node, BATCH_TAINT, False) for node in tainted)
    is_whole = not (record.pending or record.running or record.missed or record.stopped)
    if is_whole and (configuration := record.spec.work.configuration):
        if why := await why_outdated(cluster, configuration):
            await BATCH_RECORDS.delete(kube, params.name, stored)
            raise Superseded(f"{why}, so the hosts' new one was not stored", "Plan it anew.")
        await store_configuration(kube, configuration)
    loop.again_in(0)
    if is_worth_keeping(record):
        ended = record.but(run="", ended_at=kube.now())
        written = await BATCH_RECORDS.write(kube, params.name, ended, stored)
        return ActivityResult(done=written is not None)
    return ActivityResult(done=await BATCH_RECORDS.delete(kube, params.name, stored))
