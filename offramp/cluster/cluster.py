"""A cluster, with the clients, watches and locks that Offramp uses for it."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from offramp.etcd.cluster import Etcd
from offramp.etcd.distributions import K0s
from offramp.files.settings import Settings
from offramp.kube.api import Kube
from offramp.kube.credentials import Kubeconfig
from offramp.kube.endpoints import control_plane_endpoint, own_server
from offramp.kube.errors import ApiError
from offramp.kube.kubeadm import cluster_settings_or_403
from offramp.kube.kubelets import KubeletServers, nodes_with_a_balancer, published_addresses
from offramp.kube.lock import Lock
from offramp.kube.nodes import ALL_NODES
from offramp.kube.pods import static_pods
from offramp.kube.resources import NAMESPACES, SYSTEM
from offramp.kube.rights import READ_KUBEADM_CONFIG, may_try
from offramp.kube.volumes import ALL_VOLUMES
from offramp.kube.watch import Scope, Watches
from offramp.model.config import ProviderType
from offramp.model.errors import Refused, RetryableError
from offramp.model.etcd import Distribution
from offramp.model.kubernetes import Node, Volume
from offramp.model.maintenance import POWER_OFF, POWER_ON, REBOOT, UPGRADE, UPGRADE_KUBELET
from offramp.model.node import Machine, Victim
from offramp.providers.built_in.pod import PodProvider
from offramp.providers.built_in.ssh_kubeadm import SshKubeadmProvider
from offramp.providers.cluster_api import ManagementCluster
from offramp.providers.cluster_api_provider import ClusterApiProvider
from offramp.providers.command_provider import ActionCommand, CommandProvider
from offramp.providers.commands import Commands, not_configured
from offramp.providers.provider import ManualProvider, Provider, ProviderCheck
from offramp.rules.drain.volumes import bound_to_one_node
from offramp.rules.node.admission import why_provider_cannot
from offramp.rules.node.last_checks import ATTEMPT_SECONDS
from offramp.rules.topology import Topology, detect

_CACHE_SECONDS = 10.0
_MAX_KUBELETS_ASKED = 48


class Cluster:
    uid = ""
    """The UID of the kube-system Namespace. It is empty until `identify` has read it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.config = settings.config
        managers = (ManagementCluster(n, p) for n, p in self.config.providers.items() if p.cluster)
        self.management = next(managers, None)
        # With Cluster API, $KUBECONFIG is more likely the management cluster's, so it is ignored.
        use_secret = self.management and not self.config.kubeconfig
        fetch = self.management.workload_kubeconfig if self.management and use_secret else None
        self.kube = Kube(Kubeconfig(self.config.kubeconfig, self.config.context, fetch))
        self.watches = Watches(self.kube)
        self.etcd = Etcd(self.kube, settings, self.management)
        self.control_plane_lock = Lock(self.kube, "turn", settle=0)
        self.membership_lock = Lock(self.kube, "membership", settle=ATTEMPT_SECONDS)
        self.gates_passing: dict[tuple[str, str], tuple[float, float]] = {}
        """When each gate was first and last seen to pass, by operation ID and gate."""
        self.groups_watched: dict[str, tuple[datetime, datetime]] = {}
        """When each group was first and last observed without a break."""
        self._reads_kubeadm_config = False
        self._kubelets = KubeletServers(self.kube)
        self._ssh_destinations: dict[str, str] = {}
        self._volumes: tuple[float, list[Volume]] | None = None
        self._cached: tuple[float, Topology] | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator["Cluster"]:
        cluster = cls(settings)
        try:
            yield cluster
        finally:
            await cluster.watches.close()
            await cluster.kube.close()
            if cluster.management:
                await cluster.management.close()

    async def identify(self) -> str:
        """Returns the cluster's name, after checking that its UID has not changed."""
        namespace = await self.kube.request("GET", NAMESPACES.path(SYSTEM))
        uid, pinned = namespace["metadata"]["uid"], self.config.cluster_uid
        if not self.uid and pinned not in (None, uid):
            raise Refused(
                f"{self.settings.file} is for the cluster {pinned}, but the kubeconfig leads to "
                f"another, {uid}",
                "Use that cluster's kubeconfig, or give this one a file of its own: offramp init",
            )
        if self.uid not in ("", uid):
            raise RetryableError(
                f"the kubeconfig now leads to another cluster than {self.name}",
                "Put it back; or, if that is meant, restart the worker.",
            )
        self.uid = uid
        return self.name

    @property
    def name(self) -> str:
        return self.config.cluster or self.uid[:8]

    async def fresh(self, scope: Scope[Any]) -> list[Any]:
        return await scope.fetch(self.kube)

    def commands(self, operation_id: str) -> Commands:
        return Commands(self.settings, self.name, operation_id)

    def provider(self, name: str, operation_id: str) -> Provider:
        if (config := self.config.providers.get(name)) is None:
            raise not_configured(f"provider {name}")
        match config.type:
            case ProviderType.COMMAND:
                return CommandProvider(name, config, self.commands(operation_id))
            case ProviderType.SSH_KUBEADM:
                power = CommandProvider(name, config, self.commands(operation_id))
                known = self._ssh_destinations
                return SshKubeadmProvider(name, config, self.kube, operation_id, power, known)
            case ProviderType.POD:
                return PodProvider(name, config, self.kube, operation_id)
            case ProviderType.MANUAL:
                return ManualProvider()
            case ProviderType.CLUSTER_API:
                assert self.management is not None
                return ClusterApiProvider(self.management)

    async def check_provider(
        self, name: str, machine: Machine | None, actions: Collection[str], operation_id: str
    ) -> ProviderCheck:
        provider = self.provider(name, operation_id)
        if refusal := why_provider_cannot(self.config, name, actions):
            return ProviderCheck(Refused(refusal.cause, refusal.remedy))
        return await provider.check(machine, actions)

    def runner(self, work: str, provider: str | None, operation_id: str) -> Provider:
        """Returns what does a reboot, one part of an upgrade, or one of the `actions`."""
        if work in (POWER_OFF, POWER_ON) and provider in self.config.providers:
            return CommandProvider(
                provider, self.config.providers[provider], self.commands(operation_id)
            )
        if work not in (REBOOT, UPGRADE, UPGRADE_KUBELET):
            if (config := self.config.actions.get(work)) is None:
                raise not_configured(f"action {work}")
            if config.command:
                return ActionCommand(work, config.command, self.commands(operation_id))
        return self.provider(provider or "", operation_id)

    async def topology(self, nodes: Sequence[Node] | None = None) -> Topology:
        """Reads the topology from the Kubernetes API alone, without contacting etcd."""

        async def all_nodes() -> Sequence[Node]:
            return await ALL_NODES.fetch(self.kube) if nodes is None else nodes

        found, pods, version, controllers = await asyncio.gather(
            all_nodes(),
            static_pods(self.kube),
            self.kube.request("GET", "/version"),
            K0s(self.kube).members(),
        )
        # A mirror pod outlives its Node for up to a minute.
        names = {node.name for node in found}
        pods = [pod for pod in pods if pod.node in names]
        return Topology(
            found,
            pods,
            detect(found, pods, version["gitVersion"], k0s=bool(controllers)),
            version["gitVersion"],
            controllers=[each.member.name for each in controllers],
            peers=[host for each in controllers for host in each.member.hosts],
            stop_on_leave=[each.member.name for each in controllers if each.stops_on_leave],
            declared=self.config.etcd.members,
        )

    async def with_etcd(self, topology: Topology, victim: Victim | None = None) -> Topology:
        """Adds etcd's state and the API endpoints, which only a control-plane machine needs."""
        topology = await self._with_endpoints(topology)
        if self.etcd.external:
            return topology
        try:
            observation = await self.etcd.observe(topology, victim)
        except RetryableError as problem:
            return replace(topology, etcd_error=problem)
        return replace(topology, etcd=observation.view, etcd_access=observation.access)

    async def _with_endpoints(self, topology: Topology) -> Topology:
        topology = replace(topology, own_server=await own_server(self.kube))
        if not topology.distribution.uses_kubeadm:
            return topology
        if not self._reads_kubeadm_config:
            self._reads_kubeadm_config = await may_try(self.kube, READ_KUBEADM_CONFIG)
        if not self._reads_kubeadm_config:
            return replace(topology, endpoint_is_hidden=True)
        try:
            kubeadm = await cluster_settings_or_403(self.kube)
        except ApiError as error:
            if error.status != 403:
                raise
            self._reads_kubeadm_config = False
            return replace(topology, endpoint_is_hidden=True)
        endpoint = await control_plane_endpoint(kubeadm)
        return replace(topology, kubeadm=kubeadm, control_plane_endpoint=endpoint)

    async def with_kubelets(self, topology: Topology) -> Topology:
        """Adds where the kubelets reach the API, which shows who depends on one machine."""
        nodes = sorted((node for node in topology.nodes if node.ready), key=lambda n: n.created)
        if topology.distribution.uses_kubeadm:
            # The oldest may have joined before controlPlaneEndpoint became what it is now.
            found = await self._kubelets.of(nodes[:_MAX_KUBELETS_ASKED])
            return replace(topology, kubelet_servers={k: v for k, v in found.items() if v})
        if topology.distribution is not Distribution.K0S:  # k3s and RKE2 balance on each node.
            return topology
        published = await published_addresses(self.kube)
        addresses = (a for n in nodes if n.name in topology.control_plane for a in n.addresses)
        if published and published.isdisjoint({*topology.peers, *addresses}):
            return topology
        left_out = topology.control_plane | await nodes_with_a_balancer(self.kube)
        workers = [node for node in nodes if node.name not in left_out]
        return replace(topology, kubelet_servers=await self._kubelets.of(workers))

    async def with_members(self, topology: Topology) -> Topology:
        """Adds a cached member list if etcd access is configured, to find a member on a worker."""
        if not (self.config.etcd.endpoints or self.config.etcd.command):
            return topology
        if self._cached is None or time.monotonic() - self._cached[0] > _CACHE_SECONDS:
            self._cached = (time.monotonic(), await self.with_etcd(topology))
        return replace(topology, etcd=self._cached[1].etcd)

    async def recent_volumes(self) -> list[Volume]:
        """These may be a few seconds old, so they only rank victims."""
        if self._volumes is None or time.monotonic() - self._volumes[0] > _CACHE_SECONDS:
            try:
                self._volumes = (time.monotonic(), await ALL_VOLUMES.fetch(self.kube))
            except ApiError as error:
                if error.status != 403:
                    raise
                return []
        return self._volumes[1]

    async def with_local_data(self, topology: Topology) -> Topology:
        bound = bound_to_one_node(await self.recent_volumes(), topology.nodes)
        return replace(topology, local_data=bound.keys())
