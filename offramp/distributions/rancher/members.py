"""k3s and RKE2 track their etcd members in annotations on the Node."""

from offramp.etcd.errors import EtcdError
from offramp.etcd.member_manager import ListedMember, MemberManager
from offramp.kube.api import Kube
from offramp.kube.nodes import ALL_NODES, read_node, set_metadata
from offramp.model.base import digest
from offramp.model.etcd import Member, address_url
from offramp.model.kubernetes import Node
from offramp.model.node import Victim


class RancherMembers(MemberManager):
    must_remove_live_members = True

    def __init__(self, kube: Kube, distribution: str) -> None:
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
