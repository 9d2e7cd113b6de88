"""What a drain does to whole workloads: their budgets, their downtime and their recovery."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from offramp.model.blocker import Blocker
from offramp.model.kubernetes import Budget, Pod
from offramp.model.node import Workload
from offramp.model.wording import join_some, one_line
from offramp.rules.drain.pods import DrainContext, PodAction, classify, is_daemon, needs_budget
from offramp.rules.node.hooks import release_command

WORKLOADS = "workloads"

Demand = Mapping[str, int]
"""How many of a node's pods each budget covers, by the budget's key."""


def is_replaced(pod: Pod) -> bool:
    """True if the pod's controller should start another elsewhere, and keep it running."""
    if pod.owner is None or pod.mirror or is_daemon(pod) or pod.owner.kind == "Job":
        return False
    return not pod.finished and pod.deletion_timestamp is None


def merged(earlier: Iterable[Workload], now: Iterable[Workload]) -> list[Workload]:
    """A drain that starts again finds fewer Ready pods, because of its own evictions."""
    by_uid = {each.uid: each for each in sorted([*earlier, *now], key=lambda each: each.ready)}
    return [by_uid[uid] for uid in sorted(by_uid)]


def has_recovered(ready_before: int, ready: int, wanted: int) -> bool:
    """A workload that has been scaled down since need only have the pods that it wants now."""
    return ready >= min(ready_before, wanted)


def recovery_blocker(target: str, behind: Iterable[str]) -> Blocker:
    message = f"evicted workloads have fewer Ready pods than before: {join_some(behind)}"
    remedy = f"See to their pods, or go on without them: {release_command(target, WORKLOADS)}"
    return Blocker(kind=WORKLOADS, name=WORKLOADS, message=message, remedy=remedy)


def still_pending(node: str, pods: Iterable[Pod], owners: Collection[str]) -> list[str]:
    """Returns a warning if the replacements of evicted pods have found no node."""
    pending = sorted(
        (p for p in pods if p.owner and p.owner.uid in owners and p.unschedulable),
        key=lambda p: p.key,
    )
    if not pending:
        return []
    names, why = join_some(pod.key for pod in pending), one_line(pending[0].unschedulable)
    return [
        f"pods that were evicted from {node} are still Pending: {names}. The scheduler says: {why}"
    ]


def budget_demands(
    pods: Iterable[Pod], budgets: Iterable[Budget], now: datetime
) -> dict[str, Demand]:
    """Returns each node's demand, by the node's name."""
    by_namespace, context = defaultdict(list), DrainContext(now)
    for budget in budgets:
        by_namespace[budget.namespace].append(budget)
    demands: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in pods:
        if pod.ready and needs_budget(pod) and classify(pod, context).action is PodAction.EVICT:
            demands[pod.node].update(b.key for b in by_namespace[pod.namespace] if b.covers(pod))
    return dict(demands)


def with_downtime(pods: Iterable[Pod], nodes: Collection[str]) -> list[str]:
    """Returns the workloads that have all their Ready pods on one of these nodes."""
    hosts: dict[str, set[str]] = defaultdict(set)
    for pod in pods:
        if pod.owner and pod.ready and is_replaced(pod):
            hosts[f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}"].add(pod.node)
    leaving = set(nodes)
    return sorted(name for name, on in hosts.items() if len(on) == 1 and on <= leaving)
