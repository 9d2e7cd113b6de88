"""Observing and changing a cluster's etcd, independent of the access method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from offramp.etcd.access import AccessMethod, access_method, ways_to_try
from offramp.etcd.client import Route
from offramp.etcd.credentials import FROM_CLUSTER_API, TlsCredentials, read_credentials
from offramp.etcd.errors import EtcdError, EtcdErrorKind, EtcdRequestError
from offramp.etcd.heartbeats import Heartbeats
from offramp.etcd.member_manager import MemberManager
from offramp.etcd.probe import ClusterMarker, Prober, ProbeResult
from offramp.etcd.separate import SeparateEtcd
from offramp.files.settings import Settings
from offramp.kube.api import Kube
from offramp.kube.resources import NAMESPACES, SYSTEM
from offramp.model.etcd import EtcdView, Member
from offramp.model.etcd_config import Access, EtcdConfig
from offramp.model.node import Victim
from offramp.providers.cluster_api.management import ManagementCluster
from offramp.rules.topology import Topology

if TYPE_CHECKING:
    from offramp.etcd.through_ssh import SshAccess
    from offramp.providers.ssh.provider import SshProvider


@dataclass(frozen=True)
class EtcdObservation:
    """The state of etcd as just observed, with methods that act on the same members."""

    view: EtcdView
    access: str
    probed: ProbeResult | None
    member_manager: MemberManager | None

    async def move_leader(self, to: str) -> None:
        assert self.probed is not None
        await self.probed.move_leader(to)

    async def remove(self, victim: Victim, stops_by_leaving: bool) -> None:
        """A distribution removes a member asynchronously. `standing_request` reports progress."""
        member = self.view.member(victim.member_id)
        assert member is not None
        manager = self.member_manager
        is_theirs = stops_by_leaving or (
            manager and manager.must_remove_live_members and member.answers
        )
        if manager and (is_theirs or not self.probed) and await manager.ask_to_leave(victim):
            return
        if not self.probed:
            raise EtcdRequestError(
                f"{self.access} has no object through which to remove {member.label}",
                EtcdErrorKind.NEEDS_A_PERSON,
                "Configure a way to etcd in offramp.yaml.",
            )
        await self.probed.remove(member.id)

    def healthy_routes(self) -> list[tuple[Member, Route]]:
        routes = self.probed.routes if self.probed else {}
        return [(m, routes[m.id]) for m in self.view.voters if m.healthy and m.id in routes]

    async def standing_request(self, victim: Victim) -> str | None:
        return await self.member_manager.progress(victim) if self.member_manager else None

    async def has_left(self, victim: Victim) -> bool:
        if self.view.member(victim.member_id) or not self.view.confirmed:
            return False
        manager = self.member_manager
        return bool(self.probed or (manager and await manager.has_left(victim)))


class Etcd:
    def __init__(
        self,
        kube: Kube,
        settings: Settings,
        management: ManagementCluster | None,
        manager_of: Callable[[Topology], MemberManager | None],
        ssh: Callable[[], "SshProvider | None"],
    ) -> None:
        self._ssh = ssh
        self._ssh_access: SshAccess | None = None
        self._manager_of = manager_of
        self._management = management
        self._kube = kube
        self._settings = settings
        self._prober = Prober()
        self._answered: Access | None = None
        self._heartbeats = Heartbeats(kube)
        self._goes_by_heartbeats = False
        self.external = settings.config.etcd.access is Access.EXTERNAL

    async def await_new_heartbeats(self, topology: Topology) -> None:
        """Call this before the observation on which a member is stopped or removed.

        Without a way to etcd, that one then shows a host that has died in the last few seconds.
        """
        manager = self._manager_of(topology)
        if manager and self._answered is None and not self.external:
            has_certificate = (await self._credentials()).cert is not None
            ways = await self._ways(topology, has_certificate)
            if self._goes_by_heartbeats or not ways:
                await self._heartbeats.view(manager, only_new=True)

    async def observe(self, topology: Topology, victim: Victim | None = None) -> EtcdObservation:
        config, credentials = self._settings.config.etcd, await self._credentials()
        manager = self._manager_of(topology)
        ways = await self._ways(topology, has_certificate=credentials.cert is not None)
        failures: list[EtcdError] = []
        # Once a way has answered, silence means that etcd is down, and no other is tried.
        for access in [way for way in ways if way is self._answered] or ways:
            try:
                probed = await self._probe(access, topology, credentials, victim)
            except EtcdError as error:
                failures.append(error)
                self._ssh_access = None  # The hosts may have new keys.
            else:
                self._answered = access
                return EtcdObservation(probed.view, access, probed, manager)
        # Cluster API has these Secrets even where etcd listens on loopback only, as on k0smotron.
        was_a_guess = credentials.source == FROM_CLUSTER_API and config == EtcdConfig()
        was_a_guess |= ways == [Access.SSH] and config.access is Access.AUTO
        has_no_way = not ways or (was_a_guess and self._answered is None)
        if manager and has_no_way and (view := await self._heartbeats.view(manager)).members:
            self._goes_by_heartbeats = True
            return EtcdObservation(view, topology.distribution.name, None, manager)
        if failures:
            raise failures[0]
        if remedy := topology.distribution.how_to_reach_etcd:
            name = topology.distribution.name.capitalize()
            raise EtcdError(f"cannot reach etcd: {name} runs it outside Kubernetes", remedy)
        raise EtcdError(
            "cannot reach etcd: kube-system has no etcd pods, and no other way is configured",
            "Set etcd.endpoints with a certificate, or etcd.command; "
            "or etcd.access: external if etcd runs on none of these machines.",
        )

    async def separate(self, topology: Topology) -> list[SeparateEtcd]:
        if self.external or not topology.separate_etcd:
            return []
        credentials = await self._credentials()
        return [SeparateEtcd(*each, credentials) for each in topology.separate_etcd.items()]

    async def tidy(self, topology: Topology, victim: Victim) -> None:
        if manager := self._manager_of(topology):
            await manager.tidy(victim)

    async def _ways(self, topology: Topology, has_certificate: bool) -> list[Access]:
        has_ssh = bool(topology.distribution.releases and self._ssh())
        return ways_to_try(self._settings.config.etcd, topology, has_certificate, has_ssh)

    async def _through_ssh(self, topology: Topology) -> AccessMethod:
        from offramp.etcd.through_ssh import SshAccess

        if not (topology.distribution.releases and (provider := self._ssh())):
            cause = "etcd.access is ssh, which needs a provider of type ssh, and k0s, k3s or RKE2"
            raise EtcdError(cause, "Add that provider, or use another way.")
        self._ssh_access = self._ssh_access or SshAccess()
        return await self._ssh_access.method(provider, topology)

    async def _credentials(self) -> TlsCredentials:
        config = self._settings.config.etcd
        by_command = config.access is Access.AUTO and config.command
        if by_command or config.access in (Access.EXEC, Access.COMMAND, Access.SSH):
            return TlsCredentials("")  # etcdctl has its own.
        return await read_credentials(self._kube, config, self._management)

    async def _probe(
        self, access: Access, topology: Topology, credentials: TlsCredentials, victim: Victim | None
    ) -> ProbeResult:
        avoid, prefix = victim.name if victim else "", self._settings.config.etcd.prefix
        if access is Access.SSH:
            method = await self._through_ssh(topology)
        else:
            method = access_method(access, self._kube, self._settings, topology, credentials, avoid)
        meta = (await self._kube.request("GET", NAMESPACES.path(SYSTEM)))["metadata"]
        key = f"{prefix.rstrip('/')}/namespaces/{SYSTEM}"
        return await self._prober.probe(
            method, ClusterMarker(key, meta["uid"], meta["resourceVersion"])
        )
