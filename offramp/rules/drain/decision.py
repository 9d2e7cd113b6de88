"""One pass of a drain: which pods to evict now, what blocks it, and when to check again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from offramp.model.blocker import Blocker
from offramp.model.kubernetes import LONG_AGO, Budget, Pod
from offramp.model.wording import join_some, one_line
from offramp.rules.drain.blockers import Cause, drain_blockers
from offramp.rules.drain.eviction import EvictionOutcome, EvictionResponse
from offramp.rules.drain.pods import (
    RETURNING,
    DrainContext,
    PodAction,
    PodDecision,
    classify,
    needs_budget,
)
from offramp.rules.drain.surge import SURGE

# A kubelet needs a moment after the grace period to report that the pod has stopped.
_KUBELET_DELAY = timedelta(seconds=2)
_SILENT_FOR = timedelta(seconds=5)  # No wait lasts longer than this without a blocker.
# Some operators close a budget for good, and move a pod when they see its eviction refused.
_ASK_AGAIN, _ASK_AT_LATEST = timedelta(minutes=1), timedelta(minutes=5)
# The pod that a budget waits for may be in a later wave, as a storage manager's user can be.
_WAVE_STALLS_AFTER = timedelta(seconds=15)


class DrainMode(StrEnum):
    EVICT = "evict"
    HOLD = "hold"
    FORCE = "force"


@dataclass(frozen=True, slots=True)
class EvictionAttempt:
    response: EvictionResponse
    at: datetime
    circumstances: object
    since: datetime | None = None
    """When the pod first got this kind of response, if that was earlier."""


@dataclass
class DrainDecision:
    empty: bool = False
    send: list[tuple[Pod, Sequence[Budget]]] = field(default_factory=list)
    due: list[Pod] = field(default_factory=list)
    """The pods whose wave has begun, and that are to be evicted."""
    blockers: list[Blocker] = field(default_factory=list)
    returning: list[Pod] = field(default_factory=list)
    again_at: datetime | None = None

    def again_by(self, timestamp: datetime) -> None:
        self.again_at = min(timestamp, self.again_at or timestamp)


class _Remaining(NamedTuple):
    pod: Pod
    decision: PodDecision
    budgets: list[Budget]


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
    in_flight: Mapping[str, datetime],
) -> DrainDecision:
    """`in_flight` says when each unanswered request was sent, by the pod's UID."""
    one_pass = _Pass(mode, context, tried, in_flight)
    one_pass.decide(sorted(pods, key=lambda pod: pod.key), budgets)
    one_pass.result.blockers = drain_blockers(target, one_pass.blocked, mode is DrainMode.HOLD)
    return one_pass.result


