"""One reconcile of a group, which turns what was observed into what must be written."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime

from offramp.model.blocker import Blocker
from offramp.model.config import Config, Phase, RebootPolicy
from offramp.model.errors import Refused
from offramp.model.group import NodeGroup, RepairStep
from offramp.model.kubernetes import LONG_AGO, Node
from offramp.model.maintenance import RETURN, MaintenanceRequest, Work
from offramp.model.names import REBOOT_ANNOTATION
from offramp.model.node import Expected, Machine, RemovalRequest
from offramp.model.plan import Finding
from offramp.model.provider import REBOOT
from offramp.model.repair import Attempt
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, Leaving, Rebooting
from offramp.model.wording import count
from offramp.rules.drain.workloads import recovery_blocker
from offramp.rules.group.children import Children
from offramp.rules.group.inventory import Inventory, provider_of, take_inventory
from offramp.rules.group.moves import (
    leader_candidates,
    next_moves,
    purpose,
    victims_needing_no_hooks,
)
from offramp.rules.group.reboots import next_reboots
from offramp.rules.group.repairs import (
    call_off_repairs,
    reboot_work,
    repair_facts,
    undecided_replacements,
)
from offramp.rules.group.validation import ambiguous, why_group_is_invalid
from offramp.rules.group.victims import GroupMachine
from offramp.rules.repair.decision import REPAIR, decide_repair
from offramp.rules.topology import Topology


@dataclass(frozen=True)
class GroupObservation:
    cluster: str
    cluster_uid: str
    config: Config
    now: datetime
    group: NodeGroup | None
    all_groups: Collection[NodeGroup]
    record: GroupRecord
    children: Children
    topology: Topology
    not_recovered: Collection[str] = ()
    watched_since: datetime = LONG_AGO
    """Since when this service has looked at the group without a break."""


@dataclass
class GroupDecision:
    record: GroupRecord
    blockers: list[Blocker]
    inventory: Inventory | None = None
    """The inventory is None if the group is invalid or deleted."""
    done: bool = False
    refused: str = ""
    purpose: str = ""
    progressing: bool = False
    """True if the group has work to do and has not been stopped."""
    awaits_hooks: bool = False
    called_off: dict[str, str] = field(default_factory=dict)
    new_children: list[Leaving | Joining | Rebooting] = field(default_factory=list)


def decide(seen: GroupObservation, new_id: Callable[[], str]) -> GroupDecision:
    group, children = seen.group, seen.children
    record = children.settle(seen.record, seen.topology.nodes)
    decision = GroupDecision(record, children.blockers(record), done=not children.running)
    if group is None or group.deleting:
        # Deleting a group removes no machine, and running children are allowed to finish.
        was_deleted = group or record.object_uid
        decision.purpose = "the group was deleted" if was_deleted else "no spec to meet"
        if not children.running:
            record.leaving, record.rebooting = {}, {}
        return decision
    if isinstance(inventory := _inventory(seen, group, record), Finding):
        decision.refused = inventory.message
        decision.blockers.append(Blocker(**dict(inventory)))
        return decision
    decision.inventory = inventory
    decision.record = record = inventory.record
    if inventory.state.at_rest:
        _add_repairs(seen, inventory, decision)  # This only notes that a Node has recovered.
        decision.purpose = f"{count(len(inventory.state.machines), 'machine')}, as the spec asks"
        record.stopped = ""
        if decision.done:
            record.await_shutdown, record.surge, record.recovering = None, False, []
            record.by, record.reason, record.waived, record.approved = "", "", {}, {}
            record.spec = record.spec if group.uid else None
        return decision
    decision.done, decision.progressing = False, not record.stopped
    decision.purpose = _purpose(inventory)
    children.keep_wanted(record, inventory.state.missing)
    if inventory.blocker:
        decision.blockers.insert(0, inventory.blocker)
    elif not children.called_off(record):
        _add_moves(seen, inventory, decision, new_id)
        _add_reboots(seen, inventory, decision)
    _add_repairs(seen, inventory, decision)
    decision.called_off = children.called_off(record)
    return decision


def _purpose(inventory: Inventory) -> str:
    reason = inventory.record.reason
    return purpose(inventory.state) + (f" ({reason})" if reason else "")


def _inventory(
    seen: GroupObservation, group: NodeGroup, record: GroupRecord
) -> Inventory | Finding:
    """Returns a finding if the group is invalid."""
    if invalid := why_group_is_invalid(group, seen.all_groups, seen.topology, seen.config):
        return invalid
    provider = provider_of(seen.config, group)
    can_create = provider is not None and seen.config.providers[provider].can("create")
    victims, voters = seen.children.victims, seen.children.voters_promised
    if any(each.member_id and not seen.topology.member(each.member_id) for each in victims):
        voters = 0  # A member has gone since its claim was read, and that removal needs none.
    try:
        return take_inventory(
            group,
            record,
            seen.topology,
            victims,
            can_create,
            seen.now,
            voters,
            seen.children.maintenances,
            seen.children.waiting,
        )
    except Refused as refusal:
        return ambiguous(refusal)


def _add_moves(
    seen: GroupObservation, inventory: Inventory, decision: GroupDecision, new_id: Callable[[], str]
) -> None:
    state, record, moves = inventory.state, inventory.record, next_moves(inventory.state)
    decision.blockers += moves.blockers
    victims = victims_needing_no_hooks(moves.remove, record.hooks_due)
    if victims != moves.remove:
        hooks = seen.config.hooks_in(Phase.BETWEEN_NODES)
        decision.awaits_hooks = any(hook.name not in record.released for hook in hooks)
        if not decision.awaits_hooks:
            victims = moves.remove
            record.hooks_due = False
            record.hook_blocker = None
            record.released = []
        elif record.hook_blocker and record.hook_blocker.name not in record.released:
            decision.blockers.append(record.hook_blocker)
    if not seen.not_recovered:
        record.recovering = []
    elif not all(machine.member_is_dead for machine, _ in victims):
        # New machines are still added, since the workloads may be waiting for their room.
        victims = [(machine, why) for machine, why in victims if machine.member_is_dead]
        decision.blockers.append(recovery_blocker(f"group/{record.name}", seen.not_recovered))
    for machine, why in victims[: record.room_for()]:
        record.leaving[machine.node.uid] = Leaving(
            request=_removal(seen, inventory, machine, why),
            is_surplus=not (machine.must_go or machine.unhealthy),
        )
        decision.new_children.append(record.leaving[machine.node.uid])
    members = [member.id for member in state.etcd.members] if state.etcd else None
    wanted = max(state.missing - undecided_replacements(record, seen.children), 0)
    for zone in moves.add[: min(wanted, record.room_for(state.spec.template))]:
        request = _addition(seen, inventory, zone, new_id())
        name = request.machine.node
        record.joining[name] = Joining(
            request=request, node=name, members_before=members, decided_at=seen.now
        )
        decision.new_children.append(record.joining[name])


def _add_reboots(seen: GroupObservation, inventory: Inventory, decision: GroupDecision) -> None:
    record, provider = inventory.record, provider_of(seen.config, seen.group)
    can_reboot = provider is not None and seen.config.providers[provider].can(REBOOT)
    machines, blockers = next_reboots(inventory.state, can_reboot)
    decision.blockers += blockers
    work = Work(action=REBOOT, reboot=RebootPolicy.ALWAYS)
    for node in (machine.node for machine in machines[: record.room_for()]):
        request = _maintenance(
            seen, inventory, node, work, f"it has the annotation {REBOOT_ANNOTATION}"
        )
        record.rebooting[node.uid] = Rebooting(request=request)
        decision.new_children.append(record.rebooting[node.uid])


def _add_repairs(seen: GroupObservation, inventory: Inventory, decision: GroupDecision) -> None:
    record, provider = (
        inventory.record,
        seen.config.providers.get(provider_of(seen.config, seen.group) or ""),
    )
    facts = repair_facts(
        inventory, seen.children, seen.topology, provider, seen.watched_since, seen.now
    )
    if facts is None:
        return
    repair = decide_repair(facts, record.repair)
    record.repair = repair.memory
    call_off_repairs(record, seen.children, repair.unwanted)
    if inventory.blocker:
        return
    decision.blockers[:0] = repair.blockers
    if node := repair.put_back:
        request = _maintenance(seen, inventory, node, Work(action=RETURN), "it has recovered")
        record.rebooting[node.uid] = Rebooting(request=request.but(is_repair=True, reason=REPAIR))
        decision.new_children.append(record.rebooting[node.uid])
    if repair.start is None:
        return
    step, node, why = repair.start
    marks = {"is_repair": True, "reason": f"{REPAIR}, as {why}"}
    reboot = next((e for e in record.rebooting.values() if e.request.target == node.name), None)
    if reboot and not reboot.request.is_repair:
        reboot.called_off = True  # It is still waiting, and makes way.
        return
    if step is RepairStep.REPLACE:
        if reboot:
            reboot.interrupted = True  # The removal takes over its claim, which ends it.
        record.leaving[node.uid] = Leaving(
            request=_removal(seen, inventory, GroupMachine(node), why).but(**marks)
        )
        decision.new_children.append(record.leaving[node.uid])
    elif not reboot and (work := reboot_work(provider)):
        record.rebooting[node.uid] = Rebooting(
            request=_maintenance(seen, inventory, node, work, why).but(**marks)
        )
        decision.new_children.append(record.rebooting[node.uid])
    record.repair.attempts.append(
        Attempt(step=step, node=node.name, node_uid=node.uid, at=seen.now)
    )


def _maintenance(
    seen: GroupObservation, inventory: Inventory, node: Node, work: Work, why: str
) -> MaintenanceRequest:
    return MaintenanceRequest(
        cluster=seen.cluster,
        target=node.name,
        provider=provider_of(seen.config, seen.group),
        expected=Expected(cluster_uid=seen.cluster_uid, node_uid=node.uid),
        by=f"group/{inventory.record.name}",
        chosen_because=why,
        group=inventory.record.name,
        work=work.but(min_ready=inventory.state.spec.rollout.min_ready),
    )


def _removal(
    seen: GroupObservation, inventory: Inventory, machine: GroupMachine, why: str
) -> RemovalRequest:
    state, record, node = inventory.state, inventory.record, machine.node
    lost = machine in state.lost
    has_node = not lost and seen.topology.node(node.name) is not None
    return RemovalRequest(
        cluster=seen.cluster,
        target=f"member/{machine.member_id}" if lost else node.name,
        provider=provider_of(seen.config, seen.group) or "",
        expected=Expected(cluster_uid=seen.cluster_uid, node_uid=node.uid if has_node else None),
        by=f"group/{record.name}",
        reason=_purpose(inventory),
        chosen_because=why,
        group=record.name,
        machine=record.nodes[node.uid].machine if lost else None,
        successors=leader_candidates(state) if state.etcd else [],
        await_shutdown=record.await_shutdown,
        surge=record.surge,
    )


def _addition(
    seen: GroupObservation, inventory: Inventory, zone: str, operation_id: str
) -> AdditionRequest:
    spec, group = inventory.state.spec, inventory.record.name
    oldest = min(inventory.nodes, key=lambda node: node.created, default=None)
    name = f"{group[:50].replace('.', '-')}-{operation_id[:6]}"
    version = spec.version or (oldest.version if oldest else "")
    return AdditionRequest(
        cluster=seen.cluster,
        group=group,
        operation_id=operation_id,
        machine=Machine(node=name, role=spec.role, version=version, zone=zone),
        provider=provider_of(seen.config, seen.group) or "",
        template=spec.template,
        labels=spec.selector.labels(),
        exact_version=spec.version is not None,
        min_ready=spec.rollout.min_ready,
        join_timeout=spec.rollout.join_timeout,
        reason=_purpose(inventory),
    )
