"""Which machine leaves next, and where a new one goes. Ties never depend on chance."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from offramp.model.cluster import Node
from offramp.model.names import REMOVE_FIRST


@dataclass(frozen=True)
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

    @cached_property
    def marked(self) -> bool:
        return any(key in self.node.annotations for key in REMOVE_FIRST)

    @cached_property
    def must_go(self) -> bool:
        return self.evicted or bool(self.outdated)

    @cached_property
    def tier(self) -> tuple[bool, ...]:
        """Higher tiers leave first."""
        return self.evicted, self.marked, self.dead, bool(self.sick), bool(self.outdated)

    @cached_property
    def zone(self) -> str:
        return self.node.zone

    @cached_property
    def age(self) -> tuple[datetime, str]:
        return self.node.created, self.node.name


def victims_in_order(seats: Sequence[Seat], zones: Sequence[str]) -> Iterator[tuple[Seat, str]]:
    """Every seat with its reason, as each would be chosen once those before it had gone."""
    overall = Counter(map(attrgetter("zone"), seats))
    for tier in sorted(set(map(attrgetter("tier"), seats)), reverse=True):
        pool: dict[str, list[Seat]] = defaultdict(list)
        for seat in sorted((seat for seat in seats if seat.tier == tier), key=attrgetter("age")):
            pool[seat.zone].append(seat)
        while pool:
            *_, zone = min(
                (not zones or zone in zones, -len(queue), -overall[zone], queue[0].age, zone)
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
