"""What a drain does with each pod."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from offramp.model.cluster_api import DrainRule
from offramp.model.kubernetes import Pod
from offramp.model.names import DRAIN_LABEL
from offramp.model.node import ForcedPod


class PodAction(StrEnum):
    EVICT = "evict"
    WAIT = "wait"
    SKIP = "skip"


@dataclass(frozen=True, slots=True)
class PodDecision:
    action: PodAction
    why: str = ""
    wave: tuple[int, bool] = (0, False)
    """Lower waves leave first. System-critical pods leave after the pods that may need them."""
    losses: tuple[str, ...] = ()


@dataclass(frozen=True)
class DrainContext:
    """The facts, other than the pod itself, that decide what a drain does with a pod."""

    now: datetime
    orphaned: Collection[str] = ()
    """The UIDs of DaemonSets that are known to be gone."""
    give_up: bool = False
    """True if the node is unreachable or the drain is forced, so overdue pods are not awaited."""
    recreated_at: Mapping[str, datetime] = field(default_factory=dict)
    """The creation time of an evicted pod that had arrived after the cordon, by controller UID."""
    rules: Sequence[DrainRule] = ()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The labels of each Namespace, if a rule selects on them."""
    machine_is_off: bool = False
    heeds_annotations: bool = False
    forced: Sequence[ForcedPod] = ()
    surging: Mapping[str, str] = field(default_factory=dict)
    """What each pod whose replacement starts first is waiting for, by the pod's UID."""

    def is_forced(self, pod: Pod) -> bool:
        return any(each.is_for(pod) for each in self.forced)


RETURNING = "comes back to the cordoned node"
_MAX_ARRIVALS = 20


def classify(pod: Pod, context: DrainContext) -> PodDecision:
    if pod.deletion_timestamp is not None:
        if context.machine_is_off:
            return PodDecision(PodAction.SKIP, "terminating on a machine that is off")
        if (context.give_up or context.is_forced(pod)) and pod.deletion_timestamp <= context.now:
            return PodDecision(PodAction.SKIP, "past its grace period")
    if pod.mirror:
        return PodDecision(PodAction.SKIP, "static pod")
    orphan = pod.owner is not None and pod.owner.uid in context.orphaned
    if is_daemon(pod) and not orphan and not pod.finished:
        return PodDecision(PodAction.SKIP, "DaemonSet")
    match pod.labels.get(DRAIN_LABEL, "").lower():
        case "skip":
            return PodDecision(PodAction.SKIP, "labelled skip")
        case "wait-completed" | "waitcompleted" if pod.finished:
            return PodDecision(PodAction.SKIP, "completed")
        case "wait-completed" | "waitcompleted":
            return PodDecision(PodAction.WAIT, "labelled wait-completed")
    order = 0
    if rule := next((rule for rule in context.rules if _applies(rule, pod, context)), None):
        if rule.behavior == "Skip" or (rule.behavior != "Drain" and pod.finished):
            return PodDecision(PodAction.SKIP, f"MachineDrainRule {rule.name}")
        if rule.behavior != "Drain":  # An unknown behavior does not permit eviction.
            why = f"under MachineDrainRule {rule.name} ({rule.behavior})"
            return PodDecision(PodAction.WAIT, why)
        order = rule.order
    evicted = context.recreated_at.get(pod.owner.uid) if pod.owner else None
    if evicted is None and len(context.recreated_at) >= _MAX_ARRIVALS:
        evicted = max(context.recreated_at.values())  # Pods keep arriving, each with a new owner.
    if evicted is not None and pod.created > evicted and pod.deletion_timestamp is None:
        return PodDecision(PodAction.SKIP, RETURNING)
    if context.heeds_annotations and is_protected(pod, context.now):
        return PodDecision(PodAction.WAIT, f"annotated {pod.protected_by}")
    risks = {"orphan": orphan, "local-data": pod.empty_dir, "no-controller": pod.owner is None}
    losses = () if pod.finished else tuple(name for name, at_risk in risks.items() if at_risk)
    return PodDecision(PodAction.EVICT, wave=(order, pod.critical), losses=losses)


def is_protected(pod: Pod, now: datetime) -> bool:
    is_over = (
        pod.finished
        or pod.deletion_timestamp
        or (pod.protected_until and pod.protected_until <= now)
    )
    return bool(pod.protected_by) and not is_over


def _applies(rule: DrainRule, pod: Pod, context: DrainContext) -> bool:
    namespace = context.namespaces.get(pod.namespace, {})
    return not rule.pods or any(
        pod_selector.matches(pod.labels) and namespace_selector.matches(namespace)
        for pod_selector, namespace_selector in rule.pods
    )


def is_daemon(pod: Pod) -> bool:
    owner = pod.owner
    return owner is not None and (owner.api_version, owner.kind) == ("apps/v1", "DaemonSet")


def needs_budget(pod: Pod) -> bool:
    """The eviction API ignores PodDisruptionBudgets for pending, finished and terminating pods."""
    return pod.phase != "Pending" and not pod.finished and pod.deletion_timestamp is None
