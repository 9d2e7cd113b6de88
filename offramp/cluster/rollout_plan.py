"""The plan for a rollout."""

import asyncio
from dataclasses import replace

from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import inherited_from
from offramp.cluster.planning import (
    PlanOptions,
    check_node,
    check_provider,
    if_allowed,
    new_plan,
    read_workloads,
    refuse,
    wait_warning,
)
from offramp.etcd.errors import NotPermitted
from offramp.kube.groups import read_groups
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.model.blocker import Blocker
from offramp.model.config import Phase
from offramp.model.errors import BadInput, Refused
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import LONG_AGO, Role
from offramp.model.limits import Limits
from offramp.model.names import Target
from offramp.model.plan import Finding, Plan
from offramp.model.rollout import Confirmation, GroupRecord
from offramp.model.version import Version
from offramp.model.wording import join_some
from offramp.rules.etcd.versions import doubt_about_etcd
from offramp.rules.group.children import Children
from offramp.rules.group.forecast import forecast
from offramp.rules.group.inventory import confirmation, provider_of, take_inventory
from offramp.rules.group.moves import leader_candidates, purpose
from offramp.rules.group.repairs import repair_facts
from offramp.rules.group.validation import ambiguous, what_is_overwritten, why_group_is_invalid
from offramp.rules.node.admission import identify
from offramp.rules.node.limits import applied_limits
from offramp.rules.plan import Planner
from offramp.rules.repair.decision import REPAIR, forecast_repair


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
    plan.warnings += cluster.distribution_of(topology).rollout_warnings(spec, topology)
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

    moves = await asyncio.to_thread(list, forecast(state))  # A large one takes seconds.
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
        await check_node(cluster, plan, options.candidate(victim, by_then, is_forecast=True))
    for hook in cluster.config.hooks_in(Phase.BETWEEN_NODES) if len(victims) > 1 else ():
        message = f"hook {hook.name} must pass before the next machine leaves: {hook.command[0]}"
        plan.warnings.append(Finding(kind="gate", name=hook.name, message=message))
    if provider and (victims or plan.additions):
        actions = ["destroy", *(["create"] if plan.additions else [])]
        first = next(iter(victims.values()), None)
        await check_provider(cluster, plan, provider, first, actions, options)
    return planner.finish(), confirmed
