"""A group's next moves: which machines to remove, where to add one, or what to wait for.

The group never has more than replicas + maxSurge machines, and no available machine leaves if
fewer than replicas - maxUnavailable would remain available.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from offramp.model.blocker import Blocker
from offramp.model.etcd import EtcdView
from offramp.model.group import GroupSpec
from offramp.model.kubernetes import Role
from offramp.model.wording import join_some
from offramp.rules.etcd.quorum import why_member_must_stay, why_none_may_join
from offramp.rules.group.victims import GroupMachine, emptiest_zones, victims_in_order
from offramp.rules.node.availability import IN_MAINTENANCE


@dataclass(frozen=True)
class GroupState:
    """A group's current state. A machine is in only one of `machines`, `leaving` and `joining`."""

    spec: GroupSpec
    machines: Sequence[GroupMachine]
    leaving: Sequence[str] = ()
    joining: Sequence[str] = ()
    """The zones of machines being added."""
    lost: Sequence[GroupMachine] = ()
    """The dead etcd members whose Node is gone."""
    etcd: EtcdView | None = None
    size_before: int = 0
    can_create: bool = True
    voters_promised: int = 0
    """How many voters must remain after the removal that is under way."""
    missing_controller: str | None = None
    """A control-plane component that works on no machine."""
    rebooting: Sequence[str] = ()
    """The machines that the group itself is rebooting."""
    ailing: Sequence[str] = ()
    """The machines that the group's repair is watching or working on."""
    all_leaving_wait: bool = False
    """True if no removal has begun. One that lacks a place may be waiting for a new machine."""

    @property
    def wants_change(self) -> bool:
        wrong_size = len(self.machines) + len(self.joining) != self.spec.replicas
        return wrong_size or bool(self.lost) or any(machine.must_go for machine in self.machines)

    @property
    def missing(self) -> int:
        """How many machines it would lack if all that must go had gone."""
        staying = sum(not machine.must_go for machine in self.machines)
        return self.spec.replicas - staying - len(self.joining)

    @property
    def at_rest(self) -> bool:
        reboots = self.rebooting or any(machine.wants_reboot for machine in self.machines)
        return not (self.wants_change or self.leaving or self.joining or reboots or self.ailing)


@dataclass
class Moves:
    remove: list[tuple[GroupMachine, str]] = field(default_factory=list)
    add: list[str] = field(default_factory=list)
    """A zone for each new machine."""
    blockers: list[Blocker] = field(default_factory=list)


def resolve(amount: int | str, of: int, round_up: bool) -> int:
    if isinstance(amount, int):
        return amount
    share = int(amount.rstrip("%")) * of / 100
    return math.ceil(share) if round_up else math.floor(share)


def surge_and_unavailable(spec: GroupSpec) -> tuple[int, int]:
    surge = resolve(spec.rollout.max_surge, spec.replicas, round_up=True)
    if spec.role is Role.CONTROL_PLANE:
        return (1, 0) if surge else (0, 1)
    unavailable = resolve(spec.rollout.max_unavailable, spec.replicas, round_up=False)
    return surge, unavailable if surge or unavailable else 1


def next_moves(state: GroupState) -> Moves:
    if not state.wants_change:
        return Moves()
    if state.spec.role is Role.CONTROL_PLANE:
        return _control_plane_moves(state)
    return _within_limits(state, _max_leaving(state))


def _max_leaving(state: GroupState) -> int:
    """Returns how many worker nodes may be leaving at once, also in a plain scale-down."""
    spec = state.spec
    size = max(spec.replicas, state.size_before)
    unavailable = resolve(spec.rollout.max_unavailable, size, round_up=False)
    replacing = spec.replicas > 0 and any(machine.must_go for machine in state.machines)
    return max(1, unavailable + (surge_and_unavailable(spec)[0] if replacing else 0))


