"""Where each kubelet reaches the API. No object says so, but the kubelet's own metrics do."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress

import aiohttp

from offramp.kube.api import Kube
from offramp.kube.endpoints import resolve
from offramp.kube.errors import ApiError
from offramp.kube.resources import ENDPOINT_SLICES, NODES, PODS, SYSTEM
from offramp.kube.rights import READ_API_ENDPOINTS, READ_KUBELET_METRICS, may_try
from offramp.local.concurrency import gather_some
from offramp.model.kubernetes import Node
from offramp.rules.topology import Endpoint

_TIMEOUT = aiohttp.ClientTimeout(5)
_KEEP_SECONDS = 30
_HOST = re.compile(r'(?m)^rest_client_requests_total\{[^}]*\bcode="2[^}]*\bhost="([^"]+)"')


class KubeletServers:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: dict[str, tuple[float, Endpoint | None]] = {}

    async def of(self, nodes: Sequence[Node]) -> dict[str, Endpoint | None]:
        """A kubelet that cannot be asked has None."""
        now = time.monotonic()
        self._known = {k: v for k, v in self._known.items() if now - v[0] < _KEEP_SECONDS}
        new = [node for node in nodes if node.uid not in self._known]
        may_ask = bool(new) and await may_try(self._kube, READ_KUBELET_METRICS)
        found = await gather_some(map(self._ask, new)) if may_ask else [None] * len(new)
        known = self._known | {
            node.uid: (time.monotonic(), server) for node, server in zip(new, found, strict=True)
        }
        self._known = known
        return {node.name: known[node.uid][1] for node in nodes}

    async def _ask(self, node: Node) -> Endpoint | None:
        path = f"{NODES.path(node.name, subresource='proxy')}/metrics"
        with suppress(ApiError, ValueError):
            async with self._kube.open("GET", path, {}, timeout=_TIMEOUT) as response:
                hosts = set(_HOST.findall(await response.text()))
            if len(hosts) == 1:
                return await resolve(f"https://{hosts.pop()}")
        return None


async def published_addresses(kube: Kube) -> set[str] | None:
    """The addresses of the Service `kubernetes`. k0s publishes its externalAddress there."""
    if await may_try(kube, READ_API_ENDPOINTS):
        with suppress(ApiError):
            selector = "kubernetes.io/service-name=kubernetes"
            slices = await kube.items(ENDPOINT_SLICES, "default", labelSelector=selector)
            endpoints = (endpoint for each in slices for endpoint in each.get("endpoints") or ())
            return {address for each in endpoints for address in each["addresses"]} or None
    return None


async def nodes_with_a_balancer(kube: Kube) -> set[str]:
    """With k0s's node-local load balancing, a kubelet reaches every controller through a pod."""
    selector = "app.kubernetes.io/name=k0s,app.kubernetes.io/component=nllb"
    return {
        pod["spec"].get("nodeName")
        for pod in await kube.items(PODS, SYSTEM, labelSelector=selector)
    }
