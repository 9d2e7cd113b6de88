"""k0s, k3s and RKE2 keep their own account of etcd's members, and remove them on request."""

import asyncio
from dataclasses import replace
from datetime import datetime, timedelta

from offramp.etcd.errors import EtcdError
from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.nodes import ALL_NODES, read_node, set_metadata
from offramp.kube.resources import CONTROL_NODES, ETCD_MEMBERS, LEASES, NODE_LEASES
from offramp.model.base import Json, digest
from offramp.model.etcd import Distribution, EtcdView, Member, address_url
from offramp.model.kubernetes import Node
from offramp.model.node import Victim
from offramp.rules.etcd.quorum import quorum

_STALE = timedelta(seconds=60)
_NEXT_BEAT_SECONDS = 30


class K0s:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def members(self) -> list[tuple[Member, str]]:
        """Each member, with the Lease that its host renews."""
        return [
            (
                Member(
                    raw["status"]["memberID"].lower(),
                    name,
                    (address_url(raw["status"]["peerAddress"], 2380),),
                ),
                raw["metadata"]
                .get("labels", {})
                .get("k0s.k0sproject.io/controller-lease", f"k0s-ctrl-{name}"),
            )
            for raw in await self._kube.items(ETCD_MEMBERS)
            if (name := raw["metadata"]["name"])
            and raw.get("status", {}).get("memberID")
            and parse.condition(raw["status"], "Joined").get("status") != "False"
        ]

    async def ask_to_leave(self, victim: Victim) -> bool:
        """False if there is no object through which to ask."""
        if raw := await self._object(victim):
            name, uid = raw["metadata"]["name"], raw["metadata"]["uid"]
            await self._kube.edit(ETCD_MEMBERS, name, uid, lambda _: {"spec": {"leave": True}})
        return raw is not None

    async def progress(self, victim: Victim) -> str | None:
        """What k0s says of a request to leave. None if no request stands."""
        raw = await self._object(victim)
        if raw is None or not raw.get("spec", {}).get("leave"):
            return None
        return str(raw["status"].get("message", ""))

    async def tidy(self, victim: Victim) -> None:
        # The EtcdMember goes last: it is the proof that the ControlNode is the victim's.
        if raw := await self._object(victim):
            name = raw["metadata"]["name"]
            if control := await self._kube.get(CONTROL_NODES, name):
                await self._kube.delete(CONTROL_NODES, name, uid=control["metadata"]["uid"])
            await self._kube.delete(ETCD_MEMBERS, name, uid=raw["metadata"]["uid"])

    async def has_left(self, victim: Victim) -> bool:
        """A missing object proves nothing."""
        raw = await self._object(victim)
        return raw is not None and parse.condition(raw["status"], "Joined").get("status") == "False"

    async def _object(self, victim: Victim) -> Json | None:
        for raw in await self._kube.items(ETCD_MEMBERS):
            if raw.get("status", {}).get("memberID", "").lower() == victim.member_id:
                return raw
        return None


class Rancher:
    """k3s and RKE2, which keep it all in annotations on the Node."""

    def __init__(self, kube: Kube, distribution: Distribution) -> None:
        self._kube = kube
        self._prefix = f"etcd.{distribution}.cattle.io/"

    async def members(self) -> list[tuple[Member, str]]:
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
                # They publish no member IDs. The name's random suffix serves as well.
                members.append(
                    (Member(digest(name), name, (address_url(address, 2380),)), node.name)
                )
        return members

    async def ask_to_leave(self, victim: Victim) -> bool:
        if node := await self._node(victim):
            await set_metadata(self._kube, node, "annotations", {self._prefix + "remove": "true"})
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


async def heartbeats(kube: Kube, of: K0s | Rancher, fresh_from_all_but: str | None) -> EtcdView:
    """etcd's health without a way to etcd.

    Each host renews a Lease through its own API server and so through its own member, which
    makes a renewal a write that this member carried. Before a removal, only renewals that we
    see happen count.
    """
    listed = await of.members()

    async def renewals() -> dict[str, datetime]:
        leases = [await kube.get(LEASES, lease, NODE_LEASES) or {} for _, lease in listed]
        times = [parse.timestamp(lease.get("spec", {}).get("renewTime")) for lease in leases]
        return {member.id: time for (member, _), time in zip(listed, times, strict=True)}

    first = await renewals()
    alive = {member_id for member_id, time in first.items() if kube.now() - time < _STALE}
    if fresh_from_all_but is not None:
        awaited, alive = alive, set()
        for _ in range(_NEXT_BEAT_SECONDS * 2):
            alive = {key for key, time in (await renewals()).items() if time != first[key]}
            # The victim's vote matters only where the others are no quorum of today's members.
            spared = {fresh_from_all_but} if len(alive) >= quorum(len(listed)) else set()
            if alive >= awaited - spared:
                break
            await asyncio.sleep(0.5)
    members = tuple(
        member if member.id in alive else replace(member, answers=False, fault="has no heartbeat")
        for member, _ in listed
    )
    return EtcdView(members, probed=False)
