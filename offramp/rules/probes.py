"""What one round of probes proves about etcd. Where members disagree, it proves less."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from offramp.model.etcd import Alarm, EtcdView, Member, Report
from offramp.model.wording import some


@dataclass(frozen=True)
class Account:
    """All that one member said."""

    report: Report
    members: Sequence[Member]
    fault: str = ""
    """Why its linearizable read failed."""
    ours: bool = False
    """That read showed this cluster's data."""

    @property
    def foreign(self) -> bool:
        return not self.ours and not self.fault


A = TypeVar("A", bound=Account)


def best_of(accounts: Iterable[A]) -> A:
    return max(accounts, key=lambda each: (each.ours, not each.foreign, len(each.members)))


def by_member(accounts: Sequence[A]) -> dict[str, A]:
    """An address may have passed to another cluster's member, and k0s gives all the same one."""
    cluster = best_of(accounts).report.cluster_id
    return {each.report.member_id: each for each in accounts if each.report.cluster_id == cluster}


def view_from(accounts: Sequence[Account]) -> EtcdView:
    best, heard = best_of(accounts), by_member(accounts)
    current = [account for account in heard.values() if account.ours]
    listed = {member.id for member in best.members}
    # If two lists differ a change has just landed. Count only who is in both.
    agreed = listed.intersection(*({m.id for m in account.members} for account in current))
    alarms = read_alarms(error for account in heard.values() for error in account.report.errors)
    members = tuple(
        _judged(member, heard.get(member.id), member.id in agreed, alarms)
        for member in sorted(best.members, key=lambda member: (member.name, member.id))
    )
    leaders = {account.report.leader for account in current}
    leader = leaders.pop() if len(leaders) == 1 else None
    return EtcdView(members, leader, confirmed=best.ours, alarms=alarms)


def _judged(
    member: Member, account: Account | None, agreed: bool, alarms: Iterable[Alarm]
) -> Member:
    if not member.name:
        return replace(member, answers=False, fault="has never started")
    if account is None:
        return replace(member, answers=False, fault="does not answer")
    if member.learner:
        return replace(member, fault="is a learner")
    own = [alarm.kind for alarm in alarms if alarm.member_id == member.id]
    fault = f"has the alarm {some(own)}" if own else account.fault
    if not fault and not (agreed and account.ours):
        fault = "disagrees with the other members"
    return replace(member, fault=fault)


def read_alarms(errors: Iterable[str]) -> tuple[Alarm, ...]:
    """Every member reports all of the cluster's alarms, whoever raised them."""
    matches = (re.search(r"(?:memberID:(\d+)\s+)?alarm:(\w+)", error) for error in errors)
    return tuple(sorted({Alarm(m[2], f"{int(m[1] or 0):x}") for m in matches if m}))
