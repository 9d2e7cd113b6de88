"""A group's next moves: whom to remove, where to add, or what to wait for.

Two numbers bound every move. The group never has more than replicas + surge machines, and
no available machine leaves if that would take it under replicas - unavailable.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from offramp.model.etcd import EtcdView
from offramp.model.group import GroupSpec
from offramp.model.kubernetes import Role
from offramp.model.status import Blocker
from offramp.model.wording import join_some
from offramp.rules.etcd.quorum import why_member_must_stay, why_none_may_join
from offramp.rules.group.victims import GroupMachine, emptiest_zone, victims_in_order


@dataclass(frozen=True)
class GroupState:
    """Where a group stands. A machine is in exactly one of `machines`, `leaving` and `joining`."""

    spec: GroupSpec
    machines: Sequence[GroupMachine]
    leaving: Sequence[str] = ()
    joining: Sequence[str] = ()
    """The zones of machines being added."""
    lost: Sequence[GroupMachine] = ()
    """Dead members whose Node has vanished."""
    etcd: EtcdView | None = None
    size_before: int = 0
    can_create: bool = True
    voters_promised: int = 0
    """How many voters must remain after the removal that is under way."""
    missing_controller: str | None = None
    """A control-plane component that works on no machine."""

    @property
    def wants_change(self) -> bool:
        return (
            len(self.machines) + len(self.joining) != self.spec.replicas
            or any(machine.must_go for machine in self.machines)
            or bool(self.lost)
        )

    @property
    def at_rest(self) -> bool:
        return not (self.wants_change or self.leaving or self.joining)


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
        return _control_plane(state)
    return _within_limits(state, _pace(state))


def _pace(state: GroupState) -> int:
    """How many workers may be leaving at once. This also bounds a plain scale-down."""
    spec = state.spec
    size = max(spec.replicas, state.size_before)
    unavailable = resolve(spec.rollout.max_unavailable, size, round_up=False)
    replacing = spec.replicas > 0 and any(machine.must_go for machine in state.machines)
    return max(1, unavailable + (surge_and_unavailable(spec)[0] if replacing else 0))


def _control_plane(state: GroupState) -> Moves:
    view = state.etcd
    if state.joining:
        return Moves()
    if repair := _repair(state):
        return Moves(remove=[repair])
    if state.leaving and not _removal_needs_a_member(state):
        return Moves()
    if component := state.missing_controller:
        message = f"no control-plane machine has a working {component}"
        remedy = f"Mend it first: kubectl -n kube-system describe pods -l component={component}"
        return Moves(
            blockers=[Blocker(kind="quorum", name=component, message=message, remedy=remedy)]
        )
    if view and state.lost:
        stuck = (_etcd_needs(view, machine) for machine in state.lost)
        return Moves(blockers=[blocker for blocker in stuck if blocker][:1])
    moves = _within_limits(state, pace=1)
    if moves.add and not (why := view and why_none_may_join(view)):
        return Moves(add=moves.add[:1])
    if moves.add:
        remedy = "Mend that member, or remove it: offramp remove <its Node, or member/<id>>"
        return Moves(blockers=[Blocker(kind="etcd", name="join", message=why, remedy=remedy)])
    return moves


def _removal_needs_a_member(state: GroupState) -> bool:
    """A repair has overtaken it, and has left fewer voters than it was admitted with."""
    view = state.etcd
    return view is not None and len(view.voters) - 1 < state.voters_promised


def _repair(state: GroupState) -> tuple[GroupMachine, str] | None:
    """A dead member leaves before any is added, and may overtake a stuck removal."""
    view = state.etcd
    if view is None:
        return None
    doomed = [*state.lost]
    surplus = len(state.machines) > state.spec.replicas
    for machine in state.machines:
        # One failed probe may be a restart. That costs only a machine that was going anyway.
        going = (
            surplus or state.can_create
            if machine.must_go
            else surplus and not _better_victim(state.machines)
        )
        if machine.member_is_dead and (going or not (machine.node.ready or machine.newcomer)):
            doomed.append(machine)
    for machine, why in victims_in_order(doomed, state.spec.zones):
        member = view.member(machine.member_id)
        if member is None or why_member_must_stay(view, member) is None:
            return machine, why
    return None


def _better_victim(machines: Sequence[GroupMachine]) -> bool:
    return any(machine.must_go or machine.remove_first for machine in machines)


def _within_limits(state: GroupState, pace: int) -> Moves:
    spec, machines = state.spec, state.machines
    lasting = [machine for machine in machines if not machine.must_go]
    if len(lasting) <= spec.replicas and (
        bad := [machine for machine in lasting if machine.newcomer and machine.unhealthy]
    ):
        return Moves(blockers=[_bad_newcomer(machine) for machine in bad[:5]])
    surge, unavailable = surge_and_unavailable(spec)
    moves = Moves()

    missing = spec.replicas - len(lasting) - len(state.joining)
    room = spec.replicas + surge - len(machines) - len(state.joining) - len(state.leaving)
    if missing > 0 and not state.can_create:
        return Moves(blockers=[_cannot_create()])
    zones = [machine.zone for machine in lasting] + [*state.joining]
    everyone = [machine.zone for machine in machines] + [*state.joining]
    for _ in range(min(missing, room)):
        moves.add.append(emptiest_zone(spec.zones, zones + moves.add, everyone + moves.add))

    surplus, too_many = len(machines) - spec.replicas, len(lasting) - spec.replicas
    spare = sum(machine.available for machine in machines) - max(spec.replicas - unavailable, 0)
    waits: Blocker | None = None
    all_available, victims = (
        all(machine.available for machine in machines),
        victims_in_order(machines, spec.zones),
    )

    def busy() -> bool:
        return bool(moves.add or moves.remove or state.joining or state.leaving)

    while len(state.leaving) + len(moves.remove) < pace:
        # Once none can be spared, the only reason to look further is to name a blocker.
        if (spare <= 0 and all_available and busy()) or not (victim := next(victims, None)):
            break
        machine, why = victim
        # A machine that could stay gives way only if it is worse than one that is going.
        over = surplus if machine.remove_first or machine.unhealthy else too_many
        if not machine.must_go and (over <= 0 or _only_probe_failed(machine, machines)):
            continue
        if machine.available and spare <= 0:
            waits = waits or _too_few(state)
        elif unsafe := _etcd_needs(state.etcd, machine):
            waits = waits or unsafe
        else:
            moves.remove.append((machine, why))
            surplus, spare = surplus - 1, spare - machine.available
            too_many -= not machine.must_go
    if waits and not busy():
        moves.blockers.append(waits)
    return moves


def _only_probe_failed(machine: GroupMachine, machines: Sequence[GroupMachine]) -> bool:
    return (
        machine.member_is_dead
        and machine.node.ready
        and not machine.remove_first
        and _better_victim(machines)
    )


def _etcd_needs(view: EtcdView | None, machine: GroupMachine) -> Blocker | None:
    member = view.member(machine.member_id) if view else None
    if view and member and (why := why_member_must_stay(view, member)):
        remedy = "Mend or remove the unhealthy members."
        return Blocker(kind="quorum", name=machine.node.name, message=why, remedy=remedy)
    return None


def _too_few(state: GroupState) -> Blocker:
    down = join_some(
        f"{machine.node.name} ({_why_unavailable(machine)})"
        for machine in state.machines
        if not machine.available
    )
    return Blocker(
        kind="availability",
        name="maxUnavailable",
        message=f"no more machines may be unavailable; already down: {down or 'none'}",
        remedy="Mend those Nodes, replace them with offramp remove, or raise maxUnavailable.",
    )


def _why_unavailable(machine: GroupMachine) -> str:
    return machine.unhealthy or (
        "cordoned" if machine.node.cordoned else "not yet Ready for minReady"
    )


def _bad_newcomer(machine: GroupMachine) -> Blocker:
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
    """A health gate must not hold the repair that would let it pass."""
    return [(machine, why) for machine, why in victims if machine.member_is_dead or not hooks_due]


def leader_candidates(state: GroupState) -> list[str]:
    """Members in the order in which they will outlive the rollout, the longest-lived first."""
    order = [machine.member_id for machine, _ in victims_in_order(state.machines, state.spec.zones)]
    return [member_id for member_id in reversed(order) if member_id]


def purpose(state: GroupState) -> str:
    spec, before = state.spec, state.size_before
    if before != spec.replicas:
        return f"scale-{'down' if before > spec.replicas else 'up'} {before} → {spec.replicas}"
    if any(machine.outdated for machine in state.machines):
        return f"rollout of {spec.version or 'a new template'}"
    return "replacement"
