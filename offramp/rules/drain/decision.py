"""One pass of a drain: which pods to evict now, what blocks it, and when to check again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from offramp.model.kubernetes import LONG_AGO, Budget, Pod
from offramp.model.status import Blocker
from offramp.model.wording import join_some, one_line
from offramp.rules.drain.eviction import EvictionOutcome, EvictionResponse
from offramp.rules.drain.pods import RETURNING, DrainContext, PodAction, classify, needs_budget

# A kubelet needs a moment after the grace period to report that the pod has stopped.
_KUBELET_DELAY = timedelta(seconds=2)
_DELETION_DELAY = timedelta(seconds=30)
_MAX_BLOCKERS = 10
_NEVER = datetime.max.replace(tzinfo=UTC)
_Cause = tuple[str, str, str]  # A blocker's kind, name and reason.


class DrainMode(StrEnum):
    EVICT = "evict"
    HOLD = "hold"
    FORCE = "force"


@dataclass(frozen=True, slots=True)
class EvictionAttempt:
    response: EvictionResponse
    at: datetime
    circumstances: object


@dataclass
class DrainDecision:
    empty: bool = False
    send: list[tuple[Pod, Sequence[Budget]]] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    returning: list[Pod] = field(default_factory=list)
    again_at: datetime | None = None

    def again_by(self, timestamp: datetime) -> None:
        self.again_at = min(timestamp, self.again_at or timestamp)


def circumstances(pod: Pod, budgets: Iterable[Budget]) -> object:
    """Returns a value that changes whenever a budget's refusal to evict the pod might change."""
    return pod.ready, pod.phase, sorted((budget.key, budget.resource_version) for budget in budgets)


def decide_drain(
    target: str,
    mode: DrainMode,
    pods: Iterable[Pod],
    budgets: Iterable[Budget],
    context: DrainContext,
    tried: Mapping[str, EvictionAttempt],
    in_flight: Collection[str],
) -> DrainDecision:
    decision = DrainDecision()
    by_namespace = defaultdict(list)
    for budget in budgets:
        by_namespace[budget.namespace].append(budget)
    blocked: dict[_Cause, list[str]] = defaultdict(list)
    remaining = []
    for pod in sorted(pods, key=lambda pod: pod.key):
        pod_decision = classify(pod, context)
        covering = [b for b in by_namespace[pod.namespace] if needs_budget(pod) and b.covers(pod)]
        if pod_decision.why == RETURNING:
            decision.returning.append(pod)
            # Leaving the pod to be lost with the machine would ignore its PodDisruptionBudget.
            has_budget = any(budget.covers(pod) for budget in by_namespace[pod.namespace])
            if has_budget and mode is not DrainMode.FORCE:
                owner = f"{pod.namespace}/{pod.owner.name if pod.owner else pod.name}"
                blocked["returning-pod", owner, f"{RETURNING} and has a budget"].append(pod.key)
        elif pod_decision.action is not PodAction.SKIP:
            remaining.append((pod, pod_decision, covering))
    decision.empty = not remaining and not blocked

    wave = min((pod_decision.wave for _, pod_decision, _ in remaining), default=None)
    # Concurrent evictions under one budget conflict in the API server, which delays one by 500 ms.
    busy = {b.key for pod, _, covering in remaining if pod.uid in in_flight for b in covering}
    overloaded = False
    for pod, pod_decision, covering in remaining:
        if pod_decision.wave != wave or pod.uid in in_flight:
            continue
        last = tried.get(pod.uid)
        if pod.deletion_timestamp is not None:
            due = (
                pod.deletion_timestamp
                if context.give_up
                else pod.deletion_timestamp + _KUBELET_DELAY
            )
            if due > context.now:
                decision.again_by(due)
            else:
                waits_for = join_some(pod.finalizers) or "its kubelet"
                blocked["pod", pod.key, f"is past its grace period and waits for {waits_for}"] = []
        elif pod_decision.action is PodAction.WAIT and mode is not DrainMode.FORCE:
            blocked["pod", pod.key, f"is {pod_decision.why} and has not finished"] = []
        elif last and last.response.outcome is EvictionOutcome.LEAVING:
            if last.at + _DELETION_DELAY > context.now:
                decision.again_by(last.at + _DELETION_DELAY)
            else:
                blocked["pod", pod.key, "was told to leave and has not begun to"] = []
        elif last and (retry_at := _retry_at(last, pod, covering)) > context.now:
            if retry_at is not _NEVER:
                decision.again_by(retry_at)
            blocked[_cause(last.response, pod, covering)].append(pod.key)
            overloaded |= last.response.outcome is EvictionOutcome.OVERLOADED
        elif mode is DrainMode.FORCE:
            decision.send.append((pod, covering))
        elif len(covering) > 1 or (covering and pod.ready and covering[0].allowed <= 0):
            no_budget = EvictionResponse(EvictionOutcome.NO_BUDGET)
            blocked[_cause(no_budget, pod, covering)].append(pod.key)
        elif mode is not DrainMode.HOLD and not any(budget.key in busy for budget in covering):
            decision.send.append((pod, covering))
            busy.update(budget.key for budget in covering)
    if overloaded:
        decision.send = []

    decision.blockers = [_blocker(target, *cause, pods) for cause, pods in sorted(blocked.items())]
    if (hidden := len(decision.blockers) - _MAX_BLOCKERS) > 0:
        more = Blocker(kind="pod", name="others", message=f"and {hidden} more causes")
        decision.blockers[_MAX_BLOCKERS:] = [more]
    return decision


def _retry_at(last: EvictionAttempt, pod: Pod, covering: Sequence[Budget]) -> datetime:
    response = last.response
    refused_by_budget = response.outcome is EvictionOutcome.NO_BUDGET
    if refused_by_budget and last.circumstances != circumstances(pod, covering):
        return LONG_AGO
    if response.retry_after is None:
        return _NEVER
    return last.at + timedelta(seconds=response.retry_after)


def _cause(response: EvictionResponse, pod: Pod, covering: Sequence[Budget]) -> _Cause:
    if response.outcome is not EvictionOutcome.NO_BUDGET or not covering:
        return "eviction", pod.key, f"was refused: {one_line(response.text)}"
    if len(covering) > 1:
        names = join_some(budget.key for budget in covering)
        return "budget-overlap", names, "overlap, and Kubernetes never evicts a pod under two"
    return "budget", covering[0].key, "allows no disruption"


def _blocker(target: str, kind: str, name: str, why: str, pods: Sequence[str]) -> Blocker:
    names = join_some(pods)
    message, first = {
        "budget": (f"budget {name} {why} of {names}", "Add replicas or relax the budget"),
        "budget-overlap": (f"budgets {name} {why}: {names}", "Narrow one budget's selector"),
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
