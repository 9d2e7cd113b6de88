"""Defragmenting one member, as the work of a maintenance or of the command."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from offramp.etcd.errors import EtcdError
from offramp.hosts.script import HostError, program
from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.node import Victim
from offramp.model.reply import Reply
from offramp.model.wording import in_bytes
from offramp.providers.provider import Action, Provider
from offramp.rules.topology import Topology

if TYPE_CHECKING:
    from offramp.cluster.cluster import Cluster

_MARGIN = 1.2


@dataclass(frozen=True)
class Defragmenter(Provider):
    """The member serves nothing meanwhile. A repeated call waits for the first."""

    cluster: "Cluster"

    @property
    def ends_in_start(self) -> bool:
        return True

    async def start(self, action: Action) -> Reply:
        topology = await self.cluster.with_etcd(await self.cluster.topology())
        (victim,) = await self.cluster.victims([action.machine.node], topology)
        try:
            return Reply("done", await defragment(self.cluster, victim, topology, True))
        except (EtcdError, HostError, Refused) as error:
            return Reply("failed", f"the defragmentation of {victim.name} failed: {error.cause}")


async def defragment(
    cluster: "Cluster", victim: Victim, topology: Topology, may_start_pod: bool
) -> str:
    """Returns what it has gained."""
    probed = (await cluster.etcd.observe(topology)).probed
    member = probed.view.member(victim.member_id) if probed else None
    if not (probed and member and member.id in probed.routes):
        raise EtcdError(f"the member on {victim.name} does not answer")
    await has_room(cluster, victim, member, may_start_pod)
    async with probed.routes[member.id].open() as client:
        await client.defragment()
        after = (await client.status()).sizes.file
    return f"its file went from {in_bytes(member.sizes.file)} to {in_bytes(after)}"


async def has_room(cluster: "Cluster", victim: Victim, member: Member, may_start_pod: bool) -> bool:
    """etcd writes a second file. Raises if that would not fit, and is False if that is unknown."""
    if (run := cluster.reader(victim, may_start_pod)) is None:
        return False
    sizes = [int(each) for each in (await run(program("free-space")))["free"].split()]
    needed = int(member.sizes.in_use * _MARGIN)
    if sizes and (free := min(sizes) * 1024) < needed:
        cause = (
            f"etcd's disk on {victim.name} has {in_bytes(free)} free, and needs {in_bytes(needed)}"
        )
        raise Refused(cause, "Make room there.")
    return bool(sizes)
