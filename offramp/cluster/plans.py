"""Plans for removals and rollouts. Nothing here writes, and nothing needs Temporal."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from offramp.cluster.cluster import Cluster
from offramp.cluster.hosting import why_offramp_needs
from offramp.cluster.owners import OwnerSettings, inherited_from, read_owner_settings
from offramp.cluster.victims import IdentifiedVictim, identify_victim, with_etcd_if_needed
from offramp.etcd.errors import NotPermitted
from offramp.kube.errors import ApiError
from offramp.kube.groups import read_groups
from offramp.kube.pods import ALL_BUDGETS, ALL_PODS, orphaned, pods_on
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.kube.volumes import ALL_VOLUMES
from offramp.model.claim import Claim
from offramp.model.config import Phase
from offramp.model.errors import BadInput, Refused
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Pod, Role
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.names import Target
from offramp.model.node import MachineState, Victim
from offramp.model.plan import Finding, Plan
from offramp.model.rollout import Confirmation, GroupRecord
from offramp.model.status import Blocker
from offramp.model.wording import count, join_some
from offramp.rules.cluster_api import replacement
from offramp.rules.drain.pods import DrainContext
from offramp.rules.drain.volumes import bound_to_one_node
from offramp.rules.group.forecast import forecast
from offramp.rules.group.inventory import confirmation, provider_of, take_inventory
from offramp.rules.group.moves import leader_candidates, purpose
from offramp.rules.group.validation import ambiguous, why_group_is_invalid
from offramp.rules.node.admission import identify, why_control_plane_needs, why_not_ours
from offramp.rules.node.control_plane import why_clients_need
from offramp.rules.node.limits import applied_limits
from offramp.rules.plan import Planner, Workloads
from offramp.rules.topology import Topology

T = TypeVar("T")

_MAX_POD_LISTS = 10


@dataclass(frozen=True)
class PlanOptions:
    """The facts about how the operation will be run that affect its plan."""

    temporal_address: str
    await_shutdown: bool | None
    service_runs_here: Callable[[], Awaitable[bool]]


async def plan_removal(
    cluster: Cluster,
    targets: Sequence[Target],
    provider: str | None,
    limits: Limits,
    options: PlanOptions,
) -> Plan:
    topology = await with_etcd_if_needed(cluster, targets, await cluster.topology())
    plan = await _new_plan(cluster, topology, f"Remove {join_some(map(str, targets), 5)}", options)
    groups = await _if_allowed(read_groups(cluster.kube), "NodeGroups", plan.unknown) or {}
    identified: dict[str, IdentifiedVictim] = {}
    for target in targets:
        try:
            lookup = identify_victim(cluster, target, topology, provider, groups)
            found = await _if_allowed(lookup, "earlier removals", plan.unknown)
            if found is None:
                chosen = provider_of(cluster.config, None) if provider is None else provider or None
                found = IdentifiedVictim(identify(target, topology).but(provider=chosen))
            identified.setdefault(found.victim.target, found)
        except Refused as refusal:
            _refuse(plan, str(target), refusal)

    victims = [each.victim for each in identified.values()]
    planner = Planner(
        plan, topology, await _read_workloads(cluster, topology, victims), cluster.config
    )
    leaving = [victim.member_id for victim in victims if victim.member_id]
    remaining, uncommitted = topology, []
    for each in identified.values():
        victim, claim = each.victim, each.claim
        if not (claim and claim.committed):
            uncommitted.append(victim)
            current = replace(remaining, etcd=planner.etcd)
            await _check_admission(cluster, plan, victim, current, options.temporal_address)
        owner = OwnerSettings(inherited_from(each.group))
        if victim.owner and cluster.management:
            readers = cluster.fresh, cluster.management.fresh
            owner = await read_owner_settings(cluster, victim, InheritedLimits(), *readers)
        earlier_limits = claim.drain.limits if claim and claim.drain else None
        applied = applied_limits(limits, owner.inherited, earlier_limits)
        reason = "began earlier and goes on" if claim else "asked for"
        context = DrainContext(cluster.kube.now(), rules=owner.rules, namespaces=owner.namespaces)
        removal = planner.remove(victim, reason, applied, leaving, (), context, not owner.no_drain)
        removal.warnings += _owner_warnings(victim, owner)
        removal.resumes = claim is not None
        if claim:
            removal.warnings += _resume_warnings(claim)
        if each.group and each.group.spec:
            size = count(each.group.spec.replicas, "replica")
            message = f"group {each.group.name} stays at {size}, so it will replace this machine"
            removal.warnings.append(Finding(kind="replacement", name=victim.name, message=message))
        if victim.control_plane:
            nodes = [node for node in remaining.nodes if node.uid != victim.node_uid]
            remaining = replace(remaining, nodes=nodes)
    await _check_providers(cluster, plan, uncommitted, options)
    return planner.finish()


async def plan_rollout(
    cluster: Cluster, group: NodeGroup, options: PlanOptions
) -> tuple[Plan, Confirmation]:
    spec = group.spec
    assert spec is not None
    topology = await cluster.topology()
    if spec.role is Role.CONTROL_PLANE:
        topology = await cluster.with_etcd(topology)
    plan = await _new_plan(cluster, topology, f"Roll out group {group.name}", options)
    plan.kind = "rollout"
    confirmed = confirmation(spec, topology.nodes)
    groups = await _if_allowed(read_groups(cluster.kube), "NodeGroups", plan.unknown) or {}
    if invalid := why_group_is_invalid(group, groups.values(), topology, cluster.config):
        if invalid.name == "UnknownProvider":
            raise BadInput(invalid.message, "Name one of those, or add it.")
        plan.refusals.append(invalid)
        return plan, confirmed
    if (problem := topology.etcd_error) and not isinstance(problem, NotPermitted):
        _refuse(plan, "etcd", Refused(problem.cause, problem.remedy))

    kube, unknown = cluster.kube, plan.unknown
    stored = await _if_allowed(GROUP_RECORDS.read(kube, group.name), "its record", unknown)
    claims = await _if_allowed(NODE_CLAIMS.readable(kube), "earlier removals", unknown) or []
    record = stored.value if stored else GroupRecord(name=group.name)
    provider = provider_of(cluster.config, group)
    try:
        inventory = take_inventory(
            group,
            record.resumed(confirmed),
            replace(topology, etcd_error=None),
            [claim.victim for claim in claims],
            provider is not None and cluster.config.providers[provider].can_create,
            cluster.kube.now(),
        )
    except Refused as error:
        plan.refusals.append(ambiguous(error))
        return plan, confirmed
    state = inventory.state
    plan.summary += f": {purpose(state) if state.wants_change else 'nothing to change'}"
    if stop_reason := record.stopped or ("it is paused" if record.paused else ""):
        message = f"going ahead resumes the group, which has stopped: {stop_reason}"
        plan.warnings.append(Finding(kind="resume", name=group.name, message=message))
    if inventory.blocker:
        plan.warnings.append(_wait_warning(inventory.blocker))
    if under_way := [*state.leaving, *record.joining]:
        message = f"already under way, and left out of this plan: {join_some(under_way)}"
        plan.warnings.append(Finding(kind="running", name=group.name, message=message))
    if spec.deletion.on_node_delete and not groups.get(group.name, group).uid:
        message = "onNodeDelete has no effect without a NodeGroup object and offramp worker"
        plan.warnings.append(Finding(kind="deletion", name=group.name, message=message))

    moves = list(forecast(state))
    victims = {
        machine.node.uid: identify(
            Target("node", machine.node.name) if topology.node(machine.node.name) == machine.node
            else Target("member", machine.member_id or ""),
            topology,
        ).but(provider=provider, group=group.name)
        for machine, why, _ in (move for move in moves if not isinstance(move, Blocker))
        if why
    }  # fmt: skip
    workloads = await _read_workloads(cluster, topology, list(victims.values()))
    planner = Planner(plan, topology, workloads, cluster.config)
    limits = applied_limits(Limits(), inherited_from(group))
    for move in moves:
        if isinstance(move, Blocker):
            if move.kind in ("quorum", "provider"):
                _refuse(plan, move.name, Refused(move.message, move.remedy))
            else:
                plan.warnings.append(_wait_warning(move))
            continue
        machine, why, before = move
        if why is None:
            planner.add(machine.node.name, machine.node.zone, spec.version or "", provider)
            continue
        victim = victims[machine.node.uid]
        preferred = leader_candidates(before) if before.etcd else ()
        planner.remove(victim, why, limits, preferred=preferred)
        if (
            refusal := why_not_ours(victim, topology)
            or why_clients_need(victim, topology)
            or await why_offramp_needs(cluster, topology.node_of(victim), options.temporal_address)
        ):
            _refuse(plan, victim.target, refusal)
    for hook in cluster.config.hooks_in(Phase.BETWEEN_NODES) if len(victims) > 1 else ():
        message = f"hook {hook.name} must pass before each next victim: {' '.join(hook.command)}"
        plan.warnings.append(Finding(kind="gate", name=hook.name, message=message))
    if provider and (victims or plan.additions):
        await _check_provider(cluster, plan, provider, next(iter(victims.values()), None), options)
    return planner.finish(), confirmed


async def _check_providers(
    cluster: Cluster, plan: Plan, victims: Sequence[Victim], options: PlanOptions
) -> None:
    """Asks each provider about its first machine only, since admission checks every machine."""
    for name, victim in {victim.provider: victim for victim in reversed(victims)}.items():
        if name and name in cluster.config.providers:
            await _check_provider(cluster, plan, name, victim, options)


async def _check_provider(
    cluster: Cluster, plan: Plan, name: str, victim: Victim | None, options: PlanOptions
) -> None:
    machine = victim.machine if victim else None
    checked = await cluster.provider(name, "plan").check(machine, creates=bool(plan.additions))
    if checked.refusal and await options.service_runs_here():
        _refuse(plan, name, checked.refusal)
    elif checked.refusal:
        message = f"{checked.refusal.cause}. The service runs elsewhere, and checks its own copy"
        plan.unknown.append(Finding(kind="provider", name=name, message=message))
    elif checked.warning:
        plan.warnings.append(Finding(kind="provider", name=name, message=checked.warning))
    elif victim and victim.node_uid and checked.state is MachineState.ABSENT:
        message = f"provider {name} says that {victim.name} is absent; is it the right provider?"
        plan.warnings.append(Finding(kind="provider", name=name, message=message))


def _resume_warnings(claim: Claim) -> list[Finding]:
    by = f" by {claim.by}" if claim.by else ""
    refused = "if that run is alive on another Temporal server, this one is refused"
    texts = {"takeover": f"it was begun{by}; {refused}"}
    if claim.drain and claim.drain.timeout_start and not claim.drained:
        texts["clock"] = f"its drain limit counts from {claim.drain.timeout_start:%F %H:%M:%S} UTC"
    return [
        Finding(kind=kind, name=claim.victim.name, message=text) for kind, text in texts.items()
    ]


async def _new_plan(
    cluster: Cluster, topology: Topology, summary: str, options: PlanOptions
) -> Plan:
    plan = Plan(
        cluster=await cluster.identify(),
        cluster_uid=cluster.uid,
        distribution=topology.distribution,
        summary=summary,
        await_shutdown=options.await_shutdown,
    )
    if isinstance(problem := topology.etcd_error, NotPermitted):
        message = f"etcd's members, leader and quorum: {problem}"
        plan.unknown.append(Finding(kind="etcd", name="etcd", message=message))
    return plan


async def _check_admission(
    cluster: Cluster, plan: Plan, victim: Victim, topology: Topology, temporal: str
) -> None:
    if isinstance(topology.etcd_error, NotPermitted):
        topology = replace(topology, etcd_error=None)
    if refusal := (
        why_not_ours(victim, topology)
        or why_control_plane_needs(victim, topology)
        or await why_offramp_needs(cluster, topology.node_of(victim), temporal)
    ):
        _refuse(plan, victim.target, refusal)


def _owner_warnings(victim: Victim, owner: OwnerSettings) -> list[Finding]:
    if not owner.owner_chain or not victim.owner:
        return []
    texts = {"replacement": replacement(owner.owner_chain)}
    if victim.member_id and not victim.owner.member_is_ours:
        texts["membership"] = "its control plane provider, not Offramp, removes the etcd member"
    if owner.no_drain:
        texts["drain"] = "its Machine is annotated exclude-node-draining, so its pods die with it"
    if owner.paused:
        texts["pause"] = f"it will wait: {owner.paused}"
    return [Finding(kind=kind, name=victim.name, message=text) for kind, text in texts.items()]


def _refuse(plan: Plan, name: str, refusal: Refused) -> None:
    plan.refusals.append(Finding(kind="unsafe", name=name, message=str(refusal)))


def _wait_warning(blocker: Blocker) -> Finding:
    message = f"it will wait: {blocker.message}. {blocker.remedy}".strip()
    return Finding(kind=blocker.kind, name=blocker.name, message=message)


async def _read_workloads(
    cluster: Cluster, topology: Topology, victims: Collection[Victim]
) -> Workloads:
    kube, workloads = cluster.kube, Workloads(cluster.kube.now())
    if not (names := {victim.name for victim in victims if victim.node_uid}):
        return workloads

    async def read_pods() -> list[Pod]:
        scopes = [pods_on(name) for name in names] if len(names) <= _MAX_POD_LISTS else [ALL_PODS]
        lists = await asyncio.gather(*(scope.fetch(kube) for scope in scopes))
        return [pod for pods in lists for pod in pods if pod.node in names]

    unknown = workloads.unknown
    pods, budgets, volumes = await asyncio.gather(
        _if_allowed(read_pods(), "pods", unknown),
        _if_allowed(ALL_BUDGETS.fetch(kube), "disruption budgets", unknown),
        _if_allowed(ALL_VOLUMES.fetch(kube), "node-bound volumes", unknown),
    )
    by_node = defaultdict(list)
    for pod in pods or ():
        by_node[pod.node].append(pod)
    workloads.pods = by_node
    workloads.budgets = budgets or ()
    workloads.orphaned = await _if_allowed(orphaned(kube, pods or ()), "DaemonSets", unknown) or ()
    workloads.bound = bound_to_one_node(volumes or (), topology.nodes)
    return workloads


async def _if_allowed(reading: Awaitable[T], what: str, unknown: list[Finding]) -> T | None:
    try:
        return await reading
    except ApiError as error:
        if error.status != 403:
            raise
        message = f"{what}: these credentials may not read them"
        if (finding := Finding(kind="forbidden", name=what, message=message)) not in unknown:
            unknown.append(finding)
        return None
