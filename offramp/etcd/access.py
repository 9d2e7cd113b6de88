"""Choosing an access method for etcd, and building a route to each member."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from offramp.etcd.client import Route
from offramp.etcd.credentials import TlsCredentials, tls_context
from offramp.etcd.errors import EtcdError
from offramp.etcd.etcdctl import ByCommand, InPod
from offramp.files.settings import Settings
from offramp.kube.api import Kube
from offramp.model.etcd import LOOPBACK, Member, address_url
from offramp.model.etcd_config import Access, EtcdConfig
from offramp.model.kubernetes import StaticPod
from offramp.rules.topology import Topology

_LOCAL = "https://127.0.0.1:2379"


@dataclass(frozen=True)
class AccessMethod:
    access: Access
    seeds: Sequence[Route]
    routes_to: Callable[[Member], Sequence[Route]]
    fallbacks: Sequence[Route] = ()
    """These are tried if no seed answers, because the configured member may have been removed."""


def ways_to_try(
    config: EtcdConfig, topology: Topology, has_certificate: bool, has_ssh: bool = False
) -> list[Access]:
    """Configuration takes precedence over discovery. `external` is never inferred."""
    if config.access is not Access.AUTO:
        return [config.access]
    if config.command:
        return [Access.COMMAND]
    if config.endpoints:
        return [Access.DIRECT]
    if _etcd_pods(topology):
        return (
            [Access.PORT_FORWARD, Access.EXEC, Access.DIRECT] if has_certificate else [Access.EXEC]
        )
    return [Access.DIRECT] if has_certificate else [Access.SSH] * has_ssh


def access_method(
    access: Access,
    kube: Kube,
    settings: Settings,
    topology: Topology,
    credentials: TlsCredentials,
    avoid: str,
) -> AccessMethod:
    """`avoid` names the node being removed. Its etcd pod is the last choice for running etcdctl."""
    config = settings.config.etcd
    pods = tuple(sorted(_etcd_pods(topology), key=lambda p: (p.node == avoid, not p.ready, p.name)))
    control_plane = [node for node in topology.nodes if node.name in topology.control_plane]
    addresses = [node.addresses[0] for node in control_plane if node.addresses]
    if access is Access.COMMAND:

        def by_command(host: str, name: str) -> Route:
            return ByCommand(tuple(config.command or ()), settings.folder, host, name)

        by_name = any("{name}" in word for word in config.command or ())
        discovered = sorted(topology.control_plane) if by_name else [*topology.peers, *addresses]
        return AccessMethod(
            access,
            [by_command(host, host) for host in config.hosts or discovered],
            lambda member: [by_command(host, member.name) for host in member.hosts if member.name],
        )
    if access is not Access.DIRECT and not pods:
        cause = f"etcd.access is {access}, but kube-system has no etcd pods"
        raise EtcdError(cause, "Use direct or command.")
    if access is Access.EXEC:
        ready = {node.name for node in topology.nodes if node.ready} - {avoid}
        own = {pod.name: route_in_pod(kube, pod, topology) for pod in pods}
        return AccessMethod(
            access,
            [own[pod.name] for pod in pods if pod.ready and pod.node in ready],
            lambda member: [InPod(kube, list(pods), url, url) for url in _remote_urls(member)],
            list(own.values()),
        )

    from offramp.etcd.direct import Direct, Forwarded  # gRPC is slow to import.

    tls_context(credentials)  # Raises if the credentials are unusable.
    if access is Access.PORT_FORWARD:
        ports = {pod.name: urlsplit(_own_url(pod, topology)).port or 2379 for pod in pods}
        tunnels = [Forwarded(kube, name, port, credentials) for name, port in ports.items()]
        return AccessMethod(access, tunnels, lambda _: [])
    port = urlsplit(config.endpoints[0]).port if config.endpoints else 2379
    found = [*topology.etcd_servers, *(address_url(address, port) for address in addresses)]
    return AccessMethod(
        access,
        [Direct(url, credentials) for url in config.endpoints or topology.etcd_servers or found],
        lambda member: [Direct(url, credentials) for url in member.client_urls],
        [Direct(url, credentials) for url in found],
    )


def route_in_pod(kube: Kube, pod: StaticPod, topology: Topology) -> InPod:
    return InPod(kube, [pod], f"pod {pod.name}", _own_url(pod, topology))


def _etcd_pods(topology: Topology) -> list[StaticPod]:
    return [pod for pod in topology.static_pods if pod.component == "etcd"]


def _own_url(pod: StaticPod, topology: Topology) -> str:
    """RKE2 keeps etcd's flags in a file, but its API server's show the loopback address."""
    beside = (
        each.flags.get("etcd-servers") for each in topology.static_pods if each.node == pod.node
    )
    urls = pod.flags.get("listen-client-urls") or next(filter(None, beside), _LOCAL)
    return urls.split(",")[0]


def _remote_urls(member: Member) -> list[str]:
    return [url for url in member.client_urls if urlsplit(url).hostname not in LOOPBACK]
