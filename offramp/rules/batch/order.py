"""Which nodes of a batch start next. The plan and the running batch both use this."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from offramp.model.blocker import Blocker
from offramp.model.kubernetes import Node
from offramp.model.wording import join_some
from offramp.rules.drain.blockers import force_all, force_one
from offramp.rules.drain.workloads import Demand
from offramp.rules.node.availability import CORDONED
from offramp.rules.node.hooks import skip_command

_MAX_BLOCKERS = 5
_EXACT_FORECAST_UP_TO = 200


@dataclass(frozen=True)
class BatchState:
    """Every collection is keyed by the Nodes' names."""

    name: str
    pending: Sequence[Node]
    running: Sequence[Node] = ()
    is_closing: bool = False
    """True while a node is done, and still has the claim that makes it count as unavailable."""
    max_unavailable: int = 1
    control_plane: Collection[str] = ()
    leader: str | None = None
    already_out: Collection[str] = ()
    """The control-plane nodes that are unhealthy, or that an earlier maintenance left out."""
    unavailable: Mapping[str, str] = field(default_factory=dict)
    """Why each node is unavailable. This covers the whole cluster, not only the batch."""
    busy: Mapping[str, str] = field(default_factory=dict)
    """The pending nodes that another operation or another tool is working on."""
    left_out: Collection[str] = ()
    """The nodes that an operation which has ended has left out of service."""
    failed: Collection[str] = ()
    demands: Mapping[str, Demand] = field(default_factory=dict)
    allowed: Mapping[str, int] = field(default_factory=dict)
    """How many disruptions each budget allows now, by the budget's key."""
    blocked_at_start: Collection[str] = ()
    has_drain_limit: bool = False
    hosts_offramp: Collection[str] = ()
    is_upgrade: bool = False
    troubled: Collection[str] = ()
    """The nodes that did not finish the last time. One that is still out cannot wait."""

    def blocking_budgets(self, node: Node) -> list[str]:
        return sorted(key for key in self.demands.get(node.name, ()) if self.allowed[key] <= 0)

    def is_blocked(self, node: Node) -> bool:
        """A budget that is used up only by this batch's own evictions soon recovers."""
        return node.name in self.blocked_at_start and bool(self.blocking_budgets(node))


@dataclass
class Choice:
    start: list[tuple[Node, str]] = field(default_factory=list)
    """Each node comes with the reason for its place in the order."""
    blockers: list[Blocker] = field(default_factory=list)


def choose(state: BatchState) -> Choice:
    if any(node.name in state.control_plane for node in state.running):
        return Choice()
    # A kubelet may not be newer than an API server, so no worker overtakes a blocked control plane.
    if state.is_upgrade and (first := [n for n in state.pending if n.name in state.control_plane]):
        state = replace(state, pending=first)
    candidates, why = _candidates(state)
    if control_plane := [node for node in candidates if node.name in state.control_plane]:
        return Choice([] if state.running else [_next_control_plane(state, control_plane, why)])
    choice = Choice(list(_next_workers(state, candidates, why)))
    if not (choice.start or state.running or state.is_closing):
        choice.blockers = list(_blockers(state, candidates))[:_MAX_BLOCKERS]
    return choice


def _candidates(state: BatchState) -> tuple[list[Node], str]:
    """Returns the nodes whose turn it is, and a reason if they were left until now."""
    others = [node for node in state.pending if node.name not in state.hosts_offramp]
    sound, why = [node for node in others if node.name not in state.troubled], ""
    if any(node.name not in state.busy and not state.is_blocked(node) for node in sound):
        others = sound
    elif others and not sound:
        why = "last, because it did not finish the last time"
    if not others and not state.running:
        others, why = list(state.pending), "last, because Offramp itself runs on it"
    free = [node for node in others if node.name not in state.busy]
    if unblocked := [node for node in free if not state.is_blocked(node)]:
        return unblocked, why
    # Without a limit the drain could only wait, so a blocked node might as well keep serving.
    if state.has_drain_limit:
        return free, why or "left for last, because a budget blocks its drain"
    return [], why


def _next_control_plane(state: BatchState, nodes: Sequence[Node], why: str) -> tuple[Node, str]:
    node = min(nodes, key=lambda n: (n.name not in state.already_out, n.name == state.leader))
    if node.name in state.already_out:
        return node, "first, because no other may stop until it is back"
    if node.name == state.leader:
        return node, why or "the etcd leader, so last of the control plane"
    return node, why or "goes before the workers"


