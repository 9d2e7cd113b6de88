"""Playing a rollout forward through the real rules, as if every step succeeded."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from offramp.model.cluster import Node
from offramp.model.etcd import Member
from offramp.model.names import ZONE_LABEL
from offramp.model.status import Blocker
from offramp.rules.rollout import Standing, next_moves
from offramp.rules.victim import Seat

NEW = "new machine"


def forecast(standing: Standing) -> Iterator[tuple[Seat, str | None, Standing] | Blocker]:
    """Each move: the seat, why it leaves (None if it joins), and the standing before it."""
    standing, made = replace(standing, leaving=(), joining=()), 0
    while standing.wants_change:
        moves = next_moves(standing)
        if not moves.add and not moves.remove:
            yield from moves.blockers
            return
        for seat, why in moves.remove:
            yield seat, why, standing
            standing = after_removing(standing, seat)
        for zone in moves.add:
            made += 1
            name = f"{NEW} {made}"
            node = Node(name, name, datetime.max.replace(tzinfo=UTC), {ZONE_LABEL: zone})
            seat = Seat(node, member_id=name if standing.etcd else None)
            yield seat, None, standing
            standing = after_adding(standing, seat)


def after_removing(standing: Standing, seat: Seat) -> Standing:
    return replace(
        standing,
        seats=[other for other in standing.seats if other is not seat],
        lost=[other for other in standing.lost if other is not seat],
        etcd=standing.etcd.without(seat.member_id or "") if standing.etcd else None,
    )


def after_adding(standing: Standing, seat: Seat) -> Standing:
    view = standing.etcd
    if view and seat.member_id:
        view = view.plus(Member(seat.member_id, seat.node.name))
    return replace(standing, seats=[*standing.seats, seat], etcd=view)
