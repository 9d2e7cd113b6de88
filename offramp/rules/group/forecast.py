"""Simulates a rollout with the real rules, assuming that every step succeeds."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from offramp.model.etcd import Member
from offramp.model.kubernetes import Node
from offramp.model.names import ZONE_LABEL
from offramp.model.status import Blocker
from offramp.rules.group.moves import GroupState, next_moves
from offramp.rules.group.victims import GroupMachine

NEW = "new machine"


def forecast(state: GroupState) -> Iterator[tuple[GroupMachine, str | None, GroupState] | Blocker]:
    """Yields each move as the machine, why it leaves (None if it joins), and the state before."""
    state, added = replace(state, leaving=(), joining=()), 0
    while state.wants_change:
        moves = next_moves(state)
        if not moves.add and not moves.remove:
            yield from moves.blockers
            return
        for machine, why in moves.remove:
            yield machine, why, state
            state = after_removing(state, machine)
        for zone in moves.add:
            added += 1
            name = f"{NEW} {added}"
            node = Node(name, name, datetime.max.replace(tzinfo=UTC), {ZONE_LABEL: zone})
            machine = GroupMachine(node, member_id=name if state.etcd else None)
            yield machine, None, state
            state = after_adding(state, machine)


def after_removing(state: GroupState, machine: GroupMachine) -> GroupState:
    return replace(
        state,
        machines=[other for other in state.machines if other is not machine],
        lost=[other for other in state.lost if other is not machine],
        etcd=state.etcd.without(machine.member_id or "") if state.etcd else None,
    )


def after_adding(state: GroupState, machine: GroupMachine) -> GroupState:
    view = state.etcd
    if view and machine.member_id:
        view = view.plus(Member(machine.member_id, machine.node.name))
    return replace(state, machines=[*state.machines, machine], etcd=view)
