"""A node's DaemonSet pods and static pods. After a maintenance, each must be as well as before."""

from collections.abc import Collection, Iterable

from offramp.model.base import digest
from offramp.model.kubernetes import Node, Pod
from offramp.model.maintenance import MaintenanceState, NodePod
from offramp.model.wording import join_some
from offramp.rules.drain.pods import is_daemon


def pod_starts(pods: Iterable[Pod]) -> dict[str, str]:
    return {pod.uid: digest(pod.start) for pod in _own(pods)}


def as_they_are(node: Node, pods: Iterable[Pod]) -> list[NodePod]:
    """A Node that is not Ready excuses no pod, since it is why they are not Ready."""
    pods = [pod for pod in pods if (pod.mirror and not pod.finished) or is_daemon(pod)]
    ready = {_key(pod) for pod in pods if pod.ready or pod.mirror or not node.ready}
    return [
        NodePod(namespace=key[0], name=key[1], is_static=key[2], was_ready=key in ready)
        for key in sorted({_key(pod) for pod in pods})
    ]


def missing_pods(state: MaintenanceState, pods: Iterable[Pod]) -> list[NodePod]:
    present = {_key(pod) for pod in _own(pods)}
    return [each for each in state.node_pods if each.was_ready and _recorded(each) not in present]


def why_pods_are_not_back(
    state: MaintenanceState, pods: Collection[Pod], unwanted: Collection[NodePod], rebooted: bool
) -> str | None:
    excused = {_recorded(each) for each in state.node_pods if not each.was_ready}
    own = [pod for pod in _own(pods) if _key(pod) not in excused]
    if unready := [pod.key for pod in own if not pod.ready or pod.finished]:
        return f"these pods are not Ready: {join_some(unready)}"
    if missing := [each for each in missing_pods(state, pods) if each not in unwanted]:
        names = (
            f"{'static pod' if each.is_static else 'DaemonSet'} {each.namespace}/{each.name}"
            for each in missing
        )
        return f"these have no running pod on it: {join_some(names)}"
    # A quick reboot leaves a pod's old status in place until the kubelet has started it again.
    stale = [pod.key for pod in own if state.pod_starts.get(pod.uid) == digest(pod.start)]
    if rebooted and stale:
        return f"these pods have not started since the reboot: {join_some(stale)}"
    return None


def _own(pods: Iterable[Pod]) -> list[Pod]:
    """A DaemonSet's pod that has ended counts, for it should not have. A static pod may end."""
    return [
        pod
        for pod in pods
        if (is_daemon(pod) or (pod.mirror and not pod.finished)) and not pod.deletion_timestamp
    ]


def _key(pod: Pod) -> tuple[str, str, bool]:
    return pod.namespace, pod.owner.name if pod.owner and not pod.mirror else pod.name, pod.mirror


def _recorded(pod: NodePod) -> tuple[str, str, bool]:
    return pod.namespace, pod.name, pod.is_static
