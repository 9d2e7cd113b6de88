"""Who takes etcd leadership from a member that is leaving."""

from collections.abc import Collection, Sequence

from offramp.model.etcd import EtcdView, Member


def successors(
    view: EtcdView, victim: str, leaving: Collection[str] = (), preferred: Sequence[str] = ()
) -> list[Member]:
    """Healthy voters, best first. A transfer to a dead one stalls writes, so none is offered.

    A member that is also due to leave comes last: it beats an election, or waiting for a
    removal that is itself waiting for ours.
    """
    rank = {member_id: place for place, member_id in enumerate(preferred)}
    return sorted(
        (member for member in view.voters if member.healthy and member.id != victim),
        key=lambda m: (m.id in leaving, rank.get(m.id, len(rank)), m.name, m.id),
    )
