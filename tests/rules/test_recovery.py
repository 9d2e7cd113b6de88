"""When etcd may be restored, and from what."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from offramp.model.backup import BackupInfo
from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.node import Machine
from offramp.model.recovery import Database, RecoveryRecord, SurveyedHost
from offramp.rules.etcd.recovery import (
    bump,
    choose_source,
    taking_part,
    under_way,
    why_not_to_restore,
    without_emptied,
    writes_instead_of_a_bump,
)

NOW = datetime(2026, 6, 1, tzinfo=UTC)
MEMBERS = tuple(Member(f"{n}", f"cp-{n}", (f"https://10.0.0.{n}:2380",)) for n in (1, 2, 3))


def host(number, revision=None, members=MEMBERS, **more):
    """With no revision it is silent, and with revision 0 it has no data."""
    machine = Machine(node=f"cp-{number}", addresses=[f"10.0.0.{number}"])
    if revision is None:
        return SurveyedHost(machine, silence="it does not answer")
    database = Database(revision, revision, members) if revision else None
    return SurveyedHost(machine, is_control_plane=True, database=database, **more)


def backup(revision, age=timedelta(hours=1)):
    about = {"place": "/b", "name": "b.db", "cluster_uid": "", "member": "", "etcd_version": ""}
    return BackupInfo(revision=revision, taken_at=NOW - age, **about)


def record(**changes):
    machines = [host(1).machine]
    about = {"cluster_uid": "", "distribution": "kubeadm", "revision": 50, "highest_revision": 50}
    new = RecoveryRecord(
        id="r",
        started_at=NOW,
        target=machines[0],
        machines=machines,
        lost=["cp-2", "cp-3"],
        **about,
    )
    return new.but(**changes)


@pytest.mark.parametrize(
    ("hosts", "lost", "why"),
    [
        ([host(1, 9, has_quorum=True), host(2, 9), host(3)], ["cp-3"], "etcd has quorum"),
        ([host(1, 9, runs_etcd=True), host(2, 9), host(3)], ["cp-2", "cp-3"], "Start cp-2"),
        ([host(n, 9, runs_etcd=True) for n in (1, 2, 3)], [], "Mend the network"),
        ([host(1, 9), host(2), host(3)], ["cp-2"], "pass --lost cp-3"),
        ([host(1, 9), host(2), host(3)], ["cp-1", "cp-2", "cp-3"], "cp-1 answers and has its data"),
        ([host(1, 9), host(2), host(3)], ["cp-2", "10.0.0.3"], None),
        ([host(1, 9), host(2, 0), host(3, 0)], [], None),
        ([host(1), host(2), host(3)], ["cp-1", "cp-2", "cp-3"], None),
    ],
)
def test_etcd_is_restored_only_if_quorum_cannot_be_had(hosts, lost, why):
    refusal = why_not_to_restore(hosts, lost)
    assert why in str(refusal) if why else refusal is None


@pytest.mark.parametrize("seed", range(200))
def test_whatever_could_form_the_old_cluster_is_stopped_or_vouched_for(seed):
    dice = random.Random(seed)
    hosts = [host(n, dice.choice([None, None, 0, 5, 9])) for n in (1, 2, 3)]
    lost = [each.name for each in hosts if dice.random() < 0.5]
    if why_not_to_restore(hosts, lost) is None:
        assert all(each.answers or each.name in lost for each in hosts)
        revisions = [each.database.revision for each in hosts if each.database]
        assert len(revisions) < 2
        assert choose_source(hosts, [backup(7)], None).revision == max([7, *revisions])


def test_a_learner_or_a_corrupt_member_is_no_source_and_a_named_backup_is_obeyed():
    learner = replace(host(1, 9), members=(replace(MEMBERS[0], learner=True), *MEMBERS[1:]))
    corrupt = replace(host(2, 8), database=Database(8, 8, MEMBERS, corrupt=("2",)))
    assert choose_source([learner, corrupt, host(3, 7)], [], None).target.name == "cp-3"
    assert choose_source([host(1, 9)], [], backup(3)).revision == 3
    with pytest.raises(Refused, match="no backup was found"):
        choose_source([learner, corrupt], [], None)


def test_a_recovery_goes_on_only_once_it_has_set_data_aside():
    begun = host(1, 50, open_record=record())
    assert under_way([begun, host(2)], []) is None
    assert under_way([replace(begun, set_aside=("r",)), host(2)], []) == record()


def test_a_finished_recovery_goes_on_only_for_a_lost_machine_with_the_old_data():
    done = replace(
        host(1, 99, last_record=record(), set_aside=("r",), has_quorum=True), members=MEMBERS[:1]
    )
    assert under_way([done, host(2)], []) is None
    assert under_way([done, host(2, 50)], []) == record()
    assert under_way([replace(done, members=MEMBERS[:2]), host(2, 99)], []) is None
    assert under_way([replace(done, has_quorum=False), host(2, 50)], []) is None


def test_a_second_restore_of_one_backup_passes_the_first():
    first = record(backup=backup(50))
    assert bump(first.but(started_at=NOW + timedelta(hours=1))) > bump(first) + 3600 * 1000
    assert writes_instead_of_a_bump(record(), 50) == (10_000, True)
    assert writes_instead_of_a_bump(first, 50) == (100_000, False)


def test_a_record_that_was_left_open_stops_no_member_of_a_cluster_that_has_gone_on():
    left_open = host(1, 99, open_record=record(done=["api"]), set_aside=("r",))
    rebuilt = [host(number, 99, has_quorum=True) for number in (2, 3)]
    assert under_way([left_open, *rebuilt], []) is None


@pytest.mark.parametrize("kept", ["open_record", "last_record"])
def test_a_voter_that_was_rebuilt_is_left_alone_when_a_lost_machine_comes_back(kept):
    earlier = record(machines=[host(1).machine, host(2).machine], lost=["cp-3"])
    target = replace(host(1, 99, set_aside=("r",), **{kept: earlier}), members=MEMBERS[:2])
    assert taking_part([target, host(2, 99), host(3, 50)], earlier) == {"cp-1", "cp-3"}


def test_a_member_that_was_started_on_an_empty_folder_has_no_data():
    emptied = host(1, 2, MEMBERS[:1], has_quorum=True, runs_etcd=True)
    hosts = without_emptied([emptied, host(2, 90, runs_etcd=True), host(3)], None)
    assert why_not_to_restore(hosts, ["cp-3"]) is None
    assert choose_source(hosts, [], None).target.name == "cp-2"
    assert "--from" in str(why_not_to_restore(without_emptied([emptied], None), []))
    assert why_not_to_restore(without_emptied([emptied], backup(90)), []) is None
    assert why_not_to_restore(without_emptied([emptied], backup(1)), [])


@pytest.mark.parametrize(("member_ids", "revision"), [(["1"], 900), (["other"], 9)])
def test_a_backup_passes_a_survivor_only_within_one_history(member_ids, revision):
    backups = [backup(900).but(member_ids=member_ids), backup(9999, timedelta(days=2))]
    assert choose_source([host(1, 9)], backups, None).revision == revision
