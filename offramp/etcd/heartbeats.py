"""Inferring etcd's health from Leases, for when etcd itself cannot be reached.

Each host renews a Lease through its own API server, and so through its own member. A renewal
proves that the member can write. A Lease that is only recent proves nothing, so a member counts
once Offramp has seen its Lease change.
"""

import asyncio
import time
from dataclasses import dataclass, replace
from datetime import timedelta

from offramp.etcd.member_manager import ListedMember, MemberManager
from offramp.kube.api import Kube
from offramp.kube.parse import renewed_at
from offramp.kube.resources import LEASES, NODE_LEASES
from offramp.model.etcd import EtcdView

# k0s renews every five seconds, and a kubelet every ten.
_COUNTS_FOR_SECONDS = 15
_OVERDUE = timedelta(seconds=20)


@dataclass
class _Seen:
    renewal: str
    looked_at: float
    renewed_after: float | None = None


class Heartbeats:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._seen: dict[str, _Seen] = {}

    async def view(self, of: MemberManager, only_new: bool = False) -> EtcdView:
        """Waits until each member has renewed or is overdue. With `only_new`, from now on."""
        listed = await of.members()
        since = time.monotonic() - (0 if only_new else _COUNTS_FOR_SECONDS)
        faults = await asyncio.gather(*(self._fault(each, since) for each in listed))
        members = (
            replace(each.member, answers=not fault, fault=fault)
            for each, fault in zip(listed, faults, strict=True)
        )
        return EtcdView(tuple(members), probed=False)

    async def _fault(self, listed: ListedMember, since: float) -> str:
        while True:
            looked_at = time.monotonic()
            lease = await self._kube.get(LEASES, listed.lease, NODE_LEASES) or {}
            spec = lease.get("spec", {})
            seen = self._seen.setdefault(listed.member.id, _Seen(spec.get("renewTime"), looked_at))
            if spec.get("renewTime") != seen.renewal:
                seen.renewal, seen.renewed_after = spec.get("renewTime"), seen.looked_at
            seen.looked_at = looked_at
            if lease and not spec.get("holderIdentity"):  # `k0s stop` renews it as it lets it go.
                return "has been stopped"
            if seen.renewed_after is not None and seen.renewed_after >= since:
                return ""
            if self._kube.now() - renewed_at(lease) > _OVERDUE:
                return "has no heartbeat"
            await asyncio.sleep(0.25)
