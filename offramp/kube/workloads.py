"""How many Ready pods the controllers of a node's pods have, before a drain and after it."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.pods import pods_on
from offramp.kube.resources import PODS, REPLICA_SETS, STATEFUL_SETS
from offramp.kube.watch import Scope
from offramp.model.kubernetes import Pod
from offramp.model.node import Workload
from offramp.rules.drain.workloads import has_recovered, is_replaced

_COUNTING = {"ReplicaSet": REPLICA_SETS, "StatefulSet": STATEFUL_SETS}


async def workloads_of(kube: Kube, pods: Iterable[Pod]) -> list[Workload]:
    owners = {(pod.namespace, pod.owner) for pod in pods if pod.owner and is_replaced(pod)}
    workloads = [
        Workload(namespace=namespace, kind=owner.kind, name=owner.name, uid=owner.uid, ready=0)
        for namespace, owner in sorted(owners, key=lambda each: each[1].uid)
    ]
    counts = await asyncio.gather(*(count_pods(kube, each) for each in workloads))
    return [each.but(ready=ready) for each, (ready, _) in zip(workloads, counts, strict=True)]


async def not_recovered(
    kube: Kube, workloads: Sequence[Workload], removed_node: str = ""
) -> list[str]:
    """Pods that were left on a removed node show as Ready until Kubernetes collects them."""
    left = await pods_on(removed_node).fetch(kube) if workloads and removed_node else []
    lost = Counter(pod.owner.uid for pod in left if pod.owner and pod.ready and is_replaced(pod))
    counts = await asyncio.gather(*(count_pods(kube, each) for each in workloads))
    behind = []
    for each, (shown, wanted) in zip(workloads, counts, strict=True):
        if not has_recovered(each.ready, ready := max(shown - lost[each.uid], 0), wanted):
            name = f"{each.kind} {each.namespace}/{each.name}"
            behind.append(f"{name} ({ready} of {min(each.ready, wanted)})")
    return behind


async def count_pods(kube: Kube, workload: Workload) -> tuple[int, int]:
    """Returns how many of its pods are Ready, and how many it should have now."""
    if resource := _COUNTING.get(workload.kind):
        raw = await kube.get(resource, workload.name, workload.namespace)
        if raw and raw["metadata"]["uid"] == workload.uid:
            return raw["status"].get("readyReplicas", 0), raw["spec"]["replicas"]
    # Another kind of controller does not say how many it wants, so its pods are counted.
    pods = await Scope(PODS, parse.pod, workload.namespace).fetch(kube)
    own = [pod for pod in pods if pod.owner and pod.owner.uid == workload.uid and is_replaced(pod)]
    return sum(pod.ready for pod in own), len(own)
