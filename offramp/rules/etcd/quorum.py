"""When etcd's membership may change. Only a member that passed its probes counts as healthy."""

from collections.abc import Sequence

from offramp.model.etcd import EtcdView, Member
from offramp.model.plan import Voters
from offramp.model.wording import count, join_some
from offramp.rules.etcd.alarms import describe_alarm


def quorum(voters: int) -> int:
    return voters // 2 + 1


def count_voters(voters: Sequence[Member]) -> Voters:
    healthy = sum(member.healthy for member in voters)
    return Voters(voters=len(voters), healthy=healthy, tolerated=healthy - quorum(len(voters)))


def why_member_must_stay(view: EtcdView, victim: Member) -> str | None:
    """Removing a member needs quorum both before the change, to commit it, and after it."""
    survivors = view.without(victim.id)
    if not survivors.voters:
        return f"{victim.label} is the last etcd voter"
    for when, voters in (
        ("has no quorum now", view.voters),
        (f"would have no quorum without {victim.label}", survivors.voters),
    ):
        if (tally := count_voters(voters)).tolerated < 0:
            return (
                f"etcd {when}: {tally.healthy} of {count(len(voters), 'voter')} healthy, "
                f"{quorum(len(voters))} needed ({_faults(voters)})"
            )
    # Removing a dead member or a learner can only help, but a healthy voter must wait for a join.
    joining = [member for member in survivors.members if member.learner or not member.name]
    if joining and victim.healthy and not victim.learner:
        return f"a join is unfinished: {join_some(m.label for m in joining)} is not a started voter"
    return None


def why_member_must_run(view: EtcdView, member: Member) -> str | None:
    """A stopped member is still listed, so the others must be a majority of all the voters."""
    others = view.without(member.id)
    healthy, needed = sum(each.healthy for each in others.voters), quorum(len(view.voters))
    if healthy < needed:
        faults = f" ({faults})" if (faults := _faults(others.voters)) else ""
        return (
            f"etcd would have no quorum while {member.label} is down: {healthy} other of "
            f"{count(len(view.voters), 'voter')} healthy, {needed} needed{faults}"
        )
    if joining := [each.label for each in others.members if each.learner or not each.name]:
        return f"a join is unfinished: {join_some(joining)} is not a started voter"
    return None


def why_plan_no_longer_holds(view: EtcdView, victim: Member, voters_after: int) -> str | None:
    """A healthy voter must stay if fewer voters would remain than the confirmed plan showed."""
    remaining = len(view.without(victim.id).voters)
    if victim.healthy and not victim.learner and remaining < voters_after:
        return f"only {count(remaining, 'voter')} would remain, and the plan showed {voters_after}"
    return None


def why_none_may_join(view: EtcdView) -> str | None:
    """Before 3.5.30, etcd accepts a new member only while every voter is connected."""
    if view.alarms:
        return describe_alarm(view, view.alarms[0])
    if learners := [member.label for member in view.members if member.learner]:
        return f"a join is unfinished: {join_some(learners)} is still a learner"
    if not all(member.healthy for member in view.voters):
        return f"a member may join only while every voter is healthy ({_faults(view.voters)})"
    return None


def _faults(members: Sequence[Member]) -> str:
    return join_some(f"{m.label} {m.fault or 'does not answer'}" for m in members if not m.healthy)
