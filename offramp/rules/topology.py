"""Which Nodes run the control plane and etcd, inferred from all available evidence."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import urlsplit

from offramp.model.distribution import DistributionFacts, Installation
from offramp.model.errors import RetryableError
from offramp.model.etcd import LOOPBACK, EtcdView, Member
from offramp.model.kubernetes import Node, StaticPod
from offramp.model.node import Victim
from offramp.model.plan import Finding
from offramp.rules.etcd.membership import MemberMatcher


@dataclass(frozen=True)
class Endpoint:
    """The host at which clients reach the API server, and the addresses that it resolves to."""

    host: str
    addresses: frozenset[str] = frozenset()

    def leads_only_to(self, machine: Collection[str]) -> bool:
        """`machine` holds the names and addresses of one machine."""
        return self.host in machine or (bool(self.addresses) and self.addresses <= set(machine))


@dataclass(frozen=True)
class Topology:
    """A cluster's Nodes and control plane at one moment."""

    nodes: Sequence[Node]
    static_pods: Sequence[StaticPod] = ()
    distribution: DistributionFacts = field(default_factory=DistributionFacts)
    server_version: str = ""
    controllers: Collection[str] = ()
    peers: Sequence[str] = ()
    """`controllers` are the hosts that the distribution lists as members, at these addresses."""
    stop_on_leave: Collection[str] = ()
    """The controllers that k0s stops when they leave etcd."""
    etcd: EtcdView | None = None
    etcd_access: str = ""
    etcd_error: RetryableError | None = None
    declared: Mapping[str, str] = field(default_factory=dict)
    own_server: Endpoint | None = None
    """The server in Offramp's kubeconfig."""
    control_plane_endpoint: Endpoint | None = None
    installation: Installation = field(default_factory=Installation)
    kubelet_servers: Mapping[str, Endpoint | None] = field(default_factory=dict)
    """Where each kubelet that was asked reaches the API. None: that matters, and is unknown."""
    join_obstacle: Finding | None = None
    """Why the distribution could not give a group's new machines their version."""
    local_data: Collection[str] = ()
    """The names of the Nodes that have local volumes. Only a group reads these."""

    @cached_property
    def hosts_etcd(self) -> frozenset[str]:
        labelled = {n.name for n in self.nodes if "node-role.kubernetes.io/etcd" in n.labels}
        pods = {pod.node for pod in self.static_pods if pod.component == "etcd"}
        declared = {node for node, member in self.declared.items() if member != "none"}
        return frozenset(labelled | pods | declared | set(self.controllers))

    @cached_property
    def control_plane(self) -> frozenset[str]:
        """Any one indicator is enough, so that removing a label never skips the etcd steps."""
        labelled = {node.name for node in self.nodes if node.labelled_control_plane}
        return self.hosts_etcd | labelled | {pod.node for pod in self.static_pods}

    @cached_property
    def etcd_servers(self) -> list[str]:
        """The etcd URLs in the API servers' flags, other than loopback ones."""
        flags = (pod.flags.get("etcd-servers", "") for pod in self.static_pods)
        urls = {url for flag in flags for url in flag.split(",") if url.startswith("http")}
        return sorted(url for url in urls if urlsplit(url).hostname not in LOOPBACK)

    @cached_property
    def separate_etcd(self) -> dict[str, list[str]]:
        """The URLs of each other etcd cluster that the API servers use, by what it stores."""
        found: dict[str, set[str]] = {}
        for pod in self.static_pods:
            for override in pod.flags.get("etcd-servers-overrides", "").split(","):
                resource, _, urls = override.partition("#")
                if urls:
                    found.setdefault(resource.strip("/"), set()).update(urls.split(";"))
        return {resource: sorted(urls) for resource, urls in found.items()}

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
        """A copy would work out its cached properties again, for each node of a large plan."""
        return self if etcd is self.etcd else replace(self, etcd=etcd)

    def node(self, name: str) -> Node | None:
        return self._by_name.get(name)

    def node_of(self, victim: Victim) -> Node | None:
        """Returns None if the Node is gone, even if a new Node has the same name."""
        node = self.node(victim.name)
        return node if node and node.uid == victim.node_uid else None

    def member(self, member_id: str | None) -> Member | None:
        return self.etcd.member(member_id) if self.etcd else None

    def may_be_control_plane(self, node: Node) -> bool:
        serves = (urlsplit(url).hostname in node.addresses for url in self.etcd_servers)
        return node.name in self.control_plane or any(serves)

    def claimants(self, node: Node) -> Sequence[str]:
        """Returns the names of all Nodes that report the same machine as this one."""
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
