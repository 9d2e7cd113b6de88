"""The start of a removal: identify the victim, check that it may go, and claim it."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pydantic import Field
from temporalio import activity

from activities.node.claim import read_victim_machine
from activities.node.local_data import data_to_lose
from activities.node.sequence import why_another_goes_first
from activities.runtime import (
    ActivityInput,
    ActivityLoop,
    define_activity,
)
from activities.runtime.definition import CONTEXT
from activities.runtime.messages import StartResult
from activities.runtime.runs import worker_boots
from activities.runtime.starts import require_start
from offramp.cluster.checks import Candidate, first_objection
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import inherited_from, management_of
from offramp.cluster.victims import identify_victim, with_etcd_if_needed
from offramp.kube.nodes import ALL_NODES, read_node
from offramp.kube.records import NODE_CLAIMS
from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.cluster_api import ABORTED, PRE_TERMINATE_HOOK
from offramp.model.config import Config, Phase
from offramp.model.controls import require_reasons
from offramp.model.errors import BadInput, Refused, RetryableError
from offramp.model.grant import releasing
from offramp.model.group import NodeGroup
from offramp.model.limits import InheritedLimits
from offramp.model.names import Target
from offramp.model.node import Expected, NodeRequest, RemovalRequest, Victim
from offramp.operations.ownership import refuse_if_owned
from offramp.rules.cluster_api import inherit
from offramp.rules.drain.local_data import will_be_lost
from offramp.rules.drain.workloads import WORKLOADS
from offramp.rules.node.admission import (
    why_not_as_planned,
    why_not_this_worker,
    why_refused_outright,
)
from offramp.rules.node.availability import IN_MAINTENANCE
from offramp.rules.node.claims import as_removal, may_take_over, taken_by
from offramp.rules.node.control_plane import unknowns
from offramp.rules.node.last_checks import quorum_blocker
from offramp.rules.node.protections import configured_protections, protections_of
from offramp.rules.policy.differences import why_it_would_not_wait
from offramp.rules.topology import Topology


class AdmissionInput(ActivityInput):
    skips_recovery: bool = False
    """A person has said not to wait for the workloads of the node before."""

    def overrides(self) -> set[str]:
        return {releasing(WORKLOADS)} if self.skips_recovery else set()

    def awaits_recovery(self, config: Config) -> bool:
        return configured_protections(config).awaits_recovery and not self.skips_recovery


class AdmitInput(AdmissionInput):
    request: RemovalRequest


class AdmitResult(StartResult):
    claim: Claim | None = None
    inherited: InheritedLimits = Field(default_factory=InheritedLimits)
    hooks: dict[Phase, list[str]] = Field(default_factory=dict)
    holds_local_data: bool = False


@define_activity("admit")
async def admit(cluster: Cluster, params: AdmitInput, loop: ActivityLoop) -> AdmitResult:
    request, expected = params.request, params.request.expected
    hooks = await require_same_service(cluster, expected, (Phase.PRE_DRAIN, Phase.PRE_TERMINATE))
    is_verified = await require_start(cluster, request, params.envelope.run)
    awaits_recovery = params.awaits_recovery(cluster.config)
    if blocker := await why_another_goes_first(cluster, request, awaits_recovery, loop):
        return AdmitResult(blockers=[blocker])
    try:
        require_reasons(request.waived)
        target = Target.parse(request.target)
        topology = await read_topology(cluster, target, loop)
        topology = await with_etcd_if_needed(cluster, [target], topology)
        identified = await identify_victim(
            cluster, target, topology, request.provider, owner_uid=request.owner_uid
        )
    except BadInput as error:
        raise Refused(error.cause, error.remedy) from None

    claim, is_new = identified.claim, identified.claim is None
    notes: list[str] = []
    if identified.maintenance and not may_take_over(request, identified.maintenance):
        name = identified.victim.name
        loop.back_off(most=5)
        message, remedy = f"{name} is {IN_MAINTENANCE}", f"To remove it now: offramp remove {name}"
        blocker = Blocker(kind="availability", name=name, message=message, remedy=remedy)
        return AdmitResult(blockers=[blocker])
    if claim is None:
        victim = identified.victim.but(group=request.group or identified.victim.group)
        if request.machine and not victim.node_uid:
            victim = victim.but(machine=request.machine)
        if refusal := why_refused_outright(victim, request, topology):
            raise refusal
        candidate = replace(
            as_candidate(cluster, victim, topology), await_shutdown=request.await_shutdown
        )
        if objection := await first_objection(cluster, candidate):
            if not (objection.may_pass and request.is_unattended):
                raise objection.refusal
            loop.again_in(1)
            return AdmitResult(blockers=[quorum_blocker(victim, objection.refusal)])
        claim = _new_claim(request, victim, topology, identified.group)
        notes = [f"admitted {describe_victim(victim)}", *unknowns(victim, topology).values()]
        notes += (
            ["took it over from the operation that had it out"] if identified.maintenance else []
        )
    elif refusal := why_not_as_planned(claim.victim, expected):
        raise refusal
    elif claim.run not in ("", params.envelope.run):
        if claim.run != expected.abandoned_run:
            await refuse_if_owned(
                cluster, activity.client(), request.workflow_id, claim.run, claim.by
            )
        notes = [f"took up an earlier removal of {describe_victim(claim.victim)}"]

    # The rollback of a failed join has a claim but no run. Its member must be removed in any case.
    if (provider := claim.victim.provider) and not claim.committed and (claim.run or is_new):
        checked = await cluster.check_provider(
            provider, claim.victim.machine, ["destroy"], claim.operation_id
        )
        if checked.refusal and request.is_unattended:
            raise RetryableError(checked.refusal.cause, checked.refusal.remedy)
        if checked.refusal:
            raise checked.refusal
        notes += filter(None, [checked.warning])

    await loop.confirm()
    inherited = inherited_from(identified.group)
    if machine := await read_victim_machine(cluster, claim.victim):
        management, owner = management_of(cluster), claim.victim.owner
        hook = {PRE_TERMINATE_HOOK: "offramp"} if owner and owner.member_is_ours else {}
        await management.annotate(machine, {ABORTED: None, **hook})
        inherited = inherit(inherited, await management.owner_chain(machine, management.fresh))
    claim = await _take_claim(cluster, params, claim)
    if claim.run != params.envelope.run:
        loop.again_in(0)
        return AdmitResult()
    data = await data_to_lose(cluster, claim, loop)
    holds = bool(data) and protections_of(claim, cluster.config).holds_local_data
    is_unseen = data and not holds and request.is_unattended  # No person has seen a plan.
    return AdmitResult(
        done=True,
        notes=notes,
        claim=claim,
        inherited=inherited,
        hooks=hooks,
        warnings=[will_be_lost(claim.victim.name, data)] if is_unseen else [],
        holds_local_data=holds,
        is_verified=is_verified,
    )


async def require_same_service(
    cluster: Cluster, expected: Expected, phases: Sequence[Phase]
) -> dict[Phase, list[str]]:
    """Refuses unless this service is as the plan showed. Returns the names of its hooks."""
    await cluster.identify()
    hooks = {phase: [hook.name for hook in cluster.config.hooks_in(phase)] for phase in phases}
    refusal = why_not_this_worker(expected, cluster.name, cluster.uid, hooks.values())
    if refusal := refusal or why_it_would_not_wait(expected, cluster.config):
        raise refusal
    return hooks


def as_candidate(cluster: Cluster, victim: Victim, topology: Topology) -> Candidate:
    address, boots = CONTEXT.get().temporal_address, partial(worker_boots, cluster.name)
    return Candidate(victim, topology, address, worker_boots=boots, may_try_writes=True)


def _new_claim(
    request: NodeRequest, victim: Victim, topology: Topology, group: NodeGroup | None
) -> Claim:
    claim = Claim(operation_id=str(uuid.uuid4()), victim=victim, is_repair=request.is_repair)
    if topology.etcd and victim.member_id and not request.owner_uid:
        claim.voters_after = len(topology.etcd.without(victim.member_id).voters)
        if request.group and group and group.spec:
            # A group that shrinks may lose a dead member meanwhile, and need not replace it.
            claim.voters_after = min(claim.voters_after, group.spec.replicas)
    return claim


async def _take_claim(cluster: Cluster, params: AdmitInput, seen: Claim) -> Claim:
    request, run = params.request, params.envelope.run

    def take(current: Claim | None) -> Claim:
        if current and current.is_maintenance:
            if not may_take_over(request, current):
                return current
            current = as_removal(current, seen)
        if current and current.run not in (seen.run, run):
            return current  # Another run has taken the claim since we read it.
        mine = taken_by(current or seen, run, request.by, cluster.config, cluster.kube.now())
        mine.max_unavailable = request.max_unavailable
        mine.is_attended = bool(request.await_shutdown)
        if mine.protections and request.await_shutdown is False:
            mine.protections = mine.protections.but(stops_api_server=False)
        return mine.but(voters_after=request.expected.voters_after or mine.voters_after)

    return await NODE_CLAIMS.update(cluster.kube, seen.victim.target, take)


async def read_topology(cluster: Cluster, target: Target, loop: ActivityLoop) -> Topology:
    """For a worker node, only its own Node is read fresh. That saves a list for each removal."""
    node = await read_node(cluster.kube, target.name) if target.kind == "node" else None
    if node is None or node.labelled_control_plane:
        return await cluster.topology()
    others = [other for other in await loop.watch(ALL_NODES) if other.name != node.name]
    return await cluster.topology([node, *others])


def describe_victim(victim: Victim) -> str:
    return f"{victim.name} (etcd member {victim.member_id})" if victim.member_id else victim.name
