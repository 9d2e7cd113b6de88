"""What runs where in a cluster, judged from every sign there is."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import urlsplit

from offramp.model.errors import RetryableError
from offramp.model.etcd import LOOPBACK, Distribution, EtcdView
from offramp.model.kubernetes import Node, StaticPod
from offramp.model.node import Victim
from offramp.rules.etcd.membership import MemberMatcher


@dataclass(frozen=True)
class Endpoint:
    """Where clients reach the API: a host, and the addresses that it resolves to."""

    host: str
    addresses: frozenset[str] = frozenset()

    def leads_only_to(self, machine: Collection[str]) -> bool:
        """`machine` is one machine's names and addresses."""
        return self.host in machine or (bool(self.addresses) and self.addresses <= set(machine))


@dataclass(frozen=True)
class Topology:
    """A cluster's Nodes and control plane at one moment."""

    nodes: Sequence[Node]
    static_pods: Sequence[StaticPod] = ()
    distribution: Distribution = Distribution.UNKNOWN
    server_version: str = ""
    controllers: Collection[str] = ()
    """Hosts that the distribution itself lists as etcd members."""
    peers: Sequence[str] = ()
    """Their addresses."""
    etcd: EtcdView | None = None
    etcd_access: str = ""
    etcd_error: RetryableError | None = None
    declared: Mapping[str, str] = field(default_factory=dict)
    own_server: Endpoint | None = None
    """The server in Offramp's kubeconfig."""
    control_plane_endpoint: Endpoint | None = None
    endpoint_is_hidden: bool = False
    """These credentials may not read kubeadm's configuration."""

    @cached_property
    def hosts_etcd(self) -> frozenset[str]:
        labelled = {n.name for n in self.nodes if "node-role.kubernetes.io/etcd" in n.labels}
        pods = {pod.node for pod in self.static_pods if pod.component == "etcd"}
        declared = {node for node, member in self.declared.items() if member != "none"}
        return frozenset(labelled | pods | declared | set(self.controllers))

    @cached_property
    def control_plane(self) -> frozenset[str]:
        """Any one sign is enough, so that dropping a label never skips the etcd steps."""
        labelled = {node.name for node in self.nodes if node.labelled_control_plane}
        return self.hosts_etcd | labelled | {pod.node for pod in self.static_pods}

    @cached_property
    def etcd_servers(self) -> list[str]:
        """Members on other hosts that the API servers say they use."""
        flags = (pod.flags.get("etcd-servers", "") for pod in self.static_pods)
        urls = {url for flag in flags for url in flag.split(",") if url.startswith("http")}
        return sorted(url for url in urls if urlsplit(url).hostname not in LOOPBACK)

    @cached_property
    def matcher(self) -> MemberMatcher:
        return MemberMatcher(
            self.etcd.members if self.etcd else (),
            self.nodes,
            self.control_plane,
            self.hosts_etcd,
            self.distribution.node_deletion_removes_member,
            self.declared,
        )

    def seeing(self, etcd: EtcdView | None) -> "Topology":
        return replace(self, etcd=etcd)

    def node(self, name: str) -> Node | None:
        return self._by_name.get(name)

    def node_of(self, victim: Victim) -> Node | None:
        """Never a namesake."""
        node = self.node(victim.name)
        return node if node and node.uid == victim.node_uid else None

    def may_be_control_plane(self, node: Node) -> bool:
        serves = (urlsplit(url).hostname in node.addresses for url in self.etcd_servers)
        return node.name in self.control_plane or any(serves)

    def claimants(self, node: Node) -> Sequence[str]:
        """The Nodes that say they run on this one's machine."""
        return self._by_machine.get(node.identity, ())

    @cached_property
    def _by_machine(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for node in self.nodes:
            for identity in {node.provider_id, node.system_uuid} - {""}:
                names.setdefault(identity, []).append(node.name)
        return names

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}


def detect(
    nodes: Sequence[Node], pods: Sequence[StaticPod], server: str, k0s: bool
) -> Distribution:
    """From the API server's own version where that tells, since a kubelet can claim any."""
    for distribution in (Distribution.K0S, Distribution.K3S, Distribution.RKE2):
        mark = f"etcd.{distribution}.cattle.io/node-name"
        if f"+{distribution}" in server or any(
            node.labelled_control_plane and mark in node.annotations for node in nodes
        ):
            return distribution
    if k0s:
        return Distribution.K0S
    if any("/etc/ssl/etcd/" in pod.flags.get("etcd-cafile", "") for pod in pods):
        return Distribution.KUBESPRAY
    return Distribution.KUBEADM if pods else Distribution.UNKNOWN
