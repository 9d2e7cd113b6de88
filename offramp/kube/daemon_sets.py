"""Whether a DaemonSet should have a pod on a node."""

from collections.abc import Iterable

from offramp.kube.api import Kube
from offramp.kube.resources import DAEMON_SETS
from offramp.kube.scheduling import needs
from offramp.model.kubernetes import Node
from offramp.model.maintenance import NodePod


async def not_wanted_on(kube: Kube, node: Node, pods: Iterable[NodePod]) -> list[NodePod]:
    """Returns those whose DaemonSet has been deleted, or no longer selects the node.

    A taint that keeps the pod away does not count, since it may be what is wrong with the node.
    """
    unwanted, labels = [], {**node.labels, "metadata.name": node.name}
    for pod in (pod for pod in pods if not pod.is_static):
        found = await kube.get(DAEMON_SETS, pod.name, pod.namespace)
        if found and "deletionTimestamp" not in found["metadata"]:
            wants = needs(
                {"metadata": found["metadata"], "spec": found["spec"]["template"]["spec"]}
            )
            is_allowed = not wants.affinity or any(term.matches(labels) for term in wants.affinity)
            if is_allowed and wants.node_selector.items() <= labels.items():
                continue
        unwanted.append(pod)
    return unwanted
