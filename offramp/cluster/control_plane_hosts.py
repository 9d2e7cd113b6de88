"""The control plane's machines as they were last seen, for when the API cannot say."""

from contextlib import suppress
from pathlib import Path

from offramp.kube.api import Kube
from offramp.local.folders import make_private, state_folder, write_whole
from offramp.model.base import digest
from offramp.model.errors import OfframpError
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.recovery import KnownControlPlane
from offramp.rules.topology import Topology


def control_plane_machines(topology: Topology) -> list[Machine]:
    nodes = filter(None, map(topology.node, sorted(topology.control_plane)))
    return [Machine.of(node, Role.CONTROL_PLANE) for node in nodes]


def known_from(topology: Topology, cluster_uid: str) -> KnownControlPlane:
    return KnownControlPlane(
        machines=control_plane_machines(topology),
        has_stacked_etcd=bool(topology.hosts_etcd),
        distribution=topology.distribution.name,
        cluster_uid=cluster_uid,
    )


class ControlPlaneMemory:
    """It is kept in a file for each API server address, so that a later command has it too."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: KnownControlPlane | None = None

    async def remember(self, topology: Topology, cluster_uid: str) -> None:
        known = known_from(topology, cluster_uid)
        if known.machines and known != await self.recall():
            self._known, path = known, await self._path()
            with suppress(OSError, OfframpError):
                make_private(path.parent)
                write_whole(path, known.model_dump_json())

    async def recall(self) -> KnownControlPlane:
        if self._known is None:
            with suppress(OSError, ValueError):
                self._known = KnownControlPlane.model_validate_json(
                    (await self._path()).read_text()
                )
        return self._known or KnownControlPlane()

    async def _path(self) -> Path:
        # No cluster name starts with an underscore, so this is no embedded Temporal's folder.
        server = (await self._kube.credentials()).server
        return state_folder() / "_control-planes" / f"{digest(server)}.json"