def _next_workers(state: BatchState, nodes: Sequence[Node], why: str) -> Iterator[tuple[Node, str]]:
    active = list(state.running)
    out = {*_unavailable_workers(state), *(node.name for node in active)}
    taken = sum((Counter(state.demands.get(node.name, {})) for node in active), Counter[str]())
    # A node that is already out costs nothing more, but may well not come back, so it goes late.
    for node in sorted(nodes, key=lambda node: node.name in out):
        if len(active) >= state.max_unavailable:
            return
        demand = state.demands.get(node.name, {})
        has_room = node.name in out or len(out) < state.max_unavailable
        if has_room and not (
            active and (node.zone != active[0].zone or _competes(state, demand, taken))
        ):
            active.append(node)
            out.add(node.name)
            taken.update(demand)
            yield (
                node,
                why or (f"a worker node in zone {node.zone}" if node.zone else "a worker node"),
            )


def _competes(state: BatchState, demand: Demand, taken: Demand) -> bool:
    """True if the node's drain would wait for a budget that other nodes are using."""
    return any(
        (taken.get(key) or state.allowed[key] <= 0)
        and taken.get(key, 0) + pods > state.allowed[key]
        for key, pods in demand.items()
    )


def _unavailable_workers(state: BatchState) -> dict[str, str]:
    return {name: why for name, why in state.unavailable.items() if name not in state.control_plane}


def _blockers(state: BatchState, candidates: Sequence[Node]) -> Iterator[Blocker]:
    target = f"batch/{state.name}"
    if candidates:
        out = _unavailable_workers(state)
        down = join_some(f"{name} ({why})" for name, why in out.items())
        remedy = f"Put those back, or: offramp set {target} --max-unavailable {len(out) + 1}"
        if failed := out.keys() & state.failed:
            remedy = f"To go on while it is out: {skip_command(min(failed))}"
        message = f"no more worker nodes may be unavailable; already out: {down}"
        yield Blocker(kind="availability", name="maxUnavailable", message=message, remedy=remedy)
    for node in state.pending:
        if why := state.busy.get(node.name):
            message = f"{node.name} cannot start: {why}"
            remedy = f"To go on without it: {skip_command(node.name)}"
            if node.name in state.left_out:
                remedy = f"Put it back first: offramp return {node.name}"
            yield Blocker(kind="availability", name=node.name, message=message, remedy=remedy)
    blocked: dict[str, list[str]] = {}
    for node in filter(state.is_blocked, state.pending):
        blocked.setdefault(state.blocking_budgets(node)[0], []).append(node.name)
    for key, names in blocked.items():
        yield Blocker(
            kind="budget",
            name=key,
            message=f"budget {key} allows no disruption, so {join_some(names)} stays in service",
            remedy=f"Relax it. To force one pod: {force_one(names[0], '<pod>')}. "
            f"To force all: {force_all(target)}",
        )


def forecast(state: BatchState) -> Iterator[Choice]:
    """Yields the nodes that start together, assuming that all come back and every wait ends.

    To keep a large plan quick, each choice in it is made among the next few nodes only. The
    running batch chooses among all of them.
    """
    state = replace(state, is_closing=False)  # That passes, and must hide no wait from a plan.
    few, later = len(state.pending), deque[Node]()
    if few > _EXACT_FORECAST_UP_TO:
        few, later = 4 * state.max_unavailable + 8, deque(_likeliest_first(state))
        state = replace(state, pending=[])
    while state.pending or later:
        more = [later.popleft() for _ in range(min(few - len(state.pending), len(later)))]
        state = replace(state, pending=[*state.pending, *more])
        choice = choose(state)
        if not choice.start:
            patient = replace(state, unavailable={}, busy={}, has_drain_limit=True)
            choice = Choice(choose(patient).start, choice.blockers)
        yield choice
        started = {node.name for node, _ in choice.start}
        # Somebody else's cordon is still there afterwards.
        unavailable = {
            n: why for n, why in state.unavailable.items() if n not in started or why == CORDONED
        }
        pending = [node for node in state.pending if node.name not in started]
        state = replace(state, pending=pending, unavailable=unavailable)


def _likeliest_first(state: BatchState) -> list[Node]:
    def lateness(node: Node) -> tuple[bool, ...]:
        is_worker = node.name not in state.control_plane
        return (
            state.is_upgrade and is_worker,
            node.name in state.hosts_offramp,
            node.name in state.troubled,
            state.is_blocked(node),
            node.name in state.busy,
            is_worker,
            node.name in state.unavailable,
        )

    return sorted(state.pending, key=lateness)
