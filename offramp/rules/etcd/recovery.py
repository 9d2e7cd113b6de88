"""Whether etcd may be restored, from what, and on which machine."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from urllib.parse import urlsplit

from offramp.model.backup import BackupInfo
from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.recovery import Database, RecoveryRecord, SurveyedHost
from offramp.model.wording import count, join_some
from offramp.rules.etcd.quorum import quorum

_USUAL_BUMP = 1_000_000_000
_WRITES_A_SECOND = 1500
_MARGIN, _MOST_WRITES = 10_000, 100_000


@dataclass(frozen=True)
class Source:
    target: SurveyedHost | None
    """None if no control-plane machine is left."""
    backup: BackupInfo | None
    revision: int


def listed_members(hosts: Sequence[SurveyedHost]) -> tuple[Member, ...]:
    """As the newest data has them. A file may still list members that were removed."""
    with_data = [each for each in hosts if each.database]
    if not (newest := max(with_data, key=_progress, default=None)) or not newest.database:
        return ()
    return newest.members or newest.database.members


def is_listed(host: SurveyedHost, members: Collection[Member]) -> bool:
    return not members or member_of(host, members) is not None


def member_of(host: SurveyedHost, members: Collection[Member]) -> Member | None:
    own = {*host.machine.addresses, urlsplit(host.peer_url).hostname}
    return next((m for m in members if own.intersection(m.hosts) or m.name == host.name), None)


def under_way(hosts: Sequence[SurveyedHost], lost: Collection[str]) -> RecoveryRecord | None:
    """The recovery to go on with: one that has passed its first change, or whose lost are back."""
    found = [(h, r) for h in hosts for r in (h.open_record, h.last_record) if r]
    if not found:
        return None
    latest = max((record for _, record in found), key=lambda record: record.started_at)
    target = next((each for each in hosts if each.name == latest.target.node), None)
    is_open = any(h.open_record and h.open_record.id == latest.id for h in hosts)
    if target is None or not target.answers:
        if is_open and not any(target and target.is_named(each) for each in lost):
            cause = f"an unfinished recovery restores etcd on {latest.target.node}, which is silent"
            raise Refused(cause, f"Bring it back, or pass --lost {latest.target.node}")
        return None
    if latest.id not in target.set_aside:
        return None
    if (record := target.open_record) and record.id == latest.id:
        # Once its API has worked, a target without quorum has had a new failure.
        return record if target.has_quorum or "api" not in record.done else None
    record = target.last_record
    return record if record and target.has_quorum and returned(hosts, record) else None


def returned(hosts: Sequence[SurveyedHost], record: RecoveryRecord) -> list[SurveyedHost]:
    """The machines that were called lost, and that still have the old cluster's data."""
    members = next((h.members for h in hosts if h.name == record.target.node), ())
    return [
        host
        for host in hosts
        if host.is_control_plane
        and any(map(host.is_named, record.lost))
        and host.name != record.target.node
        and record.id not in host.set_aside
        and member_of(host, members) is None
    ]


def taking_part(hosts: Sequence[SurveyedHost], record: RecoveryRecord) -> set[str]:
    """The machines that going on may touch. One that has since joined in another way is not."""
    target = next(each for each in hosts if each.name == record.target.node)
    is_open = target.open_record and target.open_record.id == record.id
    joined = {
        h.name for h in hosts if record.id not in h.set_aside and member_of(h, target.members)
    }
    unfinished = {each.node for each in record.machines} - joined if is_open else set()
    return {target.name, *unfinished, *(each.name for each in returned(hosts, record))}


def without_emptied(hosts: Sequence[SurveyedHost], named: BackupInfo | None) -> list[SurveyedHost]:
    """A member that was started on an empty folder founds a cluster of one, which has no worth."""
    shared = [h.database.revision for h in hosts if h.database and h.database.members[1:]]
    newest = max([*shared, named.revision if named else 0])

    def is_emptied(host: SurveyedHost) -> bool:
        data, is_restored = host.database, host.open_record or host.last_record
        return bool(data and len(data.members) == 1 and data.revision < newest and not is_restored)

    return [
        replace(each, database=None, has_quorum=False, members=()) if is_emptied(each) else each
        for each in hosts
    ]


