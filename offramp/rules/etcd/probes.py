"""What one round of probes proves about etcd. Where members disagree, it proves less."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from offramp.model.etcd import Alarm, EtcdView, Member, MemberStatus
from offramp.model.wording import join_some


@dataclass(frozen=True)
class ProbeReply:
    """All that one member said."""

    report: MemberStatus
    members: Sequence[Member]
    fault: str = ""
    """Why its linearizable read failed."""
    ours: bool = False
    """That read showed this cluster's data."""

    @property
    def foreign(self) -> bool:
        return not self.ours and not self.fault


A = TypeVar("A", bound=ProbeReply)


def best_of(replies: Iterable[A]) -> A:
    return max(replies, key=lambda each: (each.ours, not each.foreign, len(each.members)))


def by_member(replies: Sequence[A]) -> dict[str, A]:
    """An address may have passed to another cluster's member, and k0s gives all the same one."""
    cluster = best_of(replies).report.cluster_id
    return {each.report.member_id: each for each in replies if each.report.cluster_id == cluster}


def view_from(replies: Sequence[ProbeReply]) -> EtcdView:
    best, heard = best_of(replies), by_member(replies)
    current = [reply for reply in heard.values() if reply.ours]
    listed = {member.id for member in best.members}
    # If two lists differ a change has just landed. Count only who is in both.
    agreed = listed.intersection(*({m.id for m in reply.members} for reply in current))
    alarms = read_alarms(error for reply in heard.values() for error in reply.report.errors)
    members = tuple(
        _judged(member, heard.get(member.id), member.id in agreed, alarms)
        for member in sorted(best.members, key=lambda member: (member.name, member.id))
    )
    leaders = {reply.report.leader for reply in current}
    leader = leaders.pop() if len(leaders) == 1 else None
    return EtcdView(members, leader, confirmed=best.ours, alarms=alarms)


def _judged(
    member: Member, reply: ProbeReply | None, agreed: bool, alarms: Iterable[Alarm]
) -> Member:
    if not member.name:
        return replace(member, answers=False, fault="has never started")
    if reply is None:
        return replace(member, answers=False, fault="does not answer")
    if member.learner:
        return replace(member, fault="is a learner")
    own = [alarm.kind for alarm in alarms if alarm.member_id == member.id]
    fault = f"has the alarm {join_some(own)}" if own else reply.fault
    if not fault and not (agreed and reply.ours):
        fault = "disagrees with the other members"
    return replace(member, fault=fault)


def read_alarms(errors: Iterable[str]) -> tuple[Alarm, ...]:
    """Every member reports all of the cluster's alarms, whoever raised them."""
    matches = (re.search(r"(?:memberID:(\d+)\s+)?alarm:(\w+)", error) for error in errors)
    return tuple(sorted({Alarm(m[2], f"{int(m[1] or 0):x}") for m in matches if m}))
