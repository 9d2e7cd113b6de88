"""Observing and changing a cluster's etcd, independent of the access method."""

from dataclasses import dataclass

from offramp.etcd.access import access_method, choose_access
from offramp.etcd.client import Route
from offramp.etcd.credentials import TlsCredentials, read_credentials
from offramp.etcd.distributions import K0s, Rancher, heartbeats, member_manager
from offramp.etcd.errors import EtcdError, EtcdErrorKind, EtcdRequestError
from offramp.etcd.probe import ClusterMarker, Prober, ProbeResult
from offramp.files.settings import Settings
from offramp.kube.api import Kube
from offramp.kube.resources import NAMESPACES, SYSTEM
from offramp.model.config import Access
from offramp.model.etcd import EtcdView
from offramp.model.node import Victim
from offramp.providers.cluster_api import ManagementCluster
from offramp.rules.topology import Topology


@dataclass(frozen=True)
class EtcdObservation:
    """The state of etcd as just observed, with methods that act on the same members."""

    view: EtcdView
    access: str
    probed: ProbeResult | None
    member_manager: K0s | Rancher | None

    async def move_leader(self, to: str) -> None:
        assert self.probed is not None
        await self.probed.move_leader(to)

    async def remove(self, victim: Victim) -> None:
        """A distribution removes a member asynchronously. `standing_request` reports progress."""
        member = self.view.member(victim.member_id)
        assert member is not None
        # A distribution stops a live member cleanly, but k0s keeps a dead one for five minutes.
        manager = self.member_manager
        if manager and (member.answers or not self.probed) and await manager.ask_to_leave(victim):
            return
        if not self.probed:
            raise EtcdRequestError(
                f"{self.access} has no object through which to remove {member.label}",
                EtcdErrorKind.NEEDS_A_PERSON,
                "Configure a way to etcd in offramp.yaml.",
            )
        await self.probed.remove(member.id)

    def snapshot_place(self, name: str, victim: Victim) -> str:
        return self._snapshot_route(victim).snapshot_place(name)

    async def save_snapshot(self, name: str, victim: Victim) -> None:
        async with self._snapshot_route(victim).open() as client:
            await client.save_snapshot(name)

    def _snapshot_route(self, victim: Victim) -> Route:
        """The victim's machine is the last choice, since it is the one that is about to change."""
        assert self.probed is not None
        answering = [member for member in self.view.voters if member.id in self.probed.routes]
        best = min(answering, key=lambda m: (not m.healthy, m.id == victim.member_id, m.name))
        return self.probed.routes[best.id]

    async def standing_request(self, victim: Victim) -> str | None:
        return await self.member_manager.progress(victim) if self.member_manager else None

    async def has_left(self, victim: Victim) -> bool:
        if self.view.member(victim.member_id) or not self.view.confirmed:
            return False
        manager = self.member_manager
        return bool(self.probed or (manager and await manager.has_left(victim)))


class Etcd:
    def __init__(
        self, kube: Kube, settings: Settings, management: ManagementCluster | None
    ) -> None:
        self._management = management
        self._kube = kube
        self._settings = settings
        self._prober = Prober()
        self.external = settings.config.etcd.access is Access.EXTERNAL

    async def observe(
        self, topology: Topology, victim: Victim | None = None, to_remove: bool = False
    ) -> EtcdObservation:
        config = self._settings.config.etcd
        manager = member_manager(self._kube, topology.distribution)
        by_command = config.access is Access.AUTO and config.command
        if by_command or config.access in (Access.EXEC, Access.COMMAND):
            credentials = TlsCredentials("")  # etcdctl has its own.
        else:
            credentials = await read_credentials(self._kube, config, self._management)
        if access := choose_access(config, topology, has_certificate=credentials.cert is not None):
            avoid = victim.name if victim else ""
            method = access_method(access, self._kube, self._settings, topology, credentials, avoid)
            namespace = await self._kube.request("GET", NAMESPACES.path(SYSTEM))
            meta = namespace["metadata"]
            key = f"{config.prefix.rstrip('/')}/namespaces/{SYSTEM}"
            marker = ClusterMarker(key, meta["uid"], meta["resourceVersion"])
            probed = await self._prober.probe(method, marker)
            return EtcdObservation(probed.view, access, probed, manager)
        if manager:
            leaving = victim.member_id if victim and to_remove else None
            if (view := await heartbeats(self._kube, manager, leaving)).members:
                return EtcdObservation(view, topology.distribution, None, manager)
        raise EtcdError(
            "cannot reach etcd: kube-system has no etcd pods, and no other way is configured",
            "Set etcd.endpoints with a certificate, or etcd.command; "
            "or etcd.access: external if etcd runs on none of these machines.",
        )

    async def tidy(self, victim: Victim) -> None:
        """Deletes the objects that describe a removed member. Only k0s has any."""
        await K0s(self._kube).tidy(victim)
