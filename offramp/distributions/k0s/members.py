"""k0s lists its etcd members as EtcdMember objects, and removes one on request."""

from offramp.etcd.member_manager import ListedMember, MemberManager
from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import CONTROL_NODES, ETCD_MEMBERS, LEASES, NODE_LEASES
from offramp.model.base import Json
from offramp.model.etcd import Member, address_url
from offramp.model.node import Victim


class K0sMembers(MemberManager):
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def members(self) -> list[ListedMember]:
        members = []
        for raw in await self._kube.items(ETCD_MEMBERS):
            name, status = raw["metadata"]["name"], raw.get("status", {})
            if status.get("memberID") and not _has_left(status):
                peer_url = address_url(status["peerAddress"], 2380)
                labels = raw["metadata"].get("labels", {})
                stops = bool(labels.get("k0s.k0sproject.io/shutdown-on-leave"))
                member = Member(status["memberID"].lower(), name, (peer_url,))
                members.append(ListedMember(member, _lease_of(raw), stops))
        return members

    async def versions(self) -> dict[str, str]:
        """Returns each controller's version by its name. Only this shows k0s's own build."""
        return {
            raw["metadata"]["name"]: raw.get("status", {}).get("k0sVersion", "")
            for raw in await self._kube.items(CONTROL_NODES)
        }

    async def ask_to_leave(self, victim: Victim) -> bool:
        if raw := await self._etcd_member(victim):
            name, uid = raw["metadata"]["name"], raw["metadata"]["uid"]
            await self._kube.edit(ETCD_MEMBERS, name, uid, lambda _: {"spec": {"leave": True}})
        return raw is not None

    async def progress(self, victim: Victim) -> str | None:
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
            try:
                await self._kube.delete(LEASES, _lease_of(raw), NODE_LEASES)
            except ApiError as error:
                if error.status != 403:  # It expires, and does no harm.
                    raise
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


def _lease_of(member: Json) -> str:
    meta = member["metadata"]
    named = meta.get("labels", {}).get("k0s.k0sproject.io/controller-lease")
    return str(named or f"k0s-ctrl-{meta['name']}")
