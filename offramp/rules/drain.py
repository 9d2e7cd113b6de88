"""One look at a draining node: whom to evict now, what blocks, and when to look again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from offramp.model.cluster import Budget, Pod
from offramp.model.status import Blocker
from offramp.model.wording import one_line, some
from offramp.rules.eviction import Answer, Meaning
from offramp.rules.pods import RETURNING, Action, Surroundings, classify, needs_budget

# A kubelet needs a moment after the grace period to report that the pod has stopped.
_OVERDUE = timedelta(seconds=2)
_SLOW_TO_BEGIN = timedelta(seconds=30)
_MOST_BLOCKERS = 10


class Mode(StrEnum):
    EVICT = "evict"
    HOLD = "hold"
    FORCE = "force"


@dataclass(frozen=True, slots=True)
class Tried:
    answer: Answer
    at: datetime
    circumstances: object


@dataclass
class Look:
    empty: bool = False
    send: list[tuple[Pod, Sequence[Budget]]] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    returning: list[Pod] = field(default_factory=list)
    again_at: datetime | None = None

    def again_by(self, moment: datetime) -> None:
        self.again_at = min(moment, self.again_at or moment)


def circumstances(pod: Pod, budgets: Iterable[Budget]) -> object:
    """Everything that a refusal for lack of budget depends on."""
    return pod.ready, pod.phase, sorted((budget.key, budget.revision) for budget in budgets)


def look_at(
    target: str,
    mode: Mode,
    pods: Iterable[Pod],
    budgets: Iterable[Budget],
    around: Surroundings,
    tried: Mapping[str, Tried],
    in_flight: Collection[str],
) -> Look:
    look = Look()
    by_namespace = defaultdict(list)
    for budget in budgets:
        by_namespace[budget.namespace].append(budget)
    held: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    remaining = []
    for pod in sorted(pods, key=lambda pod: pod.key):
        verdict = classify(pod, around)
        covering = [b for b in by_namespace[pod.namespace] if needs_budget(pod) and b.covers(pod)]
        if verdict.why == RETURNING:
            look.returning.append(pod)
            # Leaving it to die with the machine would override its budget unasked.
            if mode is not Mode.FORCE and any(b.covers(pod) for b in by_namespace[pod.namespace]):
                owner = f"{pod.namespace}/{pod.owner.name if pod.owner else pod.name}"
                held["returning-pod", owner, f"{RETURNING} and has a budget"].append(pod.key)
        elif verdict.action is not Action.SKIP:
            remaining.append((pod, verdict, covering))
    look.empty = not remaining and not held

    wave = min((verdict.wave for _, verdict, _ in remaining), default=None)
    # Two evictions under one budget collide in the API server, and the loser sleeps 500 ms.
    busy = {b.key for pod, _, covering in remaining if pod.uid in in_flight for b in covering}
    overloaded = False
    for pod, verdict, covering in remaining:
        if verdict.wave != wave or pod.uid in in_flight:
            continue
        last = tried.get(pod.uid)
        if pod.deadline is not None:
            due = pod.deadline if around.give_up else pod.deadline + _OVERDUE
            if due > around.now:
                look.again_by(due)
            else:
                waits_for = some(pod.finalizers) or "its kubelet"
                held["pod", pod.key, f"is past its grace period and waits for {waits_for}"] = []
        elif verdict.action is Action.WAIT and mode is not Mode.FORCE:
            held["pod", pod.key, f"is {verdict.why} and has not finished"] = []
        elif last and last.answer.meaning is Meaning.LEAVING:
            if last.at + _SLOW_TO_BEGIN > around.now:
                look.again_by(last.at + _SLOW_TO_BEGIN)
            else:
                held["pod", pod.key, "was told to leave and has not begun to"] = []
        elif last and _too_soon(last, pod, covering, around.now, look):
            held[_cause(last.answer, pod, covering)].append(pod.key)
            overloaded |= last.answer.meaning is Meaning.OVERLOADED
        elif mode is Mode.FORCE:
            look.send.append((pod, covering))
        elif len(covering) > 1 or (covering and pod.ready and covering[0].allowed <= 0):
            held[_cause(Answer(Meaning.NO_BUDGET), pod, covering)].append(pod.key)
        elif mode is Mode.EVICT and not any(budget.key in busy for budget in covering):
            look.send.append((pod, covering))
            busy.update(budget.key for budget in covering)
    if overloaded:
        look.send = []

    look.blockers = [_blocker(target, *cause, pods) for cause, pods in sorted(held.items())]
    if (hidden := len(look.blockers) - _MOST_BLOCKERS) > 0:
        more = Blocker(kind="pod", name="others", message=f"and {hidden} more causes")
        look.blockers[_MOST_BLOCKERS:] = [more]
    return look


def _too_soon(last: Tried, pod: Pod, covering: Sequence[Budget], now: datetime, look: Look) -> bool:
    answer = last.answer
    if answer.meaning is Meaning.NO_BUDGET and last.circumstances != circumstances(pod, covering):
        return False
    if answer.retry_after is None:
        return True
    if (due := last.at + timedelta(seconds=answer.retry_after)) <= now:
        return False
    look.again_by(due)
    return True


def _cause(answer: Answer, pod: Pod, covering: Sequence[Budget]) -> tuple[str, str, str]:
    if answer.meaning is not Meaning.NO_BUDGET or not covering:
        return "eviction", pod.key, f"was refused: {one_line(answer.text)}"
    if len(covering) > 1:
        names = some(budget.key for budget in covering)
        return "budget-overlap", names, "overlap, and Kubernetes never evicts a pod under two"
    return "budget", covering[0].key, "allows no disruption"


def _blocker(target: str, kind: str, name: str, why: str, pods: Sequence[str]) -> Blocker:
    message, first = {
        "budget": (f"budget {name} {why} of {some(pods)}", "Add replicas or relax the budget"),
        "budget-overlap": (f"budgets {name} {why}: {some(pods)}", "Narrow one budget's selector"),
        "eviction": (f"the request to remove pod {name} {why}", "Mend the cause"),
        "returning-pod": (f"a pod of {name} {why}", "Stop it tolerating the cordon"),
        "pod": (f"pod {name} {why}", "See to the pod"),
    }[kind]
    remedy = f"{first}, or override it: offramp set {target} --drain-timeout 1s"
    return Blocker(kind=kind, name=name, message=message, remedy=remedy)


def limit_reached(target: str) -> Blocker:
    return Blocker(
        kind="limit",
        name="drainTimeout",
        message="the drain reached its limit and, as Hold asks, has stopped evicting",
        remedy=f"Raise it: offramp set {target} --drain-timeout <longer>. "
        f"Force it: offramp set {target} --on-drain-timeout force. Or: offramp abort {target}",
    )


def node_is_dead(target: str, machine: str) -> Blocker:
    return Blocker(
        kind="node",
        name=target,
        message=f"{target} is unreachable, and {machine}; its pods' budgets still hold",
        remedy=f"If it is not coming back: offramp set {target} --drain-timeout 1s",
    )
