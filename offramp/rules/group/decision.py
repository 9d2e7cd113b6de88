"""One reconcile of a group, which turns what was observed into what must be written."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime

from offramp.model.config import Config, Phase, RebootPolicy
from offramp.model.errors import Refused
from offramp.model.group import NodeGroup
from offramp.model.maintenance import REBOOT, MaintenanceRequest, Work
from offramp.model.names import REBOOT_ANNOTATION
from offramp.model.node import Expected, Machine, RemovalRequest
from offramp.model.plan import Finding
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, Leaving, Rebooting
from offramp.model.status import Blocker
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
from offramp.rules.group.validation import ambiguous, why_group_is_invalid
from offramp.rules.group.victims import GroupMachine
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
    called_off: list[str] = field(default_factory=list)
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
        decision.purpose = f"{count(len(inventory.state.machines), 'machine')}, as the spec asks"
        record.stopped = ""
        if decision.done:
            record.await_shutdown, record.surge, record.recovering = None, False, []
            record.by, record.reason, record.waived, record.approved = "", "", {}, {}
            record.spec = record.spec if group.uid else None
        return decision
    decision.done, decision.progressing = False, not record.stopped
    decision.purpose = _purpose(inventory)
    decision.called_off = children.keep_wanted(record, inventory.state.missing)
    if inventory.blocker:
        decision.blockers.insert(0, inventory.blocker)
    elif not decision.called_off:
        _add_moves(seen, inventory, decision, new_id)
        _add_reboots(seen, inventory, decision)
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
    for zone in moves.add[: record.room_for(state.spec.template)]:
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
    for node in (machine.node for machine in machines[: record.room_for()]):
        request = MaintenanceRequest(
            cluster=seen.cluster,
            target=node.name,
            provider=provider,
            expected=Expected(cluster_uid=seen.cluster_uid, node_uid=node.uid),
            by=f"group/{record.name}",
            chosen_because=f"it has the annotation {REBOOT_ANNOTATION}",
            group=record.name,
            work=Work(
                action=REBOOT,
                reboot=RebootPolicy.ALWAYS,
                min_ready=inventory.state.spec.rollout.min_ready,
            ),
        )
        record.rebooting[node.uid] = Rebooting(request=request)
        decision.new_children.append(record.rebooting[node.uid])


def _removal(
    seen: GroupObservation, inventory: Inventory, machine: GroupMachine, why: str
) -> RemovalRequest:
    state, record, node = inventory.state, inventory.record, machine.node
    lost = machine in state.lost
    return RemovalRequest(
        cluster=seen.cluster,
        target=f"member/{machine.member_id}" if lost else node.name,
        provider=provider_of(seen.config, seen.group) or "",
        expected=Expected(cluster_uid=seen.cluster_uid, node_uid=None if lost else node.uid),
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
