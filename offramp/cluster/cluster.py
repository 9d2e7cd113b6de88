"""A cluster, with the clients, watches and locks that Offramp uses for it."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from offramp.cluster.defragmenter import Defragmenter
from offramp.cluster.diagnosis import Diagnosis
from offramp.cluster.gates import Gates
from offramp.distributions.detection import DISTRIBUTIONS, detect
from offramp.distributions.distribution import Distribution, Signs
from offramp.etcd.cluster import Etcd
from offramp.files.settings import Settings
from offramp.hosts.script import Answer, HostError
from offramp.hosts.steps import HostSteps, Run
from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.kube.endpoints import own_server
from offramp.kube.errors import ApiError
from offramp.kube.groups import read_groups
from offramp.kube.lock import Lock
from offramp.kube.nodes import ALL_NODES
from offramp.kube.places import PlaceStore
from offramp.kube.pods import static_pods
from offramp.kube.resources import NAMESPACES, SYSTEM
from offramp.kube.volumes import ALL_VOLUMES
from offramp.kube.watch import Scope, Watches
from offramp.local.concurrency import SharedRead
from offramp.model.control_plane import DEFRAGMENT
from offramp.model.errors import Refused, RetryableError
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Node, Volume
from offramp.model.maintenance import Work
from offramp.model.node import Machine, Victim
from offramp.model.provider import ProviderConfig
from offramp.providers.cluster_api.management import ManagementCluster
from offramp.providers.command.provider import ActionCommand
from offramp.providers.commands import Commands, not_configured
from offramp.providers.provider import PLAN, Provider, ProviderCheck, ProviderContext
from offramp.providers.ssh.config import SshConfig
from offramp.rules.drain.volumes import bound_to_one_node
from offramp.rules.node.admission import why_provider_cannot
from offramp.rules.node.last_checks import ATTEMPT_SECONDS
from offramp.rules.node.providers import identify_for_maintenance
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of

if TYPE_CHECKING:
    from offramp.providers.ssh.provider import SshProvider

_CACHE_SECONDS = 10.0


class Cluster:
    uid = ""
    """The UID of the kube-system Namespace. It is empty until `identify` has read it."""

    def __init__(self, settings: Settings, kubeconfig: Kubeconfig | None = None) -> None:
        self.settings = settings
        self.config = settings.config
        cluster_api = self.config.cluster_api
        self.management = ManagementCluster(*cluster_api) if cluster_api else None
        # With Cluster API, $KUBECONFIG is more likely the management cluster's, so it is ignored.
        use_secret = self.management and not self.config.kubeconfig
        fetch = self.management.workload_kubeconfig if self.management and use_secret else None
        self.kube = Kube(
            kubeconfig or Kubeconfig(self.config.kubeconfig, self.config.context, fetch)
        )
        self.watches = Watches(self.kube)
        self._distributions = {each.facts.name: each(self.kube) for each in DISTRIBUTIONS}
        self._detected: Distribution | None = None
        self.etcd = Etcd(
            self.kube,
            settings,
            self.management,
            lambda seen: self.distribution_of(seen).members,
            self.ssh,
        )
        self.control_plane_lock = Lock(self.kube, "turn", settle=0)
        self.membership_lock = Lock(self.kube, "membership", settle=ATTEMPT_SECONDS)
        self.diagnosis = Diagnosis(self.kube, self.ssh)
        self.gates = Gates(self.kube)
        self.places = PlaceStore(self.kube)
        self.shared_topology = SharedRead(self.topology)
        self.groups_watched: dict[str, tuple[datetime, datetime]] = {}
        """When each group was first and last observed without a break."""
        self._provider_memory: dict[str, dict[str, str]] = {}
        self._volumes: tuple[float, list[Volume]] | None = None
        self._cached: tuple[float, Topology] | None = None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: Settings, kubeconfig: Kubeconfig | None = None
    ) -> AsyncIterator["Cluster"]:
        cluster = cls(settings, kubeconfig)
        try:
            yield cluster
        finally:
            await cluster.diagnosis.close()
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
        return self.built(name, config, operation_id)

    def built(self, name: str, config: ProviderConfig, operation_id: str) -> Provider:
        memory = self._provider_memory.setdefault(name, {})
        about = name, operation_id, self.kube, self.commands(operation_id)
        return config.build(ProviderContext(*about, self.host_steps, memory, self.management))

    def ssh(self) -> "SshProvider | None":
        """The provider through which etcd's hosts are reached: the default, or else the first."""
        providers, default = self.config.providers, self.config.default_provider
        for name in sorted(providers, key=lambda name: name != default):
            if isinstance(providers[name], SshConfig):
                return cast("SshProvider", self.provider(name, PLAN))
        return None

    def reader(self, victim: Victim, may_start_pod: bool) -> Run | None:
        """Returns what runs a program that changes nothing on a host, if a provider can."""
        if not (victim.provider and self.config.provider(victim.provider).runs_host_steps):
            return None
        provider = self.provider(victim.provider, PLAN)

        async def run(script: str) -> Answer:
            if (answer := await provider.ask(victim.machine, script, may_start_pod)) is None:
                raise HostError(f"provider {victim.provider} has no way to {victim.name}")
            return answer

        return run

    async def steps_for(self, victim: Victim) -> HostSteps:
        options = self.config.provider(victim.provider or "")
        assert isinstance(options, HostProviderConfig)
        return await self.host_steps(options)

    async def victims(self, names: Iterable[str], topology: Topology) -> list[Victim]:
        groups = list((await read_groups(self.kube)).values())
        return [identify_for_maintenance(self.config, n, topology, None, groups) for n in names]

    async def host_steps(self, options: HostProviderConfig) -> HostSteps:
        return (await self.distribution()).host_steps(options)

    async def check_provider(
        self, name: str, machine: Machine | None, actions: Collection[str], operation_id: str
    ) -> ProviderCheck:
        provider = self.provider(name, operation_id)
        if refusal := why_provider_cannot(self.config, name, actions):
            return ProviderCheck(Refused(refusal.cause, refusal.remedy))
        return await provider.check(machine, actions)

    def runner(self, work: Work, step: str, provider: str | None, operation_id: str) -> Provider:
        """Returns what does a reboot, one part of an upgrade, or a user's action."""
        if work.is_built_in and step == DEFRAGMENT:
            return Defragmenter(self)
        if (work := work.part(step)).has_command and step == work.action:
            if (action := kind_of(work).action(self.config)) is None:
                raise not_configured(f"action {step}")
            if action.command:
                return ActionCommand(step, action.command, self.commands(operation_id))
        return self.provider(provider or "", operation_id)

    async def topology(self, nodes: Sequence[Node] | None = None) -> Topology:
        """Reads the topology from the Kubernetes API alone, without contacting etcd."""

        async def all_nodes() -> Sequence[Node]:
            return await ALL_NODES.fetch(self.kube) if nodes is None else nodes

        distributions = self._distributions.values()
        found, pods, version, lists = await asyncio.gather(
            all_nodes(),
            static_pods(self.kube),
            self.kube.version(),
            asyncio.gather(*(each.controllers() for each in distributions)),
        )
        # A mirror pod outlives its Node for up to a minute.
        names = {node.name for node in found}
        pods = [pod for pod in pods if pod.node in names]
        listed = {name: each for name, each in zip(self._distributions, lists, strict=True) if each}
        labelled = [node for node in found if node.labelled_control_plane]
        signs = Signs(labelled, pods, version, listed.keys(), found)
        distribution = detect(distributions, signs)
        self._detected = distribution if nodes is None else self._detected
        controllers = listed.get(distribution.facts.name, [])
        topology = Topology(
            found,
            pods,
            distribution.facts,
            version,
            controllers=[each.member.name for each in controllers],
            peers=[host for each in controllers for host in each.member.hosts],
            stop_on_leave=[each.member.name for each in controllers if each.stops_on_leave],
            declared=self.config.etcd.members,
        )
        if nodes is None and any(isinstance(p, SshConfig) for p in self.config.providers.values()):
            await self.diagnosis.control_plane.remember(topology, self.uid)
        return topology

    def distribution_of(self, topology: Topology) -> Distribution:
        return self._distributions[topology.distribution.name]

    def distribution_named(self, name: str) -> Distribution:
        return self._distributions.get(name) or self._distributions["unknown"]

    async def distribution(self) -> Distribution:
        return self._detected or self.distribution_of(await self.topology())

    async def with_etcd(self, topology: Topology, victim: Victim | None = None) -> Topology:
        """Adds etcd's state and the API endpoints, which only a control-plane machine needs."""
        topology = replace(topology, own_server=await own_server(self.kube))
        topology = await self.distribution_of(topology).with_settings(topology)
        if self.etcd.external or topology.distribution.left_to_the_cloud:
            return topology
        try:
            observation = await self.etcd.observe(topology, victim)
        except RetryableError as problem:
            return replace(topology, etcd_error=problem)
        return replace(topology, etcd=observation.view, etcd_access=observation.access)

    async def with_kubelets(self, topology: Topology) -> Topology:
        """Adds where the kubelets reach the API, which shows who depends on one machine."""
        servers = await self.distribution_of(topology).kubelet_servers(topology)
        return replace(topology, kubelet_servers=servers)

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
