"""Plans for removals and rollouts. Nothing here writes, and nothing needs Temporal."""

from collections.abc import Sequence
from dataclasses import replace

from offramp.cluster.cluster import Cluster
from offramp.cluster.hosting import why_offramp_needs
from offramp.cluster.owners import OwnerSettings, inherited_from, read_owner_settings
from offramp.cluster.planning import (
    PlanOptions,
    check_provider,
    if_allowed,
    new_plan,
    read_workloads,
    refuse,
    wait_warning,
)
from offramp.cluster.victims import IdentifiedVictim, identify_victim, with_etcd_if_needed
from offramp.etcd.errors import NotPermitted
from offramp.kube.groups import read_groups
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.model.claim import Claim
from offramp.model.config import Phase
from offramp.model.errors import BadInput, Refused
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import LONG_AGO, Role
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.names import KUBELET_BINDING, Target
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan
from offramp.model.rollout import Confirmation, GroupRecord
from offramp.model.status import Blocker
from offramp.model.version import Version
from offramp.model.wording import count, join_some
from offramp.rules.cluster_api import replacement
from offramp.rules.drain.pods import DrainContext
from offramp.rules.etcd.versions import doubt_about_etcd
from offramp.rules.group.children import Children
from offramp.rules.group.forecast import forecast
from offramp.rules.group.inventory import confirmation, provider_of, take_inventory
from offramp.rules.group.kubeadm import brings_kubelet_binding
from offramp.rules.group.limits import why_group_limits_are_exceeded
from offramp.rules.group.moves import leader_candidates, purpose
from offramp.rules.group.repairs import repair_facts
from offramp.rules.group.validation import ambiguous, what_is_overwritten, why_group_is_invalid
from offramp.rules.node import shutdown
from offramp.rules.node.admission import (
    identify,
    why_control_plane_needs,
    why_leaving_is_unsafe,
    why_not_ours,
)
from offramp.rules.node.control_plane import why_clients_need
from offramp.rules.node.limits import applied_limits
from offramp.rules.plan import Planner
from offramp.rules.repair.decision import REPAIR, forecast_repair
from offramp.rules.topology import Topology


async def plan_removal(
    cluster: Cluster,
    targets: Sequence[Target],
    provider: str | None,
    limits: Limits,
    options: PlanOptions,
) -> Plan:
    topology = await with_etcd_if_needed(cluster, targets, await cluster.topology())
    plan = await new_plan(cluster, topology, f"Remove {join_some(map(str, targets), 5)}", options)
    groups = await if_allowed(read_groups(cluster.kube), "NodeGroups", plan.unknown) or {}
    identified: dict[str, IdentifiedVictim] = {}
    for target in targets:
        try:
            lookup = identify_victim(cluster, target, topology, provider, groups)
            found = await if_allowed(lookup, "earlier removals", plan.unknown)
            if found is None:
                chosen = provider_of(cluster.config, None) if provider is None else provider or None
                found = IdentifiedVictim(identify(target, topology).but(provider=chosen))
            identified.setdefault(found.victim.target, found)
        except Refused as refusal:
            refuse(plan, str(target), refusal)

    victims = [each.victim for each in identified.values()]
    workloads = await read_workloads(cluster, topology, victims, options)
    earlier = (each.claim or each.maintenance for each in identified.values())
    workloads.data_left = {claim.victim.name: claim.local_data for claim in earlier if claim}
    planner = Planner(plan, topology, workloads, cluster.config)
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
        reason = "began earlier and goes on" if claim else "you named it"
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
        if each.maintenance:
            message = "it is in maintenance, which this removal takes over and ends"
            removal.warnings.append(Finding(kind="takeover", name=victim.name, message=message))
        if victim.control_plane:
            nodes = [node for node in remaining.nodes if node.uid != victim.node_uid]
            remaining = replace(remaining, nodes=nodes)
    await _check_providers(cluster, plan, uncommitted, options)
    if touched := [
        groups[name] for name in sorted({v.group or "" for v in victims}) if name in groups
    ]:
        claims = await if_allowed(
            NODE_CLAIMS.readable(cluster.kube), "earlier removals", plan.unknown
        )
        for group in touched:
            if why := why_group_limits_are_exceeded(group, victims, topology, claims or ()):
                plan.warnings.append(Finding(kind="availability", name=group.name, message=why))
    return planner.finish()


