"""Turns what was observed into the state from which a batch's next nodes are chosen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from offramp.model.batch import BatchRecord
from offramp.model.claim import Claim
from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.group import Amount, NodeGroup
from offramp.model.kubernetes import Budget, Node, Pod
from offramp.model.names import TEMPLATE_HASH_LABEL
from offramp.model.node import ForcedPod
from offramp.rules.batch.children import slots
from offramp.rules.batch.order import BatchState
from offramp.rules.drain.surge import wants_surge
from offramp.rules.drain.workloads import budget_demands
from offramp.rules.node.availability import describe_claim, other_tool, unavailable_nodes
from offramp.rules.node.turn import is_out
from offramp.rules.repair.health import problem_of, why_left_alone
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of


@dataclass(frozen=True)
class BatchObservation:
    now: datetime
    topology: Topology
    claims: Sequence[Claim]
    pods: Sequence[Pod]
    budgets: Sequence[Budget]
    hosts_offramp: Collection[str] = ()
    being_maintained: Collection[str] = ()
    """The names of the nodes whose maintenance is running now."""
    forced: Sequence[ForcedPod] = ()
    surges: bool = False
    groups: Collection[NodeGroup] = ()


def batch_state(
    record: BatchRecord, seen: BatchObservation, max_unavailable: Amount, has_drain_limit: bool
) -> BatchState:
    """At its first call, this also notes in the record which nodes their budgets block."""
    topology, claims = seen.topology, {claim.victim.name: claim for claim in seen.claims}

    def node(uid: str, name: str) -> Node:
        return topology.node(name) or Node(name, uid, ready=False)

    finished = {*record.done, *record.skipped}
    pending = [node(uid, name) for uid, name in record.pending.items()]
    members = _members(topology)
    control_plane = {n.name for n in topology.nodes if topology.may_be_control_plane(n)}
    control_plane |= {*members.values()} | {n for n, c in claims.items() if c.victim.control_plane}
    unhealthy = {name for member, name in members.items() if not _is_healthy(topology, member)}
    pods = [
        pod
        for pod in seen.pods
        if not any(each.is_for(pod) for each in seen.forced)
        # A pod whose replacement starts first takes nothing from its budget.
        and not (wants_surge(pod, seen.surges) and TEMPLATE_HASH_LABEL in pod.labels)
    ]
    demands = budget_demands(pods if record.spec.work.drains else [], seen.budgets, seen.now)
    allowed = {budget.key: budget.allowed for budget in seen.budgets}
    if record.blocked is None:
        blocked = {name for name, keys in demands.items() if any(allowed[key] <= 0 for key in keys)}
        record.blocked = [uid for uid, name in record.pending.items() if name in blocked]
    by_node = {name: topology.member(member) for member, name in members.items()}
    busy = {
        n.name: _why_busy(n, claims.get(n.name), record, seen)
        or _why_repair_has(n, by_node.get(n.name), claims.get(n.name), seen.groups)
        for n in pending
    }
    unavailable = unavailable_nodes(topology, seen.claims)
    unavailable = {name: why for name, why in unavailable.items() if name not in record.excused}
    troubled = {record.pending[uid] for uid in record.troubled if uid in record.pending}
    return BatchState(
        name=record.name,
        pending=pending,
        running=[node(uid, e.name) for uid, e in record.running.items() if uid not in finished],
        is_closing=not record.running.keys().isdisjoint(record.done),
        max_unavailable=slots(record, max_unavailable),
        control_plane=control_plane,
        leader=members.get(topology.etcd.leader or "") if topology.etcd else None,
        already_out=unhealthy | {name for name, claim in claims.items() if is_out(claim)},
        unavailable=unavailable,
        busy={name: why for name, why in busy.items() if why},
        left_out={name for name, claim in claims.items() if claim.is_maintenance and not claim.run},
        failed={each.name for each in record.missed.values()},
        demands=demands,
        allowed=allowed,
        blocked_at_start={record.pending[uid] for uid in record.blocked if uid in record.pending},
        has_drain_limit=has_drain_limit,
        hosts_offramp=seen.hosts_offramp,
        is_upgrade=kind_of(record.spec.work).changes_version,
        troubled=troubled - unavailable.keys() - unhealthy,
    )


def _members(topology: Topology) -> dict[str, str]:
    """Returns the Nodes' names by member ID. A doubtful match is left for admission to refuse."""
    names = {}
    for member in topology.matcher.members:
        try:
            if node := topology.matcher.node_of(member):
                names[member.id] = node.name
        except Refused:
            continue
    return names


def _is_healthy(topology: Topology, member_id: str) -> bool:
    member = topology.member(member_id)
    return member is not None and member.healthy


def _why_busy(node: Node, claim: Claim | None, record: BatchRecord, seen: BatchObservation) -> str:
    if claim is None:
        return f"{tool} is working on it" if (tool := other_tool(node)) else ""
    if not claim.is_maintenance or claim.maintenance is None:
        return "it is being removed"
    action = claim.maintenance.work.action
    if action != record.spec.work.action or node.name in seen.being_maintained:
        return describe_claim(claim)
    return ""


def _why_repair_has(
    node: Node, member: Member | None, claim: Claim | None, groups: Collection[NodeGroup]
) -> str:
    for group in groups:
        if group.spec and group.spec.repair and group.spec.selector.matches(node.labels):
            problem = problem_of(group.spec.repair, node, member)
            if (claim and claim.is_repair) or (problem and not why_left_alone(node, claim)):
                return f"it is unhealthy, and the repair of group {group.name} goes first"
    return ""
