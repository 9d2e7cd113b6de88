"""What a plan says about windows, gates, approvals and the limits of other operations."""

import asyncio
from dataclasses import replace

from offramp.cluster.cluster import Cluster
from offramp.cluster.gates import why_gate_is_closed
from offramp.cluster.others import as_seen_by, read_others
from offramp.cluster.planning import if_allowed, wait_warning
from offramp.model.batch import BatchRecord
from offramp.model.blocker import APPROVAL, Blocker
from offramp.model.claim import Claim, Permit
from offramp.model.duration import describe_local_time, format_duration
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan, PlannedDrain
from offramp.model.policy import WINDOW, Per
from offramp.model.wording import join_some
from offramp.providers.provider import PLAN
from offramp.rules.disruption.places import must_look_at_others, why_there_is_no_place
from offramp.rules.disruption.situation import Situation
from offramp.rules.policy.approvals import approval_per
from offramp.rules.policy.windows import why_closed
from offramp.work.kinds import kind_of


async def with_policy(cluster: Cluster, plan: Plan) -> Plan:
    config, nodes = cluster.config, list[PlannedDrain]([*plan.removals, *plan.maintenances])
    machines = [each.victim.machine for each in nodes]
    machines += [each.request.machine for each in plan.additions if each.request]
    if not machines or (plan.work and kind_of(plan.work).only_returns):
        return plan

    def warn(kind: str, name: str, message: str) -> None:
        plan.warnings.append(Finding(kind=kind, name=name, message=message))

    if nodes and plan.kind != "rollout" and not plan.batch and not nodes[0].resumes:
        blocker = await if_allowed(_why_no_place(cluster, nodes[0].victim), "", [])
        plan.warnings += [wait_warning(blocker)] if blocker else []
    waits = "it will wait" if plan.work or not nodes else "it will wait, unless the node is dead"
    closed = why_closed(config.windows, config.freezes, cluster.kube.now(), "")
    if closed and closed.until:
        here = describe_local_time(closed.until, closed.message)
        when = f"{closed.message} ({here})" if here else closed.message
        warn(WINDOW, WINDOW, f"{waits}: {when}. To go ahead now, pass --ignore-window")
    reasons = await asyncio.gather(
        *(why_gate_is_closed(cluster.kube, each) for each in config.gates)
    )
    for gate, why in zip(config.gates, reasons, strict=True):
        if why:
            warn("gate", gate.name, f"{waits}: gate {gate.name} is closed: {why}")
        elif gate.holds_for:
            limit = format_duration(gate.holds_for)
            warn("gate", gate.name, f"before each node, gate {gate.name} must pass for {limit}")
    for per, how in {Per.NODE: "each of", Per.OPERATION: "the operation, before"}.items():
        if names := [m.node for m in machines if approval_per(config.approvals, m.role) is per]:
            warn(APPROVAL, per, f"somebody else must approve {how} {join_some(names, 5)}")
    return plan


async def _why_no_place(cluster: Cluster, victim: Victim) -> Blocker | None:
    async def is_active(_: BatchRecord) -> bool:
        return False  # That matters only to another batch.

    now, (places, _) = cluster.kube.now(), await cluster.places.read()
    claim = Claim(operation_id=PLAN, victim=victim, permit=Permit(asked_at=now))
    if not must_look_at_others(claim, places):
        return None
    others = await read_others(cluster, await cluster.topology(), places)
    others = await as_seen_by(cluster, claim, others, is_active)
    others = replace(others, claims=[c for c in others.claims if c.victim.name != victim.name])
    node = others.topology.node_of(victim)
    return why_there_is_no_place(Situation(now, cluster.config, claim, node), others)
