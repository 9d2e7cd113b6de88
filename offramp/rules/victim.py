"""Which machine leaves next, and where a new one goes. Ties never depend on chance."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from offramp.model.cluster import Node
from offramp.model.names import REMOVE_FIRST


@dataclass(frozen=True, slots=True)
class Seat:
    """One of a group's Nodes, with what the group knows of it."""

    node: Node
    outdated: str = ""
    sick: str = ""
    dead: bool = False
    """Its etcd member fails its probes."""
    member_id: str | None = None
    available: bool = True
    newcomer: bool = False
    evicted: bool = False
    """Somebody deleted the Node, and our finalizer holds it."""

    @property
    def marked(self) -> bool:
        return any(key in self.node.annotations for key in REMOVE_FIRST)

    @property
    def must_go(self) -> bool:
        return self.evicted or bool(self.outdated)


def victims_in_order(seats: Sequence[Seat], zones: Sequence[str]) -> Iterator[tuple[Seat, str]]:
    """Every seat with its reason, as each would be chosen once those before it had gone."""
    tiers: dict[tuple[bool, ...], dict[str, list[Seat]]] = {}
    for seat in sorted(seats, key=lambda seat: (seat.node.created, seat.node.name)):
        tier = (seat.evicted, seat.marked, seat.dead, bool(seat.sick), bool(seat.outdated))
        tiers.setdefault(tier, {}).setdefault(seat.node.zone, []).append(seat)
    overall = Counter(seat.node.zone for seat in seats)
    for _, pool in sorted(tiers.items(), key=lambda item: item[0], reverse=True):
        while pool:
            _, zone = min(
                (
                    (
                        not zones or zone in zones,
                        -len(queue),
                        -overall[zone],
                        queue[0].node.created,
                        queue[0].node.name,
                    ),
                    zone,
                )
                for zone, queue in pool.items()
            )
            seat = pool[zone].pop(0)
            yield seat, _why(seat, zones, spread=len(+overall) > 1)
            overall[zone] -= 1
            if not pool[zone]:
                del pool[zone]


def _why(seat: Seat, zones: Sequence[str], spread: bool) -> str:
    zone = seat.node.zone or "(none)"
    if seat.evicted:
        return "its Node was deleted"
    if seat.marked:
        return "annotated to be removed first"
    if seat.sick or seat.outdated:
        return seat.sick or seat.outdated
    if zones and zone not in zones:
        return f"zone {zone} is not one of the group's"
    return f"the oldest in the fullest zone, {zone}" if spread else "the oldest"


def emptiest_zone(zones: Sequence[str], lasting: Sequence[str], everyone: Sequence[str]) -> str:
    """The zone with the fewest machines that will last, then with the fewest of any kind."""
    return min(zones, key=lambda z: (lasting.count(z), everyone.count(z), z), default="")
