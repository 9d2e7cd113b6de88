"""k0s, k3s and RKE2 keep their own list of etcd members, and remove a member on request."""

from dataclasses import dataclass

from offramp.etcd.errors import EtcdError
from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.nodes import ALL_NODES, read_node, set_metadata
from offramp.kube.resources import CONTROL_NODES, ETCD_MEMBERS
from offramp.model.base import Json, digest
from offramp.model.etcd import Distribution, Member, address_url
from offramp.model.kubernetes import Node
from offramp.model.node import Victim


@dataclass(frozen=True)
class ListedMember:
    member: Member
    lease: str
    """The Lease that its host renews."""
    stops_on_leave: bool = False


class K0s:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def members(self) -> list[ListedMember]:
        members = []
        for raw in await self._kube.items(ETCD_MEMBERS):
            name, status = raw["metadata"]["name"], raw.get("status", {})
            if status.get("memberID") and not _has_left(status):
                peer_url = address_url(status["peerAddress"], 2380)
                labels = raw["metadata"].get("labels", {})
                lease = labels.get("k0s.k0sproject.io/controller-lease", f"k0s-ctrl-{name}")
                stops = bool(labels.get("k0s.k0sproject.io/shutdown-on-leave"))
                member = Member(status["memberID"].lower(), name, (peer_url,))
                members.append(ListedMember(member, lease, stops))
        return members

    async def versions(self) -> dict[str, str]:
        """Returns each controller's version by its name. Only this shows k0s's own build."""
        return {
            raw["metadata"]["name"]: raw.get("status", {}).get("k0sVersion", "")
            for raw in await self._kube.items(CONTROL_NODES)
        }

    async def ask_to_leave(self, victim: Victim) -> bool:
        """Returns False if the member has no EtcdMember object to set the request on."""
        if raw := await self._etcd_member(victim):
            name, uid = raw["metadata"]["name"], raw["metadata"]["uid"]
            await self._kube.edit(ETCD_MEMBERS, name, uid, lambda _: {"spec": {"leave": True}})
        return raw is not None

    async def progress(self, victim: Victim) -> str | None:
        """Returns k0s's message about the request to leave, or None if there is no request."""
        raw = await self._etcd_member(victim)
        if raw is None or not raw.get("spec", {}).get("leave"):
            return None
        return str(raw["status"].get("message", ""))

    async def tidy(self, victim: Victim) -> None:
        # The EtcdMember is deleted last, because it proves that the ControlNode is this node's.
        if raw := await self._etcd_member(victim):
            name = raw["metadata"]["name"]
            if control := await self._kube.get(CONTROL_NODES, name):
                await self._kube.delete(CONTROL_NODES, name, uid=control["metadata"]["uid"])
            await self._kube.delete(ETCD_MEMBERS, name, uid=raw["metadata"]["uid"])

    async def has_left(self, victim: Victim) -> bool:
        """A missing EtcdMember does not prove that the member has left."""
        raw = await self._etcd_member(victim)
        return raw is not None and _has_left(raw["status"])

    async def _etcd_member(self, victim: Victim) -> Json | None:
        for raw in await self._kube.items(ETCD_MEMBERS):
            if raw.get("status", {}).get("memberID", "").lower() == victim.member_id:
                return raw
        return None


def _has_left(status: Json) -> bool:
    return parse.condition(status, "Joined").get("status") == "False"


class Rancher:
    """k3s and RKE2, which track etcd membership in annotations on the Node."""

    def __init__(self, kube: Kube, distribution: Distribution) -> None:
        self._kube = kube
        self._prefix = f"etcd.{distribution}.cattle.io/"

    async def members(self) -> list[ListedMember]:
        members = []
        for node in await ALL_NODES.fetch(self._kube):
            name = node.annotations.get(self._prefix + "node-name")
            address = node.annotations.get(self._prefix + "node-address", "")
            # A kubelet can write annotations, but not role labels.
            if name and node.labelled_control_plane:
                if not node.labelled_api_server:
                    raise EtcdError(
                        f"{node.name} runs etcd and no API server, so its Lease is renewed through "
                        "another server and proves nothing about its etcd member",
                        "Set etcd.endpoints with a certificate, or etcd.command, in offramp.yaml.",
                    )
                # They publish no member IDs, but the name has a random suffix and so is unique.
                member = Member(digest(name), name, (address_url(address, 2380),))
                members.append(ListedMember(member, node.name))
        return members

    async def ask_to_leave(self, victim: Victim) -> bool:
        if node := await self._node(victim):
            await set_metadata(self._kube, node, annotations={self._prefix + "remove": "true"})
        return node is not None

    async def progress(self, victim: Victim) -> str | None:
        node = await self._node(victim)
        return "" if node and node.annotations.get(self._prefix + "remove") == "true" else None

    async def has_left(self, victim: Victim) -> bool:
        node = await self._node(victim)
        return node is not None and bool(node.annotations.get(self._prefix + "removed-node-name"))

    async def _node(self, victim: Victim) -> Node | None:
        node = await read_node(self._kube, victim.name) if victim.node_uid else None
        return node if node and node.uid == victim.node_uid else None


def member_manager(kube: Kube, distribution: Distribution) -> K0s | Rancher | None:
    if distribution is Distribution.K0S:
        return K0s(kube)
    return Rancher(kube, distribution) if distribution.node_deletion_removes_member else None
