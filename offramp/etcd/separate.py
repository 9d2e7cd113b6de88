"""A second etcd cluster on the same machines, such as the one that kubespray keeps Events in."""

from collections.abc import Sequence
from dataclasses import dataclass

from offramp.etcd.access import AccessMethod
from offramp.etcd.client import Value
from offramp.etcd.credentials import TlsCredentials
from offramp.etcd.errors import EtcdError
from offramp.etcd.probe import ClusterMarker, Prober, ProbeResult
from offramp.model.blocker import SEPARATE_ETCD, Blocker
from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.etcd_config import Access
from offramp.model.node import Victim
from offramp.rules.etcd.leadership import successors
from offramp.rules.etcd.quorum import why_member_must_stay
from offramp.rules.node.hooks import release_command
from offramp.rules.node.last_checks import quorum_blocker


class _NamedByApiServer(ClusterMarker):
    """It holds no Namespace. The API server's own flag shows that it is this cluster's."""

    def seen_in(self, value: Value | None) -> bool:
        return True


@dataclass(frozen=True)
class SeparateEtcd:
    resource: str
    urls: Sequence[str]
    credentials: TlsCredentials

    async def obstacle(self, victim: Victim) -> Blocker | None:
        """Destroying the machine of a member that nobody has removed could cost its quorum."""
        try:
            probed, member = await self._find(victim)
        except EtcdError as problem:
            return Blocker(
                kind=SEPARATE_ETCD,
                name=SEPARATE_ETCD,
                message=f"{victim.name} may be a member of the separate etcd for {self.resource}, "
                f"which cannot be asked: {problem.cause}",
                remedy="Give Offramp etcd's keys. Or remove that member with etcdctl, and then: "
                f"{release_command(victim.target, SEPARATE_ETCD)}",
            )
        if member and (why := why_member_must_stay(probed.view, member)):
            cause = f"in the separate cluster for {self.resource}, {why}"
            return quorum_blocker(victim, Refused(cause, "Mend its other members first."))
        return None

    async def remove_member(self, victim: Victim) -> str | None:
        """Returns a note if the machine had a member. Raises if that may still be there."""
        probed, member = await self._find(victim)
        if member is None:
            return None
        if why := why_member_must_stay(probed.view, member):
            raise EtcdError(why)
        if probed.view.leader == member.id and member.answers:
            await probed.move_leader(successors(probed.view, member.id)[0].id)
        await probed.remove(member.id)
        return f"removed member {member.id} from the separate etcd for {self.resource}"

    def by_hand(self, victim: Victim, problem: EtcdError) -> str:
        return (
            f"{victim.name} may still be a member of the separate etcd for {self.resource} "
            f"({problem.cause}). Find its ID with member list, and then: "
            f"etcdctl --endpoints={','.join(self.urls)} member remove <id>"
        )

    async def _find(self, victim: Victim) -> tuple[ProbeResult, Member | None]:
        from offramp.etcd.direct import Direct  # gRPC is slow to import.

        if self.credentials.cert is None:
            raise EtcdError("Offramp has no certificate for it")
        method = AccessMethod(
            Access.DIRECT,
            [Direct(url, self.credentials) for url in self.urls],
            lambda member: [Direct(url, self.credentials) for url in member.client_urls],
        )
        probed = await Prober().probe(method, _NamedByApiServer("/", "", ""))
        own = {victim.name, *victim.machine.addresses}
        members = [member for member in probed.view.members if own & set(member.hosts)]
        if len(members) > 1:
            raise EtcdError("several of its members have that machine's address")
        return probed, members[0] if members else None
