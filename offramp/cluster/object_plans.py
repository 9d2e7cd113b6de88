"""The plans for what a MaintenancePolicy or a NodeRequest asks for."""

from collections.abc import Sequence

from offramp.cluster.backup_plan import plan_backup
from offramp.cluster.cluster import Cluster
from offramp.cluster.due import ask_nodes
from offramp.cluster.maintenance_plan import plan_maintenance
from offramp.cluster.planning import PlanOptions, if_allowed, new_plan
from offramp.kube.records import POLICY_RECORDS
from offramp.model.backup import BackupInput
from offramp.model.config import Config
from offramp.model.control_plane import BACKUP
from offramp.model.errors import BadInput
from offramp.model.maintenance import REMOVE
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.maintenance_policy import MaintenancePolicy
from offramp.model.node_request import RequestSpec
from offramp.model.plan import Finding, Plan
from offramp.model.planning import PlanRequest, RemovalInput
from offramp.model.provider import REBOOT
from offramp.model.wording import count, join_some
from offramp.rules.objects.due import (
    built_in_work,
    covered,
    forget_others,
    next_check,
    next_nodes,
    note_answers,
    record_for,
    why_policy_is_invalid,
)


def policy_input(
    policy: MaintenancePolicy, nodes: Sequence[str], config: Config
) -> MaintenanceInput:
    spec = policy.spec
    assert spec is not None
    return MaintenanceInput(
        action=spec.action,
        nodes=list(nodes),
        name=policy.batch_name,
        max_unavailable=spec.max_unavailable,
        if_needed=spec.action == REBOOT and bool(spec.when.reboot_needed),
        version=spec.when.version,
        is_built_in=bool(built_in_work(spec, config)),
    )


def request_input(spec: RequestSpec) -> PlanRequest:
    if spec.action == REMOVE:
        return PlanRequest(removal=RemovalInput(targets=[spec.node]))
    return PlanRequest(maintenance=MaintenanceInput(action=spec.action, nodes=[spec.node]))


async def plan_policy(cluster: Cluster, policy: MaintenancePolicy, options: PlanOptions) -> Plan:
    """What the policy would do now, if it were applied."""
    if why := why_policy_is_invalid(policy, cluster.config):
        raise BadInput(f"policy {policy.name}: {why}")
    spec, kube, topology = policy.spec, cluster.kube, await cluster.topology()
    assert spec is not None
    stored = await if_allowed(POLICY_RECORDS.read(kube, policy.name), "its record", [])
    old = stored.value if stored else None
    record = record_for(policy.but(uid=old.uid if old else ""), old)
    nodes, now = covered(spec, cluster.config, topology), kube.now()
    if not spec.when.schedule:
        note_answers(record, await ask_nodes(cluster, spec, record, nodes, topology, False), now)
    forget_others(spec, record, nodes, now)
    names = [] if spec.paused or record.stopped else next_nodes(spec, record, (), (), now)
    if built_in_work(spec, cluster.config) == BACKUP:
        plan = await plan_backup(cluster, BackupInput(), options)
        plan.summary = f"Policy {policy.name}, on its schedule: {plan.summary}"
        return plan
    if names:
        plan = await plan_maintenance(cluster, policy_input(policy, names, cluster.config), options)
    else:
        plan = await new_plan(cluster, topology, "", options)
        plan.kind = "maintenance"
    due = f"{len(record.due)} of {count(len(nodes), 'node')} due"
    plan.summary = f"Policy {policy.name} has {due}. {plan.summary or 'It would do nothing now'}"
    notes = {
        "it is paused": spec.paused,
        f"it has stopped: {record.stopped}": record.stopped,
        f"it has stopped for {join_some(record.stopped_nodes)}": record.stopped_nodes,
        "its selector matches no Node": not nodes,
    }
    if spec.when.schedule and (at := next_check(spec, record, now)):
        notes[f"every node is next due on {at:%a %F at %H:%M} UTC"] = True
    plan.warnings += [
        Finding(kind="policy", name=policy.name, message=m) for m, holds in notes.items() if holds
    ]
    if record.unanswered:
        plan.unknown.append(Finding(kind="policy", name=policy.name, message=record.unanswered))
    return plan
