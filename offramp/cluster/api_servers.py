"""Whether a machine's API server still accepts connections."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from offramp.cluster.cluster import Cluster
from offramp.kube.errors import ApiError
from offramp.kube.streams import execute
from offramp.model.etcd import address_url
from offramp.model.node import Victim
from offramp.rules.node.control_plane import api_server_port, api_server_urls, working_api_servers
from offramp.rules.topology import Topology

_CONNECT_SECONDS = 2

Dial = Callable[[str], Awaitable[bool]]


async def api_server_runs(cluster: Cluster, victim: Victim, topology: Topology) -> bool | None:
    """Returns None if there is no way to tell.

    A failed connection could be a firewall, so it counts only from a place that can reach another
    API server. This machine is tried first, and then the etcd pod of a remaining member.
    """
    port = api_server_port(topology)
    urls = [address_url(address, port) for address in victim.machine.addresses if _is_ip(address)]
    others = list(api_server_urls(topology, without=victim.name))
    # A k0s controller need not be a Node.
    others += [url for peer in topology.peers if (url := address_url(peer, port)) not in urls]
    for dial in (_dial_from_here, _dial_from_etcd_pod(cluster, victim, topology)) if urls else ():
        with suppress(ApiError, TimeoutError):
            runs, reachable = await asyncio.gather(_dial_any(dial, urls), _dial_any(dial, others))
            if runs or reachable:
                return runs
    return None


async def _dial_any(dial: Dial, urls: Iterable[str]) -> bool:
    return any(await asyncio.gather(*map(dial, urls)))


async def _dial_from_here(url: str) -> bool:
    parts = urlsplit(url)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(parts.hostname, parts.port)
    except OSError:
        return False
    writer.close()
    return True


def _dial_from_etcd_pod(cluster: Cluster, victim: Victim, topology: Topology) -> Dial:
    hosts = working_api_servers(topology) - {victim.name}
    pods = [pod for pod in topology.static_pods if pod.component == "etcd" and pod.node in hosts]

    async def dial(url: str) -> bool:
        if not pods:
            return False
        # The image has only etcdctl. Given no CA, it fails the TLS handshake with a live server.
        limits = [f"--{kind}-timeout={_CONNECT_SECONDS}s" for kind in ("dial", "command")]
        command = ["etcdctl", f"--endpoints={url}", *limits, "endpoint", "status"]
        async with asyncio.timeout(5 * _CONNECT_SECONDS):
            _, _, stderr = await execute(cluster.kube, pods[0].name, pods[0].container, command)
        return b"handshake failed" in stderr

    return dial


def _is_ip(address: str) -> bool:
    try:
        ip_address(address)
    except ValueError:
        return False
    return True
