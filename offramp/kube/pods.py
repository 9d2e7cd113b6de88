"""Listing pods and PodDisruptionBudgets, and evicting and deleting pods."""

import asyncio
from collections.abc import Iterable

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import BUDGETS, DAEMON_SETS, PODS, SYSTEM
from offramp.kube.watch import Scope
from offramp.model.base import Json
from offramp.model.errors import OfframpError
from offramp.model.kubernetes import Pod, StaticPod
from offramp.rules.drain.eviction import EvictionResponse, read_response
from offramp.rules.drain.pods import is_daemon

ALL_PODS = Scope(PODS, parse.pod)
ALL_BUDGETS = Scope(BUDGETS, parse.budget)

# The API server retries conflicts on a PodDisruptionBudget for ten seconds before it responds.
_EVICTION_TIMEOUT = 15.0


def pods_on(node: str) -> Scope[Pod]:
    """Uses the cache: before Kubernetes 1.31, or on old etcd, a consistent list reads every pod."""
    return Scope(PODS, parse.pod, fields=f"spec.nodeName={node}", from_cache=True)


async def unscheduled_pods(kube: Kube) -> list[Pod]:
    """Reads from the API server's cache, since this is only for a warning."""
    found = await kube.items(PODS, fieldSelector="spec.nodeName=", resourceVersion="0")
    return [parse.pod(raw) for raw in found]


async def static_pods(kube: Kube) -> list[StaticPod]:
    components = "etcd,kube-apiserver,kube-controller-manager,kube-scheduler"
    found = await kube.items(PODS, SYSTEM, labelSelector=f"component in ({components})")
    return [parse.static_pod(raw) for raw in found if parse.is_mirror(raw)]


async def orphaned(kube: Kube, pods: Iterable[Pod]) -> set[str]:
    """Returns the UIDs of these pods' DaemonSets that no longer exist."""
    owners = list({(p.namespace, p.owner) for p in pods if p.owner and is_daemon(p)})
    reads = (kube.get(DAEMON_SETS, owner.name, namespace) for namespace, owner in owners)
    found = await asyncio.gather(*reads)
    # UIDs are not compared, because a DaemonSet recreated under the same name restores the pod.
    return {owner.uid for (_, owner), raw in zip(owners, found, strict=True) if raw is None}


async def evict(kube: Kube, pod: Pod) -> EvictionResponse:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": _only(pod),
    }
    return await _send(kube, "POST", PODS.path(pod.name, pod.namespace, "eviction"), eviction)


async def delete(kube: Kube, pod: Pod) -> EvictionResponse:
    """Deletes the pod with its own grace period, ignoring PodDisruptionBudgets."""
    return await _send(kube, "DELETE", PODS.path(pod.name, pod.namespace), _only(pod))


def _only(pod: Pod) -> Json:
    return {"preconditions": {"uid": pod.uid}}


async def _send(kube: Kube, method: str, path: str, body: Json) -> EvictionResponse:
    try:
        await kube.request(method, path, body, timeout=_EVICTION_TIMEOUT)
    except ApiError as error:
        status = 502 if error.status == 404 and not error.absent else error.status
        return read_response(status, error.causes, error.cause, error.retry_after)
    except OfframpError as error:  # For example, the credentials can no longer be read.
        return read_response(0, (), str(error), None)
    return read_response(200, (), "", None)
