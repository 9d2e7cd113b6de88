"""The start of a maintenance: identify the node, claim it, and tell other tools to keep off."""

import uuid
from dataclasses import replace

from temporalio import activity

from activities.node.admission import (
    AdmissionInput,
    AdmitResult,
    as_candidate,
    describe_victim,
    read_topology,
    require_same_service,
)
from activities.node.sequence import why_another_goes_first
from activities.runtime import ActivityLoop, define_activity
from activities.runtime.definition import CONTEXT
from activities.runtime.starts import require_start
from offramp.cluster.checks import first_objection
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import inherited_from, management_of
from offramp.cluster.victims import with_etcd_if_needed
from offramp.kube.groups import read_groups
from offramp.kube.nodes import set_metadata
from offramp.kube.records import NODE_CLAIMS
from offramp.model.claim import Claim
from offramp.model.controls import require_reasons
from offramp.model.errors import BadInput, Refused, RetryableError
from offramp.model.kubernetes import Node
from offramp.model.maintenance import HOOK_PHASES, MaintenanceRequest, MaintenanceState
from offramp.model.names import Target
from offramp.model.node import MachineRef, Victim
from offramp.operations.ownership import refuse_if_owned
from offramp.providers.provider import Action
from offramp.rules.cluster_api import machine_of
from offramp.rules.disruption.places import has_limit
from offramp.rules.node.admission import (
    why_not_as_planned,
    why_provider_cannot,
)
from offramp.rules.node.claims import (
    LEAVE_ALONE_ANNOTATIONS,
    LEAVE_ALONE_LABELS,
    SKIP_REMEDIATION,
    taken_by,
    why_not_maintained,
)
from offramp.rules.node.providers import identify_for_maintenance
from offramp.rules.node.repeating import begun_again, is_new_work, taken_up
from offramp.rules.node.turn import why_outage_is_refused
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of, why_service_cannot


class AdmitInput(AdmissionInput):
    request: MaintenanceRequest


@define_activity("admit-maintenance")
async def admit(cluster: Cluster, params: AdmitInput, loop: ActivityLoop) -> AdmitResult:
    try:
        return await _admit(cluster, params, loop)
    except BadInput as error:
        raise Refused(error.cause, error.remedy) from None


async def _admit(cluster: Cluster, params: AdmitInput, loop: ActivityLoop) -> AdmitResult:
    request, run, kube = params.request, params.envelope.run, cluster.kube
    hooks = await require_same_service(cluster, request.expected, HOOK_PHASES)
    require_reasons(request.waived)
    is_verified = await require_start(cluster, request, run)
    awaits_recovery = params.awaits_recovery(cluster.config)
    if blocker := await why_another_goes_first(cluster, request, awaits_recovery, loop):
        return AdmitResult(blockers=[blocker])
    if (target := Target.parse(request.target)).kind != "node":
        raise BadInput(f"{target} is not a Node", "Only a Node can be maintained.")
    stored, groups = await NODE_CLAIMS.read(kube, target.name), await read_groups(kube)
    topology = await read_topology(cluster, target, loop)
    claim, node = stored.value if stored else None, topology.node(target.name)
    if claim is None:
        topology = await with_etcd_if_needed(cluster, [target], topology)
    victim = (
        claim.victim
        if claim
        else identify_for_maintenance(
            cluster.config, target.name, topology, request.provider, groups.values()
        )
    )
    refusal = why_not_maintained(victim, node, claim, request.work)
    is_shared = CONTEXT.get().is_shared
    if refusal := refusal or why_service_cannot(request.work, cluster.config, is_shared):
        raise refusal
    if claim is None and kind_of(request.work).only_returns:
        return AdmitResult(skipped="it is in service already")
    if claim is None:
        assert node is not None
        await _check_safety(cluster, request, victim, topology)
        claim, note = await _new_claim(cluster, request, victim, node), "admitted"
    elif claim.run != run:
        if claim.run != request.expected.abandoned_run:
            await refuse_if_owned(
                cluster, activity.client(), request.workflow_id, claim.run, claim.by
            )
        if not is_new_work(claim, request.work, kube.now()):
            claim, note = taken_up(claim, request, node), "took up the earlier work on"
        else:
            claim, note = await _for_new_work(cluster, request, claim, node), "admitted"
    else:
        note = "admitted"
    await _check_commands(cluster, request, claim)
    await loop.confirm()
    claim = taken_by(claim, run, request.by, cluster.config, kube.now())
    claim.request_uid = request.request_uid
    claim.awaits_permission &= not kind_of(request.work).only_returns
    if not await NODE_CLAIMS.write(kube, target.name, claim, stored):
        loop.again_in(0)
        return AdmitResult()
    if has_limit(claim) and not claim.is_waiting:
        await cluster.places.take(claim)
    if node and node.uid == victim.node_uid:
        await _mark(cluster, claim, node)
    notes, inherited = (
        [f"{note} {describe_victim(victim)}"],
        inherited_from(groups.get(victim.group or "")),
    )
    return AdmitResult(
        done=True,
        notes=notes,
        claim=claim,
        inherited=inherited,
        hooks=hooks,
        is_verified=is_verified,
    )


