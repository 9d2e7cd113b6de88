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
    """None if there is no way to tell.

    Silence could be a firewall. It counts only from where a survivor's API server does answer:
    from this machine if possible, and otherwise from inside a survivor's etcd pod.
    """
    port = api_server_port(topology)
    own = [address_url(address, port) for address in victim.machine.addresses if _is_ip(address)]
    survivors = list(api_server_urls(topology, without=victim.name))
    for dial in (_dial_from_here, _dial_from_etcd_pod(cluster, victim, topology)) if own else ():
        with suppress(ApiError, TimeoutError):
            runs, visible = await asyncio.gather(_any(dial, own), _any(dial, survivors))
            if runs or visible:
                return runs
    return None


async def _any(dial: Dial, urls: Iterable[str]) -> bool:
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
        # The image has only etcdctl. It has no CA here, so a server that runs fails its handshake.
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
