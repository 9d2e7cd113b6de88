"""The request that carries out a removal from a confirmed plan."""

from offramp.model.node import Expected, RemovalRequest
from offramp.model.plan import Plan, PlannedRemoval
from offramp.model.wording import one_line


def removal_request(
    plan: Plan, removal: PlannedRemoval, by: str, reason: str, after: str | None
) -> RemovalRequest:
    victim = removal.victim
    return RemovalRequest(
        cluster=plan.cluster,
        target=victim.target,
        provider=victim.provider or "",
        limits=removal.limits.given_by("operator"),
        expected=Expected(
            cluster_uid=plan.cluster_uid,
            node_uid=victim.node_uid,
            member_id=victim.member_id,
            voters_after=None if removal.resumes else removal.voters_after,
            hooks=[c.name for c in removal.commands if c.command and c.phase != "destroy"],
        ),
        by=by,
        reason=one_line(reason),
        successors=removal.successor_ids,
        after=after if victim.control_plane else None,
        await_shutdown=plan.await_shutdown,
    )