def _control_plane_moves(state: GroupState) -> Moves:
    view = state.etcd
    if state.joining:
        return Moves()
    if repair := _dead_member_to_remove(state):
        return Moves(remove=[repair])
    lacks_a_machine = state.all_leaving_wait and len(state.machines) < _needed(state.spec)
    if state.leaving and not (lacks_a_machine or _removal_needs_a_member(state)):
        return Moves()
    for machine in state.machines:
        if machine.in_maintenance and (machine.node.cordoned or not machine.node.ready):
            return Moves(blockers=[_in_maintenance(machine)])
    if component := state.missing_controller:
        message = f"no control-plane machine has a working {component}"
        remedy = f"Mend it first: kubectl -n kube-system describe pods -l component={component}"
        blocker = Blocker(kind="quorum", name=component, message=message, remedy=remedy)
        return Moves(blockers=[blocker])
    if view and state.lost:
        stuck = (_quorum_blocker(view, machine) for machine in state.lost)
        return Moves(blockers=[blocker for blocker in stuck if blocker][:1])
    moves = _within_limits(state, max_leaving=1)
    if moves.add and not (why := view and why_none_may_join(view)):
        return Moves(add=moves.add[:1])
    if moves.add:
        remedy = "Mend that member, or remove it: offramp remove <its Node, or member/<id>>"
        return Moves(blockers=[Blocker(kind="etcd", name="join", message=why, remedy=remedy)])
    return moves


def _removal_needs_a_member(state: GroupState) -> bool:
    """True if a dead member was removed first, so this removal would leave too few voters."""
    view = state.etcd
    return view is not None and len(view.voters) - 1 < state.voters_promised


def _dead_member_to_remove(state: GroupState) -> tuple[GroupMachine, str] | None:
    """A dead member is removed before any is added, even while another removal is stuck."""
    view = state.etcd
    if view is None:
        return None
    candidates = [*state.lost]
    surplus = len(state.machines) > state.spec.replicas
    for machine in state.machines:
        # One failed probe may be a restart, so it only removes a machine that would leave anyway.
        if machine.must_go:
            going = surplus or state.can_create
        else:
            going = surplus and not _has_preferred_victim(state.machines)
        if machine.member_is_dead and (going or not (machine.node.ready or machine.newcomer)):
            candidates.append(machine)
    for machine, why in victims_in_order(candidates, state.spec.zones):
        member = view.member(machine.member_id)
        if member is None or why_member_must_stay(view, member) is None:
            return machine, why
    return None


def _has_preferred_victim(machines: Sequence[GroupMachine]) -> bool:
    return any(machine.must_go or machine.remove_first for machine in machines)


def _within_limits(state: GroupState, max_leaving: int) -> Moves:
    spec, machines = state.spec, state.machines
    staying = [machine for machine in machines if not machine.must_go]
    unhealthy = [machine for machine in staying if machine.newcomer and machine.unhealthy]
    if unhealthy and len(staying) <= spec.replicas:
        return Moves(blockers=[_unhealthy_newcomer(machine) for machine in unhealthy[:5]])
    surge, _ = surge_and_unavailable(spec)
    moves = Moves()

    missing = state.missing
    room = spec.replicas + surge - len(machines) - len(state.joining) - len(state.leaving)
    if missing > 0 and not state.can_create:
        return Moves(blockers=[_cannot_create()])
    moves.add = zones_for(state, min(missing, room))

    surplus, too_many = len(machines) - spec.replicas, len(staying) - spec.replicas
    spare = spare_machines(state)
    blocker: Blocker | None = None
    all_available = all(machine.available for machine in machines)
    victims = victims_in_order(machines, spec.zones)

    def busy() -> bool:
        return bool(moves.add or moves.remove or state.joining or state.leaving)

    while len(state.leaving) + len(moves.remove) < max_leaving:
        # Once no machine can be spared, the only reason to continue is to find a blocker to show.
        if (spare <= 0 and all_available and busy()) or not (victim := next(victims, None)):
            break
        machine, why = victim
        # An up-to-date machine leaves before an outdated one only if it is annotated or unhealthy.
        over = surplus if machine.remove_first or machine.unhealthy else too_many
        if not machine.must_go and (over <= 0 or _only_probe_failed(machine, machines)):
            continue
        if machine.in_maintenance:
            blocker = blocker or _in_maintenance(machine)
        elif machine.available and spare <= 0:
            blocker = blocker or too_few_available(state)
        elif unsafe := _quorum_blocker(state.etcd, machine):
            blocker = blocker or unsafe
        else:
            moves.remove.append((machine, why))
            surplus, spare = surplus - 1, spare - machine.available
            too_many -= not machine.must_go
    if blocker and not busy():
        moves.blockers.append(blocker)
    return moves


