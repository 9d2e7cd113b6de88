"""Simulates a rollout with the real rules, assuming that every step succeeds."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count, islice, takewhile, zip_longest

from offramp.model.blocker import Blocker
from offramp.model.etcd import Member
from offramp.model.kubernetes import Node, Role
from offramp.model.names import ZONE_LABEL
from offramp.rules.group.moves import (
    GroupState,
    Moves,
    next_moves,
    spare_machines,
    surge_and_unavailable,
    zones_for,
)
from offramp.rules.group.victims import GroupMachine, victims_in_order

NEW = "new machine"
Move = tuple[GroupMachine, str | None, GroupState]
"""The machine, why it leaves (None if it joins), and the state before."""
_EXACT_UP_TO = 200
_LAST_MOVES = 4


def forecast(state: GroupState, exact_up_to: int = _EXACT_UP_TO) -> Iterator[Move | Blocker]:
    """Each round of the rules reads every machine, so a large plan skips its routine rounds."""
    state = replace(state, leaving=(), joining=())
    names = (f"{NEW} {number}" for number in count(1))
    is_large = state.spec.role is Role.WORKER and len(state.machines) > exact_up_to
    while state.wants_change:
        moves = next_moves(state)
        if not moves.add and not moves.remove:
            yield from moves.blockers
            return
        joining = [_new_machine(next(names), zone, state) for zone in moves.add]
        if not is_large:
            for machine, why in moves.remove:
                yield machine, why, state
                state = after_removing(state, machine)
            for machine in joining:
                yield machine, None, state
                state = after_adding(state, machine)
            continue
        yield from ((machine, why, state) for machine, why in moves.remove)
        yield from ((machine, None, state) for machine in joining)
        state = _after_all(state, moves, joining)
        if any(machine.available for machine, _ in moves.remove):  # So the limits allow progress.
            moves = _routine_moves(state)
            joining = [_new_machine(next(names), zone, state) for zone in moves.add]
            for new, (machine, why) in zip_longest(joining, moves.remove):
                yield from [(new, None, state)] if new else []
                yield machine, why, state
            state = _after_all(state, moves, joining)


def _routine_moves(state: GroupState) -> Moves:
    """The removals, or the replacements, that are sure to come next in a worker group."""
    surplus = len(state.machines) - state.spec.replicas - surge_and_unavailable(state.spec)[0]
    replaces = surplus < 0 and state.can_create
    most = state.missing if replaces else min(surplus, spare_machines(state))
    needs_reason = replaces or any(machine.must_go for machine in state.machines)
    if any(machine.newcomer and machine.unhealthy for machine in state.machines):
        return Moves()
    victims = takewhile(
        lambda each: not each[0].in_maintenance and (each[0].must_go or not needs_reason),
        victims_in_order(state.machines, state.spec.zones),
    )
    remove = list(islice(victims, max(most - _LAST_MOVES, 0)))
    return Moves(remove, zones_for(state, len(remove) if replaces else 0))


def _new_machine(name: str, zone: str, state: GroupState) -> GroupMachine:
    node = Node(name, name, datetime.max.replace(tzinfo=UTC), {ZONE_LABEL: zone})
    return GroupMachine(node, member_id=name if state.etcd else None)


def _after_all(state: GroupState, moves: Moves, joining: list[GroupMachine]) -> GroupState:
    gone = {machine.node.uid for machine, _ in moves.remove}
    staying = [machine for machine in state.machines if machine.node.uid not in gone]
    return replace(state, machines=[*staying, *joining])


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