async def _check_safety(
    cluster: Cluster, request: MaintenanceRequest, victim: Victim, topology: Topology
) -> None:
    """Whatever may mend itself is waited for later, when the node asks for its turn."""
    candidate = replace(as_candidate(cluster, victim, topology), work=request.work)
    if objection := await first_objection(cluster, candidate):
        if (
            request.group
            and why_outage_is_refused(victim, topology, False)
            and not objection.may_pass
        ):
            command = f"offramp reboot {victim.name} --accept-outage"
            remedy = (
                f"A group accepts no outage. If the cluster may be down for that time: {command}"
            )
            raise Refused(objection.refusal.cause, remedy)
        waits = objection.may_pass and request.is_unattended
        raise topology.etcd_error if waits and topology.etcd_error else objection.refusal
    if refusal := why_not_as_planned(victim, request.expected):
        raise refusal


async def _check_commands(cluster: Cluster, request: MaintenanceRequest, claim: Claim) -> None:
    work, victim, checks = request.work, claim.victim, []
    if problem := why_provider_cannot(
        cluster.config, victim.provider, kind_of(work).provider_actions
    ):
        raise problem
    if victim.provider and kind_of(work).provider_actions:
        provider = cluster.provider(victim.provider, claim.operation_id)
        checks.append(await provider.check(victim.machine, kind_of(work).provider_actions))
    if work.has_command and not work.on_host:
        cluster.config.action(work.action)
        checks.append(
            await cluster.runner(work, work.action, None, claim.operation_id).check(
                victim.machine, ()
            )
        )
    if refusal := next((check.refusal for check in checks if check.refusal), None):
        raise RetryableError(refusal.cause, refusal.remedy) if request.is_unattended else refusal


async def _for_new_work(
    cluster: Cluster, request: MaintenanceRequest, claim: Claim, node: Node | None
) -> Claim:
    state, victim = claim.maintenance, claim.victim
    assert state is not None
    for name, work in state.host_work.items() if claim.run else ():  # Its run was terminated.
        runner = cluster.runner(state.work, name, victim.provider, claim.operation_id)
        action = Action(name, victim.machine, attempt=work.attempt)
        if not work.done and (reply := await runner.poll(action)) and reply.outcome == "running":
            cause = f"{name} is still running on {victim.name}, from an earlier run"
            raise RetryableError(cause, "This run begins when that has ended.")
    if node is None or node.uid != victim.node_uid:
        cause = f"the Node {victim.name} is not the one that earlier work left out"
        raise Refused(cause, f"End that first: offramp return {victim.name}")
    if state.uncordoned_at:
        victim = begun_again(claim, request).victim
        return await _new_claim(cluster, request, victim, node)
    return begun_again(claim, request)


async def _new_claim(
    cluster: Cluster, request: MaintenanceRequest, victim: Victim, node: Node
) -> Claim:
    """Notes which marks are missing, since only those are Offramp's to take away again."""
    state = MaintenanceState(
        work=request.work,
        batch=request.batch,
        labels=[key for key in LEAVE_ALONE_LABELS if key not in node.labels],
        annotations=[key for key in LEAVE_ALONE_ANNOTATIONS if key not in node.annotations],
    )
    if management := cluster.management:
        machine = machine_of(node, await management.machines(management.fresh))
        if machine and machine.deletion_timestamp:
            raise Refused(f"Cluster API is deleting {machine}, the machine of {node.name}")
        if machine and SKIP_REMEDIATION not in machine.annotations:
            state.machine = MachineRef(name=machine.name, uid=machine.uid)
    return Claim(
        purpose="maintenance",
        operation_id=str(uuid.uuid4()),
        victim=victim,
        maintenance=state,
        is_repair=request.is_repair,
    )


async def _mark(cluster: Cluster, claim: Claim, node: Node) -> None:
    state = claim.maintenance
    assert state is not None
    labels = {key: LEAVE_ALONE_LABELS[key] for key in state.labels}
    annotations = {key: LEAVE_ALONE_ANNOTATIONS[key] for key in state.annotations}
    await set_metadata(cluster.kube, node, labels=labels, annotations=annotations)
    if state.machine and (machine := await management_of(cluster).machine(state.machine)):
        await management_of(cluster).annotate(machine, {SKIP_REMEDIATION: "offramp"})