def zones_for(state: GroupState, new_machines: int) -> list[str]:
    if new_machines <= 0:
        return []
    lasting = [machine.zone for machine in state.machines if not machine.must_go]
    everyone = [machine.zone for machine in state.machines]
    zones = emptiest_zones(
        state.spec.zones, [*lasting, *state.joining], [*everyone, *state.joining]
    )
    return list(islice(zones, new_machines))


def spare_machines(state: GroupState) -> int:
    """How many more machines may become unavailable."""
    return sum(machine.available for machine in state.machines) - _needed(state.spec)


def _needed(spec: GroupSpec) -> int:
    return max(spec.replicas - surge_and_unavailable(spec)[1], 0)


def _only_probe_failed(machine: GroupMachine, machines: Sequence[GroupMachine]) -> bool:
    only_member_is_down = machine.member_is_dead and machine.node.ready
    return only_member_is_down and not machine.remove_first and _has_preferred_victim(machines)


def _quorum_blocker(view: EtcdView | None, machine: GroupMachine) -> Blocker | None:
    member = view.member(machine.member_id) if view else None
    if view and member and (why := why_member_must_stay(view, member)):
        remedy = "Mend or remove the unhealthy members."
        return Blocker(kind="quorum", name=machine.node.name, message=why, remedy=remedy)
    return None


def too_few_available(state: GroupState) -> Blocker:
    unavailable = [machine for machine in state.machines if not machine.available]
    down = join_some(f"{each.node.name} ({_why_unavailable(each)})" for each in unavailable)
    return Blocker(
        kind="availability",
        name="maxUnavailable",
        message=f"no more machines may be unavailable; already down: {down or 'none'}",
        remedy="Mend those Nodes, replace them with offramp remove, or raise maxUnavailable.",
    )


def _why_unavailable(machine: GroupMachine) -> str:
    otherwise = "cordoned" if machine.node.cordoned else "not yet Ready for minReady"
    return IN_MAINTENANCE if machine.in_maintenance else machine.unhealthy or otherwise


def _in_maintenance(machine: GroupMachine) -> Blocker:
    name = machine.node.name
    message, remedy = f"{name} is {IN_MAINTENANCE}", f"See how it goes: offramp status {name}"
    return Blocker(kind="availability", name=name, message=message, remedy=remedy)


def _unhealthy_newcomer(machine: GroupMachine) -> Blocker:
    name = machine.node.name
    return Blocker(
        kind="node",
        name=name,
        message=f"the new machine {name} has gone bad: {machine.unhealthy}",
        remedy=f"Mend it, put the spec back, or replace it: offramp remove {name}",
    )


def _cannot_create() -> Blocker:
    return Blocker(
        kind="provider",
        name="create",
        message="the group needs a new machine, and has no provider that can create one",
        remedy="Set spec.provider to one that has a create command, or to a manual one.",
    )


def victims_needing_no_hooks(
    victims: list[tuple[GroupMachine, str]], hooks_due: bool
) -> list[tuple[GroupMachine, str]]:
    """Between-nodes hooks never block a dead member's removal, which they may need to pass."""
    return [(machine, why) for machine, why in victims if machine.member_is_dead or not hooks_due]


def leader_candidates(state: GroupState) -> list[str]:
    """Returns the member IDs, with the one that stays longest first."""
    order = [machine.member_id for machine, _ in victims_in_order(state.machines, state.spec.zones)]
    return [member_id for member_id in reversed(order) if member_id]


def purpose(state: GroupState) -> str:
    spec, before = state.spec, state.size_before
    if before != spec.replicas:
        return f"scale-{'down' if before > spec.replicas else 'up'} {before} → {spec.replicas}"
    if any(machine.outdated for machine in state.machines):
        return f"rollout of {spec.version or 'a new template'}"
    if state.ailing:
        return f"repair of {join_some(state.ailing)}"
    return "replacement" if state.wants_change or state.leaving or state.joining else "reboots"


def moves_to_come(state: GroupState) -> int:
    """Counts the removals, additions and reboots that have not started yet."""
    staying = sum(not machine.must_go for machine in state.machines) + len(state.joining)
    going = sum(machine.must_go for machine in state.machines) + len(state.lost)
    reboots = sum(machine.wants_reboot and not machine.must_go for machine in state.machines)
    return going + abs(state.spec.replicas - staying) + reboots
