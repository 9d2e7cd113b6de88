"""Whether evicted pods will find a node. This models the scheduler's common filters only."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from offramp.model.kubernetes import Node, Taint, Volume
from offramp.model.quantities import amounts
from offramp.model.scheduling import Needs
from offramp.model.selector import Selector
from offramp.model.wording import count

_CORDON = Taint("node.kubernetes.io/unschedulable")


@dataclass
class Fit:
    homeless: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    """Both give a reason for each pod's key."""


@dataclass
class _Room:
    node: Node
    labels: Mapping[str, str]
    used: Counter[str] = field(default_factory=Counter)
    ports: set[str] = field(default_factory=set)
    lowest_priority: float = float("inf")

    @cached_property
    def allocatable(self) -> dict[str, int]:
        return amounts(self.node.allocatable)

    def take(self, needs: Needs) -> None:
        self.used.update(needs.requests)
        self.ports |= needs.host_ports
        self.lowest_priority = min(self.lowest_priority, needs.priority)

    def share_used(self) -> float:
        return sum(
            self.used[name] / (self.allocatable.get(name) or 1)
            for name in ("cpu", "memory", "pods")
        )


class Scheduler:
    def __init__(
        self, nodes: Sequence[Node], pods: Iterable[Needs], volumes: Iterable[Volume]
    ) -> None:
        self._rooms = {n.name: _Room(n, {**n.labels, "metadata.name": n.name}) for n in nodes}
        self._volumes = {volume.claim: volume.affinity for volume in volumes}
        self._pods = {needs.pod.key: needs for needs in pods}
        for needs in self._pods.values():
            if room := self._rooms.get(needs.pod.node):
                room.take(needs)
        self._emptiest_first = sorted(self._rooms.values(), key=_Room.share_used)

    def place(self, evicted: Iterable[str], leaving: Collection[str]) -> Fit:
        """Places these pods on the nodes that stay, the largest first. Each call starts afresh."""
        fit, pods = Fit(), [self._pods[key] for key in evicted if key in self._pods]
        order, changed = self._emptiest_first, dict[str, _Room]()
        start = 0  # Trying every node for every pod would be slow, so the search goes round.
        for needs in sorted(
            pods, key=lambda n: (-n.priority, -n.requests.get("cpu", 0), n.pod.key)
        ):
            reasons: dict[str, list[_Room]] = defaultdict(list)
            for step in range(len(order)):
                room = order[(start + step) % len(order)]
                if (name := room.node.name) in leaving:
                    continue
                room = changed.get(name, room)
                if why := self._why_not(needs, room):
                    reasons[why].append(room)
                    continue
                changed[name] = room = _Room(
                    room.node, room.labels, room.used.copy(), set(room.ports), room.lowest_priority
                )
                room.take(needs)
                start += step + 1
                if needs.unmodelled:
                    fit.unknown[needs.pod.key] = f"Offramp does not model {needs.unmodelled}"
                break
            else:
                _explain(fit, needs, reasons)
        return fit

    def _why_not(self, needs: Needs, room: _Room) -> str | None:
        node = room.node
        taints = (*node.repelling, *([_CORDON] if node.cordoned else ()))
        if not node.ready:
            return "not Ready"
        for taint in taints:
            if not any(each.tolerates(taint) for each in needs.tolerations):
                return "cordoned" if taint.key == _CORDON.key else f"with the taint {taint.key}"
        if needs.node_selector.items() - node.labels.items() or not _allows(needs.affinity, room):
            return "outside its node selector or affinity"
        if not all(_allows(self._volumes.get(claim, ()), room) for claim in needs.pod.claims):
            return "out of reach of its volume"
        if needs.host_ports & room.ports:
            return "with its host port in use"
        for name, amount in sorted(needs.requests.items()):
            if amount and room.used[name] + amount > room.allocatable.get(name, 0):
                return (
                    "with no room for another pod" if name == "pods" else f"with too little {name}"
                )
        return None


def _allows(terms: Sequence[Selector], room: _Room) -> bool:
    return not terms or any(term.matches(room.labels) for term in terms)


def _explain(fit: Fit, needs: Needs, reasons: Mapping[str, list[_Room]]) -> None:
    full = [
        r
        for why, rooms in reasons.items()
        if "taint" not in why and why.startswith("with")
        for r in rooms
    ]
    if any(room.lowest_priority < needs.priority for room in full):
        fit.unknown[needs.pod.key] = "there is no room unless pods of lower priority are preempted"
    else:
        parts = [f"{count(len(rooms), 'node')} {why}" for why, rooms in sorted(reasons.items())]
        fit.homeless[needs.pod.key] = ", ".join(parts) or "no other node stays"
