"""What a plan says about windows, gates and approvals."""

import asyncio

from offramp.cluster.cluster import Cluster
from offramp.cluster.gates import why_gate_is_closed
from offramp.model.duration import describe_local_time, format_duration
from offramp.model.maintenance import RETURN
from offramp.model.plan import Finding, Plan, PlannedDrain
from offramp.model.policy import WINDOW, Per
from offramp.model.status import APPROVAL
from offramp.model.wording import join_some
from offramp.rules.policy.approvals import approval_per
from offramp.rules.policy.windows import why_closed


async def with_policy(cluster: Cluster, plan: Plan) -> Plan:
    config, nodes = cluster.config, list[PlannedDrain]([*plan.removals, *plan.maintenances])
    if not nodes or (plan.work and plan.work.action == RETURN):
        return plan

    def warn(kind: str, name: str, message: str) -> None:
        plan.warnings.append(Finding(kind=kind, name=name, message=message))

    waits = "it will wait" if plan.work else "it will wait, unless the node is dead"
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
        victims = (each.victim for each in nodes)
        if names := [
            v.name for v in victims if approval_per(config.approvals, v.machine.role) is per
        ]:
            warn(APPROVAL, per, f"somebody else must approve {how} {join_some(names, 5)}")
    return plan
