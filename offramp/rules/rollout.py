"""A group's next moves: whom to remove, where to add, or what to wait for.

Two numbers bound every move. The group never has more than replicas + surge machines, and
no available machine leaves if that would take it under replicas - unavailable.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from offramp.model.cluster import Role
from offramp.model.etcd import EtcdView
from offramp.model.group import GroupSpec
from offramp.model.status import Blocker
from offramp.model.wording import some
from offramp.rules.quorum import why_member_must_stay, why_none_may_join
from offramp.rules.victim import Seat, emptiest_zone, victims_in_order


@dataclass(frozen=True)
class Standing:
    """Where a group stands. A machine is in exactly one of `seats`, `leaving` and `joining`."""

    spec: GroupSpec
    seats: Sequence[Seat]
    leaving: Sequence[str] = ()
    joining: Sequence[str] = ()
    """The zones of machines being added."""
    lost: Sequence[Seat] = ()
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
            len(self.seats) + len(self.joining) != self.spec.replicas
            or any(seat.must_go for seat in self.seats)
            or bool(self.lost)
        )

    @property
    def at_rest(self) -> bool:
        return not (self.wants_change or self.leaving or self.joining)


@dataclass
class Moves:
    remove: list[tuple[Seat, str]] = field(default_factory=list)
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


def next_moves(standing: Standing) -> Moves:
    if not standing.wants_change:
        return Moves()
    if standing.spec.role is Role.CONTROL_PLANE:
        return _control_plane(standing)
    return _within_limits(standing, _pace(standing))


def _pace(standing: Standing) -> int:
    """How many workers may be leaving at once. This also bounds a plain scale-down."""
    spec = standing.spec
    size = max(spec.replicas, standing.size_before)
    unavailable = resolve(spec.rollout.max_unavailable, size, round_up=False)
    replacing = spec.replicas > 0 and any(seat.must_go for seat in standing.seats)
    return max(1, unavailable + (surge_and_unavailable(spec)[0] if replacing else 0))


def _control_plane(standing: Standing) -> Moves:
    view = standing.etcd
    if standing.joining:
        return Moves()
    if repair := _repair(standing):
        return Moves(remove=[repair])
    if standing.leaving and not _removal_needs_a_member(standing):
        return Moves()
    if component := standing.missing_controller:
        message = f"no control-plane machine has a working {component}"
        remedy = f"Mend it first: kubectl -n kube-system describe pods -l component={component}"
        return Moves(
            blockers=[Blocker(kind="quorum", name=component, message=message, remedy=remedy)]
        )
    if view and standing.lost:
        stuck = (_etcd_needs(view, seat) for seat in standing.lost)
        return Moves(blockers=[blocker for blocker in stuck if blocker][:1])
    moves = _within_limits(standing, pace=1)
    if moves.add and not (why := view and why_none_may_join(view)):
        return Moves(add=moves.add[:1])
    if moves.add:
        remedy = "Mend that member, or remove it: offramp remove <its Node, or member/<id>>"
        return Moves(blockers=[Blocker(kind="etcd", name="join", message=why, remedy=remedy)])
    return moves


def _removal_needs_a_member(standing: Standing) -> bool:
    """A repair has overtaken it, and has left fewer voters than it was admitted with."""
    view = standing.etcd
    return view is not None and len(view.voters) - 1 < standing.voters_promised


def _repair(standing: Standing) -> tuple[Seat, str] | None:
    """A dead member leaves before any is added, and may overtake a stuck removal."""
    view = standing.etcd
    if view is None:
        return None
    doomed = [*standing.lost]
    surplus = len(standing.seats) > standing.spec.replicas
    for seat in standing.seats:
        # One failed probe may be a restart. That costs only a machine that was going anyway.
        going = (
            surplus or standing.can_create
            if seat.must_go
            else surplus and not _better_victim(standing.seats)
        )
        if seat.dead and (going or not (seat.node.ready or seat.newcomer)):
            doomed.append(seat)
    for seat, why in victims_in_order(doomed, standing.spec.zones):
        member = view.member(seat.member_id)
        if member is None or why_member_must_stay(view, member) is None:
            return seat, why
    return None


def _better_victim(seats: Sequence[Seat]) -> bool:
    return any(seat.must_go or seat.marked for seat in seats)


def _within_limits(standing: Standing, pace: int) -> Moves:
    spec, seats = standing.spec, standing.seats
    lasting = [seat for seat in seats if not seat.must_go]
    if len(lasting) <= spec.replicas and (
        bad := [seat for seat in lasting if seat.newcomer and seat.sick]
    ):
        return Moves(blockers=[_bad_newcomer(seat) for seat in bad[:5]])
    surge, unavailable = surge_and_unavailable(spec)
    moves = Moves()

    missing = spec.replicas - len(lasting) - len(standing.joining)
    room = spec.replicas + surge - len(seats) - len(standing.joining) - len(standing.leaving)
    if missing > 0 and not standing.can_create:
        return Moves(blockers=[_cannot_create()])
    zones = [seat.zone for seat in lasting] + [*standing.joining]
    everyone = [seat.zone for seat in seats] + [*standing.joining]
    for _ in range(min(missing, room)):
        moves.add.append(emptiest_zone(spec.zones, zones + moves.add, everyone + moves.add))

    surplus, too_many = len(seats) - spec.replicas, len(lasting) - spec.replicas
    spare = sum(seat.available for seat in seats) - max(spec.replicas - unavailable, 0)
    waits: Blocker | None = None
    all_available, victims = (
        all(seat.available for seat in seats),
        victims_in_order(seats, spec.zones),
    )

    def busy() -> bool:
        return bool(moves.add or moves.remove or standing.joining or standing.leaving)

    while len(standing.leaving) + len(moves.remove) < pace:
        # Once none can be spared, the only reason to look further is to name a blocker.
        if (spare <= 0 and all_available and busy()) or not (victim := next(victims, None)):
            break
        seat, why = victim
        # A machine that could stay gives way only if it is worse than one that is going.
        over = surplus if seat.marked or seat.sick else too_many
        if not seat.must_go and (over <= 0 or _only_probe_failed(seat, seats)):
            continue
        if seat.available and spare <= 0:
            waits = waits or _too_few(standing)
        elif unsafe := _etcd_needs(standing.etcd, seat):
            waits = waits or unsafe
        else:
            moves.remove.append((seat, why))
            surplus, spare = surplus - 1, spare - seat.available
            too_many -= not seat.must_go
    if waits and not busy():
        moves.blockers.append(waits)
    return moves


def _only_probe_failed(seat: Seat, seats: Sequence[Seat]) -> bool:
    return seat.dead and seat.node.ready and not seat.marked and _better_victim(seats)


def _etcd_needs(view: EtcdView | None, seat: Seat) -> Blocker | None:
    member = view.member(seat.member_id) if view else None
    if view and member and (why := why_member_must_stay(view, member)):
        remedy = "Mend or remove the unhealthy members."
        return Blocker(kind="quorum", name=seat.node.name, message=why, remedy=remedy)
    return None


def _too_few(standing: Standing) -> Blocker:
    down = some(
        f"{seat.node.name} ({_why_unavailable(seat)})"
        for seat in standing.seats
        if not seat.available
    )
    return Blocker(
        kind="availability",
        name="maxUnavailable",
        message=f"no more machines may be unavailable; already down: {down or 'none'}",
        remedy="Mend those Nodes, replace them with offramp remove, or raise maxUnavailable.",
    )


def _why_unavailable(seat: Seat) -> str:
    return seat.sick or ("cordoned" if seat.node.cordoned else "not yet Ready for minReady")


def _bad_newcomer(seat: Seat) -> Blocker:
    name = seat.node.name
    return Blocker(
        kind="node",
        name=name,
        message=f"the new machine {name} has gone bad: {seat.sick}",
        remedy=f"Mend it, put the spec back, or replace it: offramp remove {name}",
    )


def _cannot_create() -> Blocker:
    return Blocker(
        kind="provider",
        name="create",
        message="the group needs a new machine, and has no provider that can create one",
        remedy="Set spec.provider to one that has a create command, or to a manual one.",
    )


def past_the_gate(victims: list[tuple[Seat, str]], gate_due: bool) -> list[tuple[Seat, str]]:
    """A health gate must not hold the repair that would let it pass."""
    return [(seat, why) for seat, why in victims if seat.dead or not gate_due]


def heirs(standing: Standing) -> list[str]:
    """Members in the order in which they will outlive the rollout, the longest-lived first."""
    order = [seat.member_id for seat, _ in victims_in_order(standing.seats, standing.spec.zones)]
    return [member_id for member_id in reversed(order) if member_id]


def purpose(standing: Standing) -> str:
    spec, before = standing.spec, standing.size_before
    if before != spec.replicas:
        return f"scale-{'down' if before > spec.replicas else 'up'} {before} → {spec.replicas}"
    if any(seat.outdated for seat in standing.seats):
        return f"rollout of {spec.version or 'a new template'}"
    return "replacement"
