"""One cluster's etcd, behind one interface whichever way it is reached."""

from dataclasses import dataclass

from offramp.etcd.access import choose_access, find_way
from offramp.etcd.distributions import K0s, Rancher, heartbeats, registry
from offramp.etcd.errors import EtcdError, EtcdTrouble, Fault
from offramp.etcd.keys import Keys, read_keys
from offramp.etcd.probe import Probed, Prober, Witness
from offramp.files.settings import Settings
from offramp.kube.api import Kube
from offramp.kube.resources import NAMESPACES, SYSTEM
from offramp.model.config import Access
from offramp.model.etcd import EtcdView
from offramp.model.removal import Victim
from offramp.providers.cluster_api import Management
from offramp.rules.topology import Topology


@dataclass(frozen=True)
class Sighting:
    """etcd as just seen, and the means to act on exactly that."""

    view: EtcdView
    access: str
    probed: Probed | None
    registry: K0s | Rancher | None

    async def move_leader(self, to: str) -> None:
        assert self.probed is not None
        await self.probed.move_leader(to)

    async def remove(self, victim: Victim) -> None:
        """A distribution that is asked acts in its own time; `standing_request` follows that."""
        member = self.view.member(victim.member_id)
        assert member is not None
        # They stop a live member cleanly. A dead one k0s leaves in place for five minutes.
        theirs = self.registry and (member.answers or not self.probed)
        if theirs and self.registry and await self.registry.ask_to_leave(victim):
            return
        if not self.probed:
            raise EtcdError(
                f"{self.access} has no object through which to remove {member.label}",
                Fault.NEEDS_A_PERSON,
                "Configure a way to etcd in offramp.yaml.",
            )
        await self.probed.remove(member.id)

    async def standing_request(self, victim: Victim) -> str | None:
        return await self.registry.progress(victim) if self.registry else None

    async def has_left(self, victim: Victim) -> bool:
        if self.view.member(victim.member_id) or not self.view.confirmed:
            return False
        return bool(self.probed or (self.registry and await self.registry.has_left(victim)))


class Etcd:
    def __init__(self, kube: Kube, settings: Settings, management: Management | None) -> None:
        self._management = management
        self._kube = kube
        self._settings = settings
        self._prober = Prober()
        self.external = settings.config.etcd.access is Access.EXTERNAL

    async def sight(
        self, topology: Topology, victim: Victim | None = None, to_remove: bool = False
    ) -> Sighting:
        config = self._settings.config.etcd
        theirs = registry(self._kube, topology.distribution)
        keyless = config.access in (Access.EXEC, Access.COMMAND) or (
            config.access is Access.AUTO and config.command
        )
        keys = Keys("") if keyless else await read_keys(self._kube, config, self._management)
        if access := choose_access(config, topology, has_keys=keys.cert is not None):
            avoid = victim.name if victim else ""
            way = find_way(access, self._kube, self._settings, topology, keys, avoid)
            namespace = await self._kube.request("GET", NAMESPACES.path(SYSTEM))
            meta = namespace["metadata"]
            key = f"{config.prefix.rstrip('/')}/namespaces/{SYSTEM}"
            probed = await self._prober.probe(
                way, Witness(key, meta["uid"], meta["resourceVersion"])
            )
            return Sighting(probed.view, access, probed, theirs)
        if theirs:
            leaving = victim.member_id if victim and to_remove else None
            if (view := await heartbeats(self._kube, theirs, leaving)).members:
                return Sighting(view, topology.distribution, None, theirs)
        raise EtcdTrouble(
            "cannot reach etcd: kube-system has no etcd pods, and no other way is configured",
            "Set etcd.endpoints with a certificate, or etcd.command; "
            "or etcd.access: external if etcd runs on none of these machines.",
        )

    async def tidy(self, victim: Victim) -> None:
        """Only k0s keeps anything about a member that has left."""
        await K0s(self._kube).tidy(victim)
