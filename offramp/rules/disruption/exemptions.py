"""When a node is too broken to wait. Each check asks again, so this lasts only while it is so."""

from datetime import datetime, timedelta

from offramp.model.claim import Claim, Permit
from offramp.model.etcd import Member
from offramp.rules.disruption.situation import Situation
from offramp.rules.repair.health import problem_of

_DEAD_AFTER = timedelta(minutes=5)  # Kubernetes waits as long before it moves a node's pods.
_CONFIRMED_AFTER = timedelta(seconds=15)
_FOLLOWS_WITHIN, _LONGEST_STEP = timedelta(minutes=2), timedelta(hours=2)


def with_member_seen(permit: Permit, member: Member | None, now: datetime) -> Permit:
    """A probe does not say since when a member has failed, so the permit remembers it."""
    is_down = member is not None and not member.healthy
    if not is_down:
        return permit.but(member_down_since=None, member_was_healthy=member is not None)
    # The first probe always comes a little after the run has asked.
    since = now if permit.member_was_healthy else permit.asked_at
    return permit.but(member_down_since=permit.member_down_since or since)


def why_it_is_broken(seen: Situation, confirmed: bool = True) -> str | None:
    """A node that fails while it waits may only be restarting, so that must last.

    Without `confirmed`, one that was down from the start need not have been so for long.
    """
    if seen.claim.is_repair:
        return what_ails(seen)
    victim, node, asked_at = seen.claim.victim, seen.node, seen.permit.asked_at
    if node is None and (victim.node_uid or not victim.member_id):
        return "has no Node"
    failures = {
        "is not Ready": node.ready_since if node and not node.ready else None,
        "has an etcd member that fails its probes": seen.permit.member_down_since,
    }
    for text, since in failures.items():
        if since and since <= asked_at:
            if not confirmed or seen.now - since >= _CONFIRMED_AFTER:
                return text
        elif since and seen.now - since >= _DEAD_AFTER:
            return text
    return None


def what_ails(seen: Situation) -> str | None:
    """What the repair of the node's group would mend."""
    if (repair := seen.spec.repair if seen.spec else None) is None:
        return None
    if seen.node is None:
        return "has no Node"
    problem = problem_of(repair, seen.node, seen.member)
    return problem.text if problem else None


def follows_on(claim: Claim, now: datetime) -> bool:
    """Whether this run has only just ended a step on the host. The next is part of that work,
    and stopping between the two would only keep the node out for longer.
    """
    steps = claim.maintenance.host_work.values() if claim.maintenance and claim.has_begun else ()
    return any(
        each.ended_at
        and now - each.ended_at < _FOLLOWS_WITHIN
        and now - each.started_at < _LONGEST_STEP
        for each in steps
    )
