"""The plan for removals."""

from collections.abc import Sequence
from dataclasses import replace

from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import OwnerSettings, inherited_from, read_owner_settings
from offramp.cluster.planning import (
    PlanOptions,
    check_node,
    check_provider,
    if_allowed,
    new_plan,
    read_workloads,
    refuse,
)
from offramp.cluster.victims import IdentifiedVictim, identify_victim, with_etcd_if_needed
from offramp.kube.groups import read_groups
from offramp.kube.records import NODE_CLAIMS
from offramp.model.claim import Claim
from offramp.model.errors import Refused
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.names import Target
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan
from offramp.model.wording import count, join_some
from offramp.rules.cluster_api import replacement
from offramp.rules.drain.pods import DrainContext
from offramp.rules.group.inventory import provider_of
from offramp.rules.group.limits import why_group_limits_are_exceeded
from offramp.rules.node.admission import (
    identify,
)
from offramp.rules.node.limits import applied_limits
from offramp.rules.plan import Planner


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
            remaining = remaining.seeing(planner.etcd)
            await check_node(cluster, plan, options.candidate(victim, remaining))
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
            message = "another operation has it out of service, which this removal takes over"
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