async def plan_rollout(
    cluster: Cluster, group: NodeGroup, options: PlanOptions
) -> tuple[Plan, Confirmation]:
    spec = group.spec
    assert spec is not None
    topology = await cluster.with_local_data(await cluster.topology())
    if spec.role is Role.CONTROL_PLANE:
        topology = await cluster.with_kubelets(await cluster.with_etcd(topology))
    plan = await new_plan(cluster, topology, f"Roll out group {group.name}", options)
    plan.kind = "rollout"
    confirmed = confirmation(spec, topology.nodes)
    groups = await if_allowed(read_groups(cluster.kube), "NodeGroups", plan.unknown) or {}
    if invalid := why_group_is_invalid(group, groups.values(), topology, cluster.config):
        if invalid.name == "UnknownProvider":
            raise BadInput(invalid.message, "Name one of those, or add it under providers.")
        plan.refusals.append(invalid)
        return plan, confirmed
    if (problem := topology.etcd_error) and not isinstance(problem, NotPermitted):
        refuse(plan, "etcd", Refused(problem.cause, problem.remedy))

    kube, unknown = cluster.kube, plan.unknown
    stored = await if_allowed(GROUP_RECORDS.read(kube, group.name), "its record", unknown)
    claims = await if_allowed(NODE_CLAIMS.readable(kube), "earlier removals", unknown) or []
    record = stored.value if stored else GroupRecord(name=group.name)
    provider = provider_of(cluster.config, group)
    try:
        inventory = take_inventory(
            group,
            record.resumed(confirmed),
            replace(topology, etcd_error=None),
            [claim.victim for claim in claims if not claim.is_maintenance],
            provider is not None and cluster.config.providers[provider].can("create"),
            cluster.kube.now(),
            maintenances=[claim for claim in claims if claim.is_maintenance],
        )
    except Refused as error:
        plan.refusals.append(ambiguous(error))
        return plan, confirmed
    state = inventory.state
    plan.summary += (
        f": {purpose(state) if state.wants_change or state.ailing else 'nothing to change'}"
    )
    if stop_reason := record.stopped or ("it is paused" if record.paused else ""):
        message = f"going ahead resumes the group, which has stopped: {stop_reason}"
        plan.warnings.append(Finding(kind="resume", name=group.name, message=message))
    if (live := groups.get(group.name)) and (changes := what_is_overwritten(live, spec)):
        plan.warnings.append(Finding(kind="overwrite", name=group.name, message=changes))
    if brings_kubelet_binding(spec, topology):
        message = (
            f"the new API servers need the ClusterRoleBinding {KUBELET_BINDING}. Offramp creates "
            "it first. If it may not, the rollout is refused"
        )
        plan.warnings.append(Finding(kind="binding", name=KUBELET_BINDING, message=message))
    wanted = Version.read(spec.version or "") if spec.role is Role.CONTROL_PLANE else None
    if wanted and (doubt := doubt_about_etcd(topology, wanted)):
        plan.unknown.append(Finding(kind="check", name="etcd-version", message=doubt))
    if inventory.blocker:
        plan.warnings.append(wait_warning(inventory.blocker))
    if under_way := [*state.leaving, *record.joining]:
        message = f"already under way, and left out of this plan: {join_some(under_way)}"
        plan.warnings.append(Finding(kind="running", name=group.name, message=message))
    if spec.deletion.on_node_delete and not groups.get(group.name, group).uid:
        message = "onNodeDelete has no effect without a NodeGroup object and offramp worker"
        plan.warnings.append(Finding(kind="deletion", name=group.name, message=message))

    children = Children(
        {},
        [c.victim for c in claims if not c.is_maintenance],
        maintenances=[c for c in claims if c.is_maintenance],
    )
    settings = cluster.config.providers.get(provider or "")
    if facts := repair_facts(inventory, children, topology, settings, LONG_AGO, kube.now()):
        plan.warnings += [
            Finding(kind=REPAIR, name=group.name, message=text)
            for text in forecast_repair(facts, record.repair)
        ]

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
    workloads = await read_workloads(cluster, topology, list(victims.values()), options)
    planner = Planner(plan, topology, workloads, cluster.config)
    limits = applied_limits(Limits(), inherited_from(group))
    for move in moves:
        if isinstance(move, Blocker):
            if move.kind in ("quorum", "provider"):
                refuse(plan, move.name, Refused(move.message, move.remedy))
            else:
                plan.warnings.append(wait_warning(move))
            continue
        machine, why, before = move
        if why is None:
            planner.add(machine.node.name, machine.node.zone, spec.version or "", provider)
            continue
        victim = victims[machine.node.uid]
        preferred = leader_candidates(before) if before.etcd else ()
        by_then = topology.seeing(planner.etcd)
        planner.remove(victim, why, limits, preferred=preferred)
        if (
            refusal := why_not_ours(victim, topology)
            or why_clients_need(victim, topology)
            or why_leaving_is_unsafe(victim, by_then)
            or _why_nobody_stops_it(cluster, plan, victim, by_then)
            or await why_offramp_needs(cluster, topology.node_of(victim), options.temporal_address)
        ):
            refuse(plan, victim.target, refusal)
    for hook in cluster.config.hooks_in(Phase.BETWEEN_NODES) if len(victims) > 1 else ():
        message = f"hook {hook.name} must pass before each next victim: {' '.join(hook.command)}"
        plan.warnings.append(Finding(kind="gate", name=hook.name, message=message))
    if provider and (victims or plan.additions):
        actions = ["destroy", *(["create"] if plan.additions else [])]
        first = next(iter(victims.values()), None)
        await check_provider(cluster, plan, provider, first, actions, options)
    return planner.finish(), confirmed


