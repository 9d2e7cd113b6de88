"""Which member takes over etcd leadership from one that is leaving."""

from collections.abc import Collection, Sequence

from offramp.model.etcd import EtcdView, Member


def successors(
    view: EtcdView, victim: str, leaving: Collection[str] = (), preferred: Sequence[str] = ()
) -> list[Member]:
    """Returns the healthy voters, best first. A transfer to a dead member would stall writes.

    A member that is also due to leave comes last. It is still better than an election, or than
    waiting for a removal that is itself waiting for this one.
    """
    rank = {member_id: place for place, member_id in enumerate(preferred)}
    return sorted(
        (member for member in view.voters if member.healthy and member.id != victim),
        key=lambda m: (m.id in leaving, rank.get(m.id, len(rank)), m.name, m.id),
    )