@dataclass
class _Pass:
    mode: DrainMode
    context: DrainContext
    tried: Mapping[str, EvictionAttempt]
    in_flight: Mapping[str, datetime]
    result: DrainDecision = field(default_factory=DrainDecision)
    blocked: dict[Cause, list[str]] = field(default_factory=lambda: defaultdict(list))
    busy: set[str] = field(default_factory=set)
    """Concurrent evictions under one budget conflict in the API server, which costs 500 ms."""
    stopping: list[Pod] = field(default_factory=list)
    is_overloaded: bool = False

    def decide(self, pods: Sequence[Pod], budgets: Iterable[Budget]) -> None:
        by_namespace, remaining, returning = defaultdict(list), [], []
        for budget in budgets:
            by_namespace[budget.namespace].append(budget)
        for pod in pods:
            covering = [budget for budget in by_namespace[pod.namespace] if budget.covers(pod)]
            if (decision := classify(pod, self.context)).why == RETURNING:
                returning.append(_Remaining(pod, decision, covering))
            elif decision.action is not PodAction.SKIP:
                remaining.append(_Remaining(pod, decision, covering if needs_budget(pod) else []))
        self._leave_if_budgets_allow(returning)
        self.result.empty = not remaining and not self.blocked
        self.busy = {
            b.key for each in remaining if each.pod.uid in self.in_flight for b in each.budgets
        }
        for each in self._whose_wave_has_begun(remaining):
            self._consider(*each)
        if self.stopping:
            end = max(pod.deletion_timestamp or LONG_AGO for pod in self.stopping)
            why = f"with a grace period until {end:%H:%M:%S} UTC"
            self.blocked["terminating", "pods", why] = [pod.key for pod in self.stopping]
        if self.is_overloaded:
            self.result.send = []

    def _leave_if_budgets_allow(self, returning: Sequence[_Remaining]) -> None:
        """A pod that keeps coming back is lost with the machine, which its budget must allow."""
        self.result.returning = [each.pod for each in returning]
        lost = Counter(b.key for each in returning if each.pod.ready for b in each.budgets)
        for pod, _, budgets in returning:
            fits = all(
                b.current and b.allowed >= max(lost[b.key], b.healthy < b.desired) for b in budgets
            )
            if not (fits or self._is_forced(pod)):
                owner = f"{pod.namespace}/{pod.owner.name if pod.owner else pod.name}"
                why = f"{RETURNING}, and its budget cannot spare it"
                self.blocked["returning-pod", owner, why].append(pod.key)

    def _whose_wave_has_begun(self, remaining: Sequence[_Remaining]) -> list[_Remaining]:
        begun = [each for each in remaining if self.context.is_forced(each.pod)]
        others = sorted(
            (e for e in remaining if e not in begun), key=lambda each: each.decision.wave
        )
        # The order in a MachineDrainRule is a person's own, so it is never relaxed.
        others = [each for each in others if each.decision.wave[0] == others[0].decision.wave[0]]
        for _, members in groupby(others, key=lambda each: each.decision.wave):
            begun += (wave := list(members))
            if len(begun) == len(remaining) or not self._has_stalled(wave):
                break
        return begun

    def _has_stalled(self, wave: Sequence[_Remaining]) -> bool:
        if not all(
            _is_closed(each.pod, each.budgets) and each.pod.uid in self.tried for each in wave
        ):
            return False
        return self._is_past(max(a.since or a.at for a in self.tried.values()) + _WAVE_STALLS_AFTER)

    def _consider(self, pod: Pod, decision: PodDecision, budgets: list[Budget]) -> None:
        last, is_forced = self.tried.get(pod.uid), self._is_forced(pod)
        if pod.deletion_timestamp is not None:
            self._await_stop(pod, pod.deletion_timestamp)
        elif decision.action is PodAction.WAIT and not is_forced:
            if pod.protected_until:
                self._is_past(pod.protected_until)
            self._block("pod", pod, f"is {decision.why} and has not finished")
        elif last and last.response.outcome is EvictionOutcome.LEAVING:
            if self._is_past(last.at + _SILENT_FOR):
                self._block("pod", pod, "was told to leave and has not begun to")
        elif is_forced or not (why := self.context.surging.get(pod.uid)):
            self.result.due += [] if is_forced else [pod]
            self._send_if_due(pod, [] if is_forced else budgets, last)
        else:
            self._block(SURGE, pod, why)

    def _await_stop(self, pod: Pod, end: datetime) -> None:
        gives_up = self.context.give_up or self.context.is_forced(pod)
        if self._is_past(end if gives_up else end + _KUBELET_DELAY):
            waits_for = join_some(pod.finalizers) or "its kubelet"
            self._block("pod", pod, f"is past its grace period and waits for {waits_for}")
        elif pod.terminating_since and self._is_past(pod.terminating_since + _SILENT_FOR):
            self.stopping.append(pod)

    def _send_if_due(self, pod: Pod, budgets: list[Budget], last: EvictionAttempt | None) -> None:
        is_closed, is_forced = _is_closed(pod, budgets), self._is_forced(pod)
        is_due = last is None or self._is_past(_retry_at(last, pod, budgets, is_closed))
        if is_closed:
            self.blocked[_budget_cause(budgets)].append(pod.key)
        elif last and (not is_due or (pod.uid in self.in_flight and last.since)):
            if last.response.outcome is EvictionOutcome.NO_BUDGET and budgets:
                self.blocked[_budget_cause(budgets)].append(pod.key)
            else:
                self._block("eviction", pod, f"was refused: {one_line(last.response.text)}")
        elif pod.uid in self.in_flight and self._is_past(self.in_flight[pod.uid] + _SILENT_FOR):
            self._block("eviction", pod, "has had no answer; a webhook may be slow")
        if last and not is_due:
            self.is_overloaded |= last.response.outcome is EvictionOutcome.OVERLOADED
        may_send = is_forced or self.mode is not DrainMode.HOLD
        is_free = pod.uid not in self.in_flight and not any(b.key in self.busy for b in budgets)
        if is_due and may_send and is_free:
            self.result.send.append((pod, budgets))
            self.busy.update(budget.key for budget in budgets)

    def _is_forced(self, pod: Pod) -> bool:
        return self.mode is DrainMode.FORCE or self.context.is_forced(pod)

    def _is_past(self, moment: datetime) -> bool:
        """If the moment is still to come, there is another pass then."""
        if moment > self.context.now:
            self.result.again_by(moment)
        return moment <= self.context.now

    def _block(self, kind: str, pod: Pod, why: str) -> None:
        self.blocked[kind, pod.key, why].append(pod.key)


def _is_closed(pod: Pod, budgets: Sequence[Budget]) -> bool:
    return len(budgets) > 1 or any(pod.ready and budget.allowed <= 0 for budget in budgets)


def _retry_at(
    last: EvictionAttempt, pod: Pod, budgets: Sequence[Budget], is_closed: bool
) -> datetime:
    response, has_changed = last.response, last.circumstances != circumstances(pod, budgets)
    if response.outcome is EvictionOutcome.NO_BUDGET and has_changed and not is_closed:
        return LONG_AGO
    if response.retry_after is None or (
        is_closed and response.outcome is not EvictionOutcome.OVERLOADED
    ):
        return last.at + min(_ASK_AGAIN + (last.at - (last.since or last.at)), _ASK_AT_LATEST)
    return last.at + timedelta(seconds=response.retry_after)


def _budget_cause(budgets: Sequence[Budget]) -> Cause:
    if len(budgets) > 1:
        names = join_some(budget.key for budget in budgets)
        return "budget-overlap", names, "overlap, and Kubernetes never evicts a pod under two"
    return "budget", budgets[0].key, "allows no disruption"
