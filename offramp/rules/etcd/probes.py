"""Builds a view of etcd from one round of probes. What members disagree on is not trusted."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from offramp.model.etcd import Alarm, EtcdView, Member, MemberStatus
from offramp.model.wording import join_some


@dataclass(frozen=True)
class ProbeReply:
    report: MemberStatus
    members: Sequence[Member]
    fault: str = ""
    """Why the member's linearizable read failed."""
    ours: bool = False
    """True if that read returned this Kubernetes cluster's data."""

    @property
    def foreign(self) -> bool:
        return not self.ours and not self.fault


A = TypeVar("A", bound=ProbeReply)


def best_of(replies: Iterable[A]) -> A:
    return max(replies, key=lambda each: (each.ours, not each.foreign, len(each.members)))


def by_member(replies: Sequence[A]) -> dict[str, A]:
    """Drops replies from other etcd clusters, whose members may have taken over an address."""
    # The cluster ID cannot identify the cluster by itself, because k0s gives all the same one.
    cluster = best_of(replies).report.cluster_id
    return {each.report.member_id: each for each in replies if each.report.cluster_id == cluster}


def view_from(replies: Sequence[ProbeReply]) -> EtcdView:
    best, by_id = best_of(replies), by_member(replies)
    current = [reply for reply in by_id.values() if reply.ours]
    listed = {member.id for member in best.members}
    # Member lists differ just after a membership change. Only members in all of them count.
    agreed = listed.intersection(*({m.id for m in reply.members} for reply in current))
    alarms = read_alarms(error for reply in by_id.values() for error in reply.report.errors)
    members = tuple(
        _with_health(member, by_id.get(member.id), member.id in agreed, alarms)
        for member in sorted(best.members, key=lambda member: (member.name, member.id))
    )
    leaders = {reply.report.leader for reply in current}
    leader = leaders.pop() if len(leaders) == 1 else None
    return EtcdView(members, leader, confirmed=best.ours, alarms=alarms)


def _with_health(
    member: Member, reply: ProbeReply | None, agreed: bool, alarms: Iterable[Alarm]
) -> Member:
    if not member.name:
        return replace(member, answers=False, fault="has never started")
    if reply is None:
        return replace(member, answers=False, fault="does not answer")
    member = replace(member, version=reply.report.version, sizes=reply.report.sizes)
    if member.learner:
        return replace(member, fault="is a learner")
    own = [alarm.kind for alarm in alarms if alarm.member_id == member.id]
    fault = f"has the alarm {join_some(own)}" if own else reply.fault
    if not fault and not (agreed and reply.ours):
        fault = "disagrees with the other members"
    return replace(member, fault=fault, has_alarm=bool(own))


def read_alarms(errors: Iterable[str]) -> tuple[Alarm, ...]:
    """Every member reports all of the cluster's alarms, whichever member raised them."""
    matches = (re.search(r"(?:memberID:(\d+)\s+)?alarm:(\w+)", error) for error in errors)
    return tuple(sorted({Alarm(m[2], f"{int(m[1] or 0):x}") for m in matches if m}))
