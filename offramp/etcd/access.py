"""Choosing a way to etcd, and finding a route to each member along it."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from offramp.etcd.errors import EtcdTrouble
from offramp.etcd.etcdctl import ByCommand, InPod
from offramp.etcd.link import Route
from offramp.files.settings import Settings
from offramp.kube.api import Kube
from offramp.kube.resources import SECRETS
from offramp.model.cluster import StaticPod
from offramp.model.config import Access, EtcdConfig
from offramp.model.etcd import LOOPBACK, Member, address_url
from offramp.rules.topology import Topology

_LOCAL = "https://127.0.0.1:2379"


@dataclass(frozen=True)
class Way:
    access: Access
    seeds: Sequence[Route]
    routes_to: Callable[[Member], Sequence[Route]]
    fallbacks: Sequence[Route] = ()
    """Tried if every seed is silent: the configured member may be one that we removed."""


def choose_access(config: EtcdConfig, topology: Topology) -> Access | None:
    """What was configured beats what can be found. `external` is never inferred."""
    if config.access is not Access.AUTO:
        return config.access
    has_keys = bool(config.cert_file or config.secret)
    if config.command:
        return Access.COMMAND
    if config.endpoints:
        return Access.DIRECT
    if _etcd_pods(topology):
        return Access.PORT_FORWARD if has_keys else Access.EXEC
    return Access.DIRECT if has_keys else None


async def find_way(
    access: Access, kube: Kube, settings: Settings, topology: Topology, avoid: str = ""
) -> Way:
    """`avoid` names the victim, whose pod is the last to run anything in."""
    config = settings.config.etcd
    pods = tuple(sorted(_etcd_pods(topology), key=lambda p: (p.node == avoid, not p.ready, p.name)))
    addresses = [
        n.addresses[0] for n in topology.nodes if n.name in topology.control_plane and n.addresses
    ]
    if access is Access.COMMAND:

        def by_command(host: str, name: str) -> Route:
            return ByCommand(tuple(config.command or ()), settings.folder, host, name)

        by_name = any("{name}" in word for word in config.command or ())
        hosts = config.hosts or (
            sorted(topology.control_plane) if by_name else [*topology.peers, *addresses]
        )
        return Way(
            access,
            [by_command(host, host) for host in hosts],
            lambda member: [by_command(host, member.name) for host in member.hosts if member.name],
        )
    if access is not Access.DIRECT and not pods:
        raise EtcdTrouble(
            f"etcd.access is {access}, but kube-system has no etcd pods", "Use direct or command."
        )
    if access is Access.EXEC:
        local = [InPod(kube, (pod,), _own_url(pod)) for pod in pods if pod.node != avoid]
        return Way(access, local, lambda m: [InPod(kube, pods, url) for url in _remote_urls(m)])

    from offramp.etcd.direct import Direct, Forwarded, Keys  # gRPC is slow to import.

    keys = Keys(*await _read_keys(kube, config))
    keys.context()
    if access is Access.PORT_FORWARD:
        tunnels = [Forwarded(kube, p.name, urlsplit(_own_url(p)).port or 2379, keys) for p in pods]
        return Way(access, tunnels, lambda _: [])
    port = urlsplit(config.endpoints[0]).port if config.endpoints else 2379
    found = [*topology.etcd_servers, *(address_url(address, port) for address in addresses)]
    return Way(
        access,
        [Direct(url, keys) for url in config.endpoints or topology.etcd_servers or found],
        lambda member: [Direct(url, keys) for url in member.client_urls],
        [Direct(url, keys) for url in found],
    )


def _etcd_pods(topology: Topology) -> list[StaticPod]:
    return [pod for pod in topology.static_pods if pod.component == "etcd"]


def _own_url(pod: StaticPod) -> str:
    return pod.flags.get("listen-client-urls", _LOCAL).split(",")[0]


def _remote_urls(member: Member) -> list[str]:
    return [url for url in member.client_urls if urlsplit(url).hostname not in LOOPBACK]


async def _read_keys(
    kube: Kube, config: EtcdConfig
) -> tuple[str, bytes | None, bytes | None, bytes | None]:
    """Read afresh each time, so that rotated certificates are picked up."""
    if config.secret:
        source = f"Secret {config.secret.namespace}/{config.secret.name}"
        secret = await kube.get(SECRETS, config.secret.name, config.secret.namespace) or {}
        try:
            ca, cert, key = (secret["data"][name] for name in ("ca.crt", "tls.crt", "tls.key"))
        except KeyError:
            raise EtcdTrouble(
                f"{source} is missing or incomplete", "It needs ca.crt, tls.crt and tls.key."
            ) from None
        return source, base64.b64decode(ca), base64.b64decode(cert), base64.b64decode(key)
    files = (config.ca_file, config.cert_file, config.key_file)
    try:
        ca, cert, key = (path.read_bytes() if path else None for path in files)
    except OSError as error:
        raise EtcdTrouble(
            f"cannot read {error.filename}: {error.strerror}",
            "Check etcd.caFile, certFile and keyFile.",
        ) from None
    return "etcd.caFile, certFile and keyFile", ca, cert, key
