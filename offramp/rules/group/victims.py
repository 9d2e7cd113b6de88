"""Which machine leaves next, and which zone gets a new one. Ties are broken deterministically."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from offramp.model.kubernetes import Node
from offramp.model.names import REMOVE_FIRST


@dataclass(frozen=True)
class GroupMachine:
    """One of a group's Nodes, with what the group knows of it."""

    node: Node
    outdated: str = ""
    unhealthy: str = ""
    member_is_dead: bool = False
    """True if its etcd member fails its probes."""
    member_id: str | None = None
    available: bool = True
    newcomer: bool = False
    node_deleted: bool = False
    """True if the Node was deleted and Offramp's finalizer keeps it."""
    in_maintenance: bool = False
    """It is down on purpose, so it is unavailable, but neither unhealthy nor a victim."""
    wants_reboot: bool = False
    has_local_data: bool = False

    @cached_property
    def remove_first(self) -> bool:
        return any(key in self.node.annotations for key in REMOVE_FIRST)

    @cached_property
    def must_go(self) -> bool:
        return self.node_deleted or bool(self.outdated)

    @cached_property
    def priority(self) -> tuple[bool, ...]:
        """Machines with a higher priority leave first."""
        unhealthy, outdated = bool(self.unhealthy), bool(self.outdated)
        asked_for = self.node_deleted, self.remove_first
        return *asked_for, self.member_is_dead, unhealthy, outdated, not self.has_local_data

    @cached_property
    def zone(self) -> str:
        return self.node.zone

    @cached_property
    def age(self) -> tuple[datetime, str]:
        return self.node.created, self.node.name


def victims_in_order(
    machines: Sequence[GroupMachine], zones: Sequence[str]
) -> Iterator[tuple[GroupMachine, str]]:
    """Yields each machine with its reason, as it would be chosen once those before it had left."""
    zone_sizes = Counter(map(attrgetter("zone"), machines))
    for priority in sorted(set(map(attrgetter("priority"), machines)), reverse=True):
        by_zone: dict[str, list[GroupMachine]] = defaultdict(list)
        candidates = [machine for machine in machines if machine.priority == priority]
        for machine in sorted(candidates, key=attrgetter("age")):
            by_zone[machine.zone].append(machine)
        while by_zone:
            *_, zone = min(
                (not zones or zone in zones, -len(queue), -zone_sizes[zone], queue[0].age, zone)
                for zone, queue in by_zone.items()
            )
            machine = by_zone[zone].pop(0)
            yield machine, _why(machine, zones, spread=len(+zone_sizes) > 1)
            zone_sizes[zone] -= 1
            if not by_zone[zone]:
                del by_zone[zone]


def _why(machine: GroupMachine, zones: Sequence[str], spread: bool) -> str:
    zone = machine.node.zone or "(none)"
    if machine.node_deleted:
        return "its Node was deleted"
    if machine.remove_first:
        return "annotated to be removed first"
    if machine.unhealthy or machine.outdated:
        return machine.unhealthy or machine.outdated
    if zones and zone not in zones:
        return f"zone {zone} is not one of the group's"
    return f"the oldest in the fullest zone, {zone}" if spread else "the oldest"


def emptiest_zones(
    zones: Sequence[str], lasting: Iterable[str], everyone: Iterable[str]
) -> Iterator[str]:
    """Yields a zone for each new machine: the one with the fewest that will stay, then in all."""
    staying, total = Counter(lasting), Counter(everyone)
    while True:
        yield (zone := min(zones, key=lambda z: (staying[z], total[z], z), default=""))
        staying[zone] += 1
        total[zone] += 1