async def _check_providers(
    cluster: Cluster, plan: Plan, victims: Sequence[Victim], options: PlanOptions
) -> None:
    """Asks each provider about its first machine only, since admission checks every machine."""
    for name, victim in {victim.provider: victim for victim in reversed(victims)}.items():
        if name and name in cluster.config.providers:
            await check_provider(cluster, plan, name, victim, ["destroy"], options)


def _resume_warnings(claim: Claim) -> list[Finding]:
    by = f" by {claim.by}" if claim.by else ""
    refused = "if that run is alive on another Temporal server, this one is refused"
    texts = {"takeover": f"it was begun{by}; {refused}"}
    if claim.drain and claim.drain.timeout_start and not claim.drained:
        texts["clock"] = f"its drain limit counts from {claim.drain.timeout_start:%F %H:%M:%S} UTC"
    return [
        Finding(kind=kind, name=claim.victim.name, message=text) for kind, text in texts.items()
    ]


async def _check_admission(
    cluster: Cluster, plan: Plan, victim: Victim, topology: Topology, temporal: str
) -> None:
    if isinstance(topology.etcd_error, NotPermitted):
        topology = replace(topology, etcd_error=None)
    if refusal := (
        why_not_ours(victim, topology)
        or why_control_plane_needs(victim, topology)
        or await why_offramp_needs(cluster, topology.node_of(victim), temporal)
        or _why_nobody_stops_it(cluster, plan, victim, topology)
    ):
        refuse(plan, victim.target, refusal)


def _why_nobody_stops_it(
    cluster: Cluster, plan: Plan, victim: Victim, topology: Topology
) -> Refused | None:
    """Whether a pod is allowed depends on the service's rights, so admission checks that."""
    if plan.await_shutdown is None and shutdown.needs_somebody(victim, topology, cluster.config):
        why = shutdown.why_no_pod_can_stop_it(victim, topology)
        return shutdown.nobody_would_stop_it(victim, why) if why else None
    return None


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
