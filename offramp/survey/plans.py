"""Plans for removals and rollouts. Nothing here writes, and nothing needs Temporal."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from offramp.etcd.errors import NotPermitted
from offramp.kube.errors import ApiError
from offramp.kube.groups import read_groups
from offramp.kube.pods import ALL_BUDGETS, ALL_PODS, orphaned, pods_on
from offramp.kube.records import GROUP_RECORDS, REMOVALS
from offramp.kube.volumes import ALL_VOLUMES
from offramp.model.cluster import Pod, Role
from offramp.model.config import Phase
from offramp.model.errors import BadInput, Refused
from offramp.model.group import NodeGroup
from offramp.model.limits import Inherited, Limits
from offramp.model.names import Target
from offramp.model.plan import Finding, Plan
from offramp.model.removal import Power, RemovalRecord, Victim
from offramp.model.rollout import Confirmation, GroupRecord
from offramp.model.status import Blocker
from offramp.model.wording import count, some
from offramp.rules.admission import identify, why_control_plane_needs, why_not_ours
from offramp.rules.cluster_api import replacement
from offramp.rules.control_plane import why_clients_need
from offramp.rules.forecast import forecast
from offramp.rules.limits import applied_limits
from offramp.rules.plan import Planner, Workloads
from offramp.rules.pods import Surroundings
from offramp.rules.rollout import heirs, purpose
from offramp.rules.stock import confirmation, take_stock
from offramp.rules.topology import Topology
from offramp.rules.validity import ambiguous, why_group_is_invalid
from offramp.rules.volumes import bound_to_one_node
from offramp.site import Site
from offramp.survey.hosting import why_we_depend_on
from offramp.survey.owners import Wishes, inherited_from, wishes
from offramp.survey.victims import Pinned, pin, provider_of, survey

T = TypeVar("T")

_FEW_NODES = 10


@dataclass(frozen=True)
class Setting:
    """What a plan needs to know of how it will be run."""

    temporal_address: str
    await_shutdown: bool | None
    service_runs_here: Callable[[], Awaitable[bool]]


async def plan_removal(
    site: Site, targets: Sequence[Target], provider: str | None, limits: Limits, setting: Setting
) -> Plan:
    topology = await survey(site, targets, await site.topology())
    plan = await _blank(site, topology, f"Remove {some(map(str, targets), 5)}", setting)
    groups = await _if_allowed(read_groups(site.kube), "NodeGroups", plan.unknown) or {}
    pinned: dict[str, Pinned] = {}
    for target in targets:
        try:
            found = await _if_allowed(
                pin(site, target, topology, provider, groups), "earlier removals", plan.unknown
            )
            if found is None:
                chosen = provider_of(site, None) if provider is None else provider or None
                found = Pinned(identify(target, topology).but(provider=chosen))
            pinned.setdefault(found.victim.target, found)
        except Refused as refusal:
            _refuse(plan, str(target), refusal)

    victims = [each.victim for each in pinned.values()]
    planner = Planner(plan, topology, await _workloads(site, topology, victims), site.config)
    leaving = [victim.member_id for victim in victims if victim.member_id]
    remaining = topology
    for each in pinned.values():
        victim = each.victim
        if not (each.record and each.record.committed):
            await _judge(
                site, plan, victim, replace(remaining, etcd=planner.etcd), setting.temporal_address
            )
        wished = Wishes(inherited_from(each.group))
        if victim.owner and site.management:
            wished = await wishes(site, victim, Inherited(), site.fresh, site.management.fresh)
        earlier = each.record.drain if each.record else None
        applied = applied_limits(limits, wished.inherited, earlier.limits if earlier else None)
        reason = "began earlier and goes on" if each.record else "asked for"
        around = Surroundings(site.kube.now(), rules=wished.rules, namespaces=wished.namespaces)
        removal = planner.remove(victim, reason, applied, leaving, (), around, not wished.no_drain)
        removal.warnings += _owners_say(victim, wished)
        removal.resumes = each.record is not None
        if each.record:
            removal.warnings += _taking_up(each.record)
        if each.group and each.group.spec:
            size = count(each.group.spec.replicas, "replica")
            message = f"group {each.group.name} stays at {size}, so it will replace this machine"
            removal.warnings.append(Finding(kind="replacement", name=victim.name, message=message))
        if victim.control_plane:
            remaining = replace(
                remaining, nodes=[n for n in remaining.nodes if n.uid != victim.node_uid]
            )
    begun = {
        each.victim.target for each in pinned.values() if each.record and each.record.committed
    }
    await _check_providers(site, plan, [v for v in victims if v.target not in begun], setting)
    return planner.finish()


async def plan_rollout(site: Site, group: NodeGroup, setting: Setting) -> tuple[Plan, Confirmation]:
    spec = group.spec
    assert spec is not None
    topology = await site.topology()
    if spec.role is Role.CONTROL_PLANE:
        topology = await site.with_etcd(topology)
    plan = await _blank(site, topology, f"Roll out group {group.name}", setting)
    plan.kind = "rollout"
    seen = confirmation(spec, topology.nodes)
    groups = await _if_allowed(read_groups(site.kube), "NodeGroups", plan.unknown) or {}
    if invalid := why_group_is_invalid(group, groups.values(), topology, site.config):
        if invalid.name == "UnknownProvider":
            raise BadInput(invalid.message, "Name one of those, or add it.")
        plan.refusals.append(invalid)
        return plan, seen
    if (trouble := topology.etcd_trouble) and not isinstance(trouble, NotPermitted):
        _refuse(plan, "etcd", Refused(trouble.cause, trouble.remedy))

    stored = await _if_allowed(
        GROUP_RECORDS.read(site.kube, group.name), "its record", plan.unknown
    )
    records = (
        await _if_allowed(REMOVALS.readable(site.kube), "earlier removals", plan.unknown) or []
    )
    record = stored.value if stored else GroupRecord(name=group.name)
    provider = provider_of(site, group)
    try:
        stock = take_stock(
            group,
            record.resumed(seen),
            replace(topology, etcd_trouble=None),
            [each.victim for each in records],
            provider is not None and site.config.providers[provider].can_create,
            site.kube.now(),
        )
    except Refused as doubt:
        plan.refusals.append(ambiguous(doubt))
        return plan, seen
    standing = stock.standing
    plan.summary += f": {purpose(standing) if standing.wants_change else 'nothing to change'}"
    if halted := record.stopped or ("it is paused" if record.paused else ""):
        message = f"going ahead resumes the group, which has stopped: {halted}"
        plan.warnings.append(Finding(kind="resume", name=group.name, message=message))
    if stock.hold:
        plan.warnings.append(_waits(stock.hold))
    if under_way := [*standing.leaving, *record.joining]:
        message = f"already under way, and left out of this plan: {some(under_way)}"
        plan.warnings.append(Finding(kind="running", name=group.name, message=message))
    if spec.deletion.on_node_delete and not groups.get(group.name, group).uid:
        message = "onNodeDelete has no effect without a NodeGroup object and offramp worker"
        plan.warnings.append(Finding(kind="deletion", name=group.name, message=message))

    moves = list(forecast(standing))
    victims = {
        seat.node.uid: identify(
            Target("node", seat.node.name) if topology.node(seat.node.name) == seat.node
            else Target("member", seat.member_id or ""),
            topology,
        ).but(provider=provider, group=group.name)
        for seat, why, _ in (move for move in moves if not isinstance(move, Blocker))
        if why
    }  # fmt: skip
    workloads = await _workloads(site, topology, list(victims.values()))
    planner = Planner(plan, topology, workloads, site.config)
    limits = applied_limits(Limits(), inherited_from(group))
    for move in moves:
        if isinstance(move, Blocker):
            if move.kind in ("quorum", "provider"):
                _refuse(plan, move.name, Refused(move.message, move.remedy))
            else:
                plan.warnings.append(_waits(move))
            continue
        seat, why, before = move
        if why is None:
            planner.add(seat.node.name, seat.node.zone, spec.version or "", provider)
            continue
        victim = victims[seat.node.uid]
        planner.remove(victim, why, limits, preferred=heirs(before) if before.etcd else ())
        if (
            refusal := why_not_ours(victim, topology)
            or why_clients_need(victim, topology)
            or await why_we_depend_on(site, topology.node_of(victim), setting.temporal_address)
        ):
            _refuse(plan, victim.target, refusal)
    for hook in site.config.hooks_in(Phase.BETWEEN_NODES) if len(victims) > 1 else ():
        message = f"hook {hook.name} must pass before each next victim: {' '.join(hook.command)}"
        plan.warnings.append(Finding(kind="gate", name=hook.name, message=message))
    if provider and (victims or plan.additions):
        await _check_provider(site, plan, provider, next(iter(victims.values()), None), setting)
    return planner.finish(), seen


async def _check_providers(
    site: Site, plan: Plan, victims: Sequence[Victim], setting: Setting
) -> None:
    """Each is asked about its first victim. Admission asks about every one."""
    for name, victim in {victim.provider: victim for victim in reversed(victims)}.items():
        if name and name in site.config.providers:
            await _check_provider(site, plan, name, victim, setting)


async def _check_provider(
    site: Site, plan: Plan, name: str, victim: Victim | None, setting: Setting
) -> None:
    machine = victim.machine if victim else None
    checked = await site.commands("plan").check(name, machine, creates=bool(plan.additions))
    if checked.refusal and await setting.service_runs_here():
        _refuse(plan, name, checked.refusal)
    elif checked.refusal:
        message = f"{checked.refusal.cause}. The service runs elsewhere, and checks its own copy"
        plan.unknown.append(Finding(kind="provider", name=name, message=message))
    elif checked.warning:
        plan.warnings.append(Finding(kind="provider", name=name, message=checked.warning))
    elif victim and victim.node_uid and checked.power is Power.ABSENT:
        message = f"provider {name} says that {victim.name} is absent; is it the right provider?"
        plan.warnings.append(Finding(kind="provider", name=name, message=message))


def _taking_up(record: RemovalRecord) -> list[Finding]:
    by = f" by {record.by}" if record.by else ""
    refused = "if that run is alive on another Temporal server, this one is refused"
    said = {"takeover": f"it was begun{by}; {refused}"}
    if record.drain and record.drain.clock and not record.drained:
        said["clock"] = f"its drain limit counts from {record.drain.clock:%F %H:%M:%S} UTC"
    return [
        Finding(kind=kind, name=record.victim.name, message=text) for kind, text in said.items()
    ]


async def _blank(site: Site, topology: Topology, summary: str, setting: Setting) -> Plan:
    plan = Plan(
        cluster=await site.identify(),
        cluster_uid=site.uid,
        distribution=topology.distribution,
        summary=summary,
        await_shutdown=setting.await_shutdown,
    )
    if isinstance(trouble := topology.etcd_trouble, NotPermitted):
        message = f"etcd's members, leader and quorum: {trouble}"
        plan.unknown.append(Finding(kind="etcd", name="etcd", message=message))
    return plan


async def _judge(site: Site, plan: Plan, victim: Victim, topology: Topology, temporal: str) -> None:
    if isinstance(topology.etcd_trouble, NotPermitted):
        topology = replace(topology, etcd_trouble=None)
    if refusal := (
        why_not_ours(victim, topology)
        or why_control_plane_needs(victim, topology)
        or await why_we_depend_on(site, topology.node_of(victim), temporal)
    ):
        _refuse(plan, victim.target, refusal)


def _owners_say(victim: Victim, wished: Wishes) -> list[Finding]:
    if not wished.lineage or not victim.owner:
        return []
    said = {"replacement": replacement(wished.lineage)}
    if victim.member_id and not victim.owner.member_is_ours:
        said["membership"] = "its control plane provider, not Offramp, removes the etcd member"
    if wished.no_drain:
        said["drain"] = "its Machine is annotated exclude-node-draining, so its pods die with it"
    if wished.paused:
        said["pause"] = f"it will wait: {wished.paused}"
    return [Finding(kind=kind, name=victim.name, message=text) for kind, text in said.items()]


def _refuse(plan: Plan, name: str, refusal: Refused) -> None:
    plan.refusals.append(Finding(kind="unsafe", name=name, message=str(refusal)))


def _waits(blocker: Blocker) -> Finding:
    message = f"it will wait: {blocker.message}. {blocker.remedy}".strip()
    return Finding(kind=blocker.kind, name=blocker.name, message=message)


async def _workloads(site: Site, topology: Topology, victims: Collection[Victim]) -> Workloads:
    kube, workloads = site.kube, Workloads(site.kube.now())
    if not (names := {victim.name for victim in victims if victim.node_uid}):
        return workloads

    async def read_pods() -> list[Pod]:
        scopes = [pods_on(name) for name in names] if len(names) <= _FEW_NODES else [ALL_PODS]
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
