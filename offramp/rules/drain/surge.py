"""Which pods may have their replacement started first, and when the old one may then leave."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from offramp.model.kubernetes import Pod
from offramp.model.names import TEMPLATE_HASH_LABEL
from offramp.model.wording import one_line

SURGE = "surge"


@dataclass(frozen=True)
class SurgeFacts:
    strategy: str
    """This is empty if the pod has no Deployment."""
    max_surge: str = ""
    access_modes: Sequence[Sequence[str]] = ()


def wants_surge(pod: Pod, by_default: bool) -> bool:
    is_wanted = by_default if pod.wants_surge is None else pod.wants_surge
    return is_wanted and pod.ready and not (pod.surge or pod.deletion_timestamp)


def why_not_surged(pod: Pod, facts: SurgeFacts) -> str | None:
    if not facts.strategy or TEMPLATE_HASH_LABEL not in pod.labels:
        return "it does not belong to a Deployment"
    if facts.strategy == "Recreate" or facts.max_surge in ("0", "0%"):
        return "its Deployment allows no extra pod"
    if any(not {"ReadWriteMany", "ReadOnlyMany"} & set(modes) for modes in facts.access_modes):
        return "its volume can be used from only one node at a time"
    if pod.tolerates_cordon:
        return "it tolerates the cordon, so the new pod could start on the same node"
    return None


def why_replacement_is_awaited(pod: Pod, siblings: Iterable[Pod], replicas: int) -> str | None:
    """`replicas` is what the ReplicaSet wants now, which is less if it has been scaled down."""
    assert pod.surge is not None
    own = [p for p in siblings if p.owner and p.owner.uid == pod.surge.uid and p.node != pod.node]
    own = [each for each in own if not each.deletion_timestamp]
    if sum(each.ready for each in own) >= min(pod.surge.ready, replicas):
        return None
    for new in sorted(own, key=lambda each: (not each.unschedulable, each.name)):
        if new.unschedulable:
            return f"its replacement {new.name} is Pending: {one_line(new.unschedulable)}"
        if not new.ready:
            return f"its replacement {new.name} is not Ready yet"
    return f"ReplicaSet {one_line(pod.surge.replica_set)} has not created its replacement yet"