def why_not_to_restore(hosts: Sequence[SurveyedHost], lost: Collection[str]) -> Refused | None:
    """`hosts` are the members' machines."""
    members = listed_members(hosts)
    voters = [h for h in hosts if not ((m := member_of(h, members)) and m.learner)]
    newest = max(map(_progress, hosts), default=(0, 0))
    # A member that was started on an empty folder has a quorum of its own.
    if names := [
        h.name for h in hosts if h.has_quorum and (h.members[1:] or _progress(h) == newest)
    ]:
        cause = f"etcd has quorum, as {join_some(names)} can read from it, so nothing is restored"
        remedy = "If the API is down all the same, see: offramp doctor"
        if not members[1:]:
            remedy = f"If its only member has lost its data, name a backup with --from. {remedy}"
        return Refused(cause, remedy)
    usable = [each for each in voters if each.database]
    if voters and len(usable) >= quorum(len(voters)):
        stopped = [
            f"{h.name} ({h.fault or 'etcd does not run'})" for h in usable if not h.runs_etcd
        ]
        cause = f"{len(usable)} of {count(len(voters), 'voter')} still have their data"
        if not stopped:
            return Refused(f"{cause}, and they all run", "Mend the network between them.")
        return Refused(
            f"{cause}. Start {join_some(stopped)}, and nothing is lost",
            "If a member cannot start on its data, move its folder `member` aside, and try again.",
        )
    for host in usable:
        if any(map(host.is_named, lost)):
            return Refused(f"{host.name} answers and has its data", "Leave it out of --lost.")
    return why_not_vouched_for(hosts, lost)


def why_not_vouched_for(hosts: Sequence[SurveyedHost], lost: Collection[str]) -> Refused | None:
    if silent := [h for h in hosts if not (h.answers or any(map(h.is_named, lost)))]:
        flags = " ".join(f"--lost {each.name}" for each in silent)
        return Refused(
            f"{join_some((h.name for h in silent), 7)} cannot be stopped ({silent[0].silence}), "
            "and could go on with the old cluster",
            "Bring back what you can, which may lose nothing. If it will not come back with its "
            f"data, pass {flags}",
        )
    return None


def choose_source(
    hosts: Sequence[SurveyedHost], backups: Sequence[BackupInfo], named: BackupInfo | None
) -> Source:
    members = listed_members(hosts)
    corrupt = {each for host in hosts if host.database for each in host.database.corrupt}
    fit = [
        host
        for host in hosts
        if host.database
        and not ((m := member_of(host, members)) and (m.learner or m.id in corrupt))
    ]
    best = max(fit, key=_progress, default=None)
    backup = named or max(backups, key=lambda each: each.taken_at, default=None)
    if best and best.database and not (named or _is_ahead(backup, best.database)):
        return Source(best, None, best.database.revision)
    if backup is None:
        cause = "no member has data that can be used, and no backup was found"
        raise Refused(cause, "Name one with --from.")
    target = best or next((each for each in hosts if each.is_control_plane), None)
    return Source(target, backup, backup.revision)


def _is_ahead(backup: BackupInfo | None, database: Database) -> bool:
    if backup is None or backup.revision <= database.revision:
        return False
    return not backup.member_ids or any(each.id in backup.member_ids for each in database.members)


def bump(record: RecoveryRecord) -> int:
    """It grows with a backup's age, so a second restore of one backup passes the first."""
    return _USUAL_BUMP + _missed(record, record.started_at)


def writes_instead_of_a_bump(record: RecoveryRecord, revision: int) -> tuple[int, bool]:
    """Also returns whether the revision is then past all that clients can have seen."""
    wanted = record.revision + _missed(record, record.started_at) + _MARGIN - revision
    return min(max(wanted, 0), _MOST_WRITES), wanted <= _MOST_WRITES


def _missed(record: RecoveryRecord, now: datetime) -> int:
    age = (now - record.backup.taken_at).total_seconds() if record.backup else 0
    return max(record.highest_revision - record.revision, int(age) * _WRITES_A_SECOND, 0)


def _progress(host: SurveyedHost) -> tuple[int, int]:
    return (host.database.revision, host.database.index) if host.database else (0, 0)
