"""The plan for a recovery of etcd: what is left, what is restored, and what will be lost."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

from offramp.backups.reading import read_identities
from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import refuse
from offramp.model.backup import BackupInfo
from offramp.model.control_plane import BACKUP, RECOVER
from offramp.model.errors import BadInput, Refused
from offramp.model.node import Machine
from offramp.model.plan import Finding, Plan
from offramp.model.recovery import RecoveryInput, RecoveryRecord, SurveyedHost
from offramp.model.wording import count, join_some
from offramp.outage.aftermath import NEWER_NODES
from offramp.outage.hosts import Hosts, known_control_plane, meet, require_ssh, with_named_hosts
from offramp.outage.sources import named_backup, usual_backups
from offramp.outage.survey import survey
from offramp.rules.etcd.recovery import (
    Source,
    choose_source,
    is_listed,
    listed_members,
    returned,
    taking_part,
    under_way,
    why_not_to_restore,
    why_not_vouched_for,
    without_emptied,
)


async def plan_recovery(cluster: Cluster, given: RecoveryInput) -> Plan:
    known, has_api = await known_control_plane(cluster)
    named = await named_backup(given.backup, known.cluster_uid) if given.backup else None
    backups, errors = await usual_backups(cluster.config, known.cluster_uid)
    if latest := named or max(backups, key=lambda each: each.taken_at, default=None):
        known = known.but(
            machines=known.machines or latest.machines,
            distribution=known.distribution or latest.distribution,
            cluster_uid=known.cluster_uid or latest.cluster_uid,
        )
    if given.hosts:
        known = await with_named_hosts(require_ssh(cluster), known, given.hosts)
    facts = cluster.distribution_named(known.distribution).facts
    if known.distribution and (refusal := facts.why_it_cannot(RECOVER)):
        raise refusal
    if not (known.machines and known.distribution):
        cause = "the API does not answer, and nothing here says which the control plane's hosts are"
        raise BadInput(cause, "Name one that is left with --host, or a backup with --from.")
    hosts = Hosts.of(cluster, known.distribution)
    blank, has_files = await meet(hosts.ssh, given.onto) if given.onto else (None, "")
    others = [each for each in known.machines if not blank or each.node != blank.node]
    found = await survey(hosts, [*others, *filter(None, [blank])])
    plan = Plan(
        kind="etcd",
        cluster=cluster.config.cluster or known.cluster_uid[:8] or "unknown",
        cluster_uid=known.cluster_uid,
        distribution=known.distribution,
        summary="Recover etcd",
        runs_here=RECOVER,
        recovery_input=given,
        unknown=[Finding(kind=BACKUP, name=BACKUP, message=each) for each in errors],
    )
    for name in given.lost:
        if not any(each.is_named(name) for each in found):
            machines = join_some((each.name for each in found), 9)
            raise BadInput(f"--lost {name} is no control-plane machine", f"They are: {machines}.")
    plan.details = [_detail(each.name, _describe(each, given.lost)) for each in found]
    try:
        if record := under_way(found, given.lost):
            _go_on(plan, record, found, given)
            return plan
        if has_api:  # Whatever ssh has found.
            cause = "etcd has quorum, as the API has just read from it, so nothing is restored"
            raise Refused(cause, "To take out a member that is dead, use offramp remove.")
        if blank and has_files and not any(h.name == blank.node and h.open_record for h in found):
            raise Refused(f"{given.onto} has a cluster's files", "--onto takes a blank host.")
        found = [each for each in found if not blank or each.name != blank.node]
        usable = without_emptied(found, named)
        ours = [each for each in usable if is_listed(each, listed_members(usable))]
        if refusal := why_not_to_restore(ours, given.lost):
            raise refusal
        _begin(plan, choose_source(ours, backups, named), ours, backups, blank, given)
    except Refused as refusal:
        refuse(plan, RECOVER, refusal)
        for host in (h for h in found if h.open_record and not (h.runs_etcd or h.set_aside)):
            how = hosts.distribution.facts.how_to_start_again
            message = f"a recovery that was cut off has stopped {host.name}. To start it, {how}"
            plan.warnings.append(Finding(kind=RECOVER, name=host.name, message=message))
    return plan


def _begin(
    plan: Plan,
    source: Source,
    hosts: Sequence[SurveyedHost],
    backups: Sequence[BackupInfo],
    blank: Machine | None,
    given: RecoveryInput,
) -> None:
    backup = source.backup
    if source.target and blank:
        raise Refused(f"{source.target.name} is left, and can take etcd", "Leave --onto out.")
    if (target := source.target.machine if source.target else blank) is None:
        raise Refused("no control-plane machine is left", "Name a blank host with --onto.")
    if blank and not (plan.distribution == "kubeadm" and backup and backup.files):
        why = "it has no certificates" if plan.distribution == "kubeadm" else "that is for kubeadm"
        remedy = "Give the host its certificates and settings first, and name it with --host."
        raise Refused(f"a blank host cannot be restored from this backup: {why}", remedy)
    if backup:
        read_identities(given.identity, backup)
    left = [each.machine for each in hosts if each.is_control_plane and each.machine != target]
    revisions = [each.database.revision for each in hosts if each.database]
    plan.recovery = record = RecoveryRecord(
        id=f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:6]}",
        started_at=datetime.now(UTC),
        cluster_uid=plan.cluster_uid,
        distribution=plan.distribution,
        target=target,
        onto=given.onto or "",
        backup=backup,
        revision=source.revision,
        highest_revision=max(source.revision, *revisions, *(each.revision for each in backups), 0),
        machines=[target, *left],
        lost=[each.name for each in hosts if not each.answers],
    )
    plan.hosts = record.machines
    plan.summary = (
        f"Recover etcd on {target.node}, from {backup.path if backup else 'its own data'}"
    )
    if shown := backup or max(backups, key=lambda each: each.taken_at, default=None):
        taken = f"revision {shown.revision}, taken {shown.taken_at:%F %H:%M} UTC"
        plan.details.append(_detail("Backup", f"{shown.path}: {taken}"))
    plan.details += [_detail("Lost", _what_is_lost(record)), _detail("Steps", _steps(record))]
    if backup:
        plan.warnings.append(Finding(kind=RECOVER, name="newer-nodes", message=NEWER_NODES))
    if blank:
        message = (
            f"the cluster's controlPlaneEndpoint must lead to {target.node}, or no kubelet finds it"
        )
        plan.warnings.append(Finding(kind=RECOVER, name="endpoint", message=message))


def _go_on(
    plan: Plan, record: RecoveryRecord, hosts: Sequence[SurveyedHost], given: RecoveryInput
) -> None:
    """Once data has been set aside, the source is settled."""
    back, names = returned(hosts, record), taking_part(hosts, record)
    ours = [each for each in hosts if each.name in names]
    if refusal := why_not_vouched_for(ours, [*given.lost, *record.lost]):
        raise refusal
    given_up = [h for h in ours if any(map(h.is_named, given.lost)) and record.id in h.set_aside]
    left = [h for h in ours if h.answers and (h not in given_up or h.name == record.target.node)]
    lost = {*record.lost, *names} - {each.name for each in left}
    plan.hosts = [each.machine for each in left]
    plan.recovery = record.but(machines=plan.hosts, lost=sorted(lost))
    began = f"{record.started_at:%F %H:%M} UTC"
    plan.summary = f"Go on with the recovery of etcd on {record.target.node}, begun {began}"
    for host in back:
        steps = "it is back with the old cluster's data, which is set aside. It then joins anew"
        plan.details.append(_detail(host.name, steps))


def _describe(host: SurveyedHost, lost: Sequence[str]) -> str:
    if not host.answers:
        return "does not answer" + ", and you vouch that it is lost" * any(map(host.is_named, lost))
    if not host.database:
        return "has no data of etcd's" if host.fault == "it has no data" else host.fault
    runs = (
        "has quorum"
        if host.has_quorum
        else "runs without quorum"
        if host.runs_etcd
        else "is stopped"
    )
    return f"{runs}, at revision {host.database.revision}"


def _what_is_lost(record: RecoveryRecord) -> str:
    if not record.backup:
        return f"any write that {record.target.node} had not applied when quorum was lost"
    behind = record.highest_revision - record.revision
    known = f", which is at least {count(behind, 'revision')}" if behind else ""
    return f"every change since {record.backup.taken_at:%F %H:%M:%S} UTC{known}"


def _steps(record: RecoveryRecord) -> str:
    names = join_some((each.node for each in record.machines), 7)
    others = join_some((each.node for each in record.machines[1:]), 7)
    return (
        f"stop the control plane on {names}, set all data aside, restore with a higher revision, "
        f"restart every kubelet, {f'join {others} anew, ' if others else ''}and end Offramp's "
        "open operations"
    )


def _detail(name: str, message: str) -> Finding:
    return Finding(kind=RECOVER, name=name, message=message)
