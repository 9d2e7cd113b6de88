import pytest

from offramp.model.etcd import Alarm, MemberStatus
from offramp.rules.etcd.probes import ProbeReply, best_of, read_alarms, view_from
from tests.rules.clusters import member

THREE = [member(1), member(2), member(3)]
NO_QUORUM = {"ours": False, "fault": "has no quorum"}
DISAGREES = "disagrees with the other members"


def says(number, members=THREE, leader="e1", cluster="c", errors=(), **facts):
    return ProbeReply(
        MemberStatus(f"e{number}", cluster, leader, errors), members, **{"ours": True} | facts
    )


@pytest.mark.parametrize(
    ("third", "fault"),
    [
        ([says(3)], ""),
        ([], "does not answer"),
        ([says(3, **NO_QUORUM)], "has no quorum"),
        ([says(3, errors=(f"memberID:{0xE3} alarm:NOSPACE",))], "has the alarm NOSPACE"),
        ([says(3, ours=False)], DISAGREES),
        ([says(3, cluster="another", ours=False)], "does not answer"),
    ],
)
def test_a_member_is_healthy_only_on_its_own_read_of_our_data(third, fault):
    view = view_from([says(1), says(2), *third])
    assert [each.fault for each in view.members] == ["", "", fault]
    assert (view.leader, view.confirmed) == ("e1", True)


def test_while_two_lists_differ_only_those_in_both_count():
    view = view_from([says(1, THREE[:2]), says(2), says(3)])
    assert [each.fault for each in view.members] == ["", "", DISAGREES]


def test_a_list_that_came_through_a_quorum_beats_a_longer_one_that_did_not():
    view = view_from([says(3, **NO_QUORUM), says(1, THREE[:2]), says(2, THREE[:2])])
    assert [(each.id, each.healthy) for each in view.members] == [("e1", True), ("e2", True)]


@pytest.mark.parametrize(
    ("accounts", "leader", "confirmed"),
    [
        ([says(1), says(2, leader="e2")], None, True),
        ([says(1), says(2, leader="e2", **NO_QUORUM)], "e1", True),
        ([says(1, **NO_QUORUM)], None, False),
    ],
)
def test_the_leader_is_whom_all_in_the_quorum_name(accounts, leader, confirmed):
    view = view_from(accounts)
    assert (view.leader, view.confirmed) == (leader, confirmed)


def test_learners_and_unstarted_members_are_never_healthy():
    members = [member(1), member(2, learner=True), member(3, name="")]
    view = view_from([says(number, members) for number in (1, 2, 3)])
    faults = {each.id: each.fault for each in view.members}
    assert faults == {"e1": "", "e2": "is a learner", "e3": "has never started"}


def test_an_etcd_is_another_clusters_only_if_no_account_could_be_ours():
    foreign = says(1, cluster="another", ours=False)
    assert best_of([foreign]).foreign
    assert not best_of([foreign, says(2, THREE[:1], **NO_QUORUM)]).foreign


@pytest.mark.parametrize(
    ("error", "alarms"),
    [
        ("memberID:10 alarm:NOSPACE ", (Alarm("NOSPACE", "a"),)),
        ("alarm:CORRUPT ", (Alarm("CORRUPT", "0"),)),  # etcd leaves out an ID of zero.
        ("etcdserver: no leader", ()),
    ],
)
def test_an_alarm_is_read_once_however_many_members_report_it(error, alarms):
    assert read_alarms([error, error]) == alarms


@pytest.mark.parametrize(("owner", "healthy"), [(0xE2, [True, False, True]), (0x99, [True] * 3)])
def test_an_alarm_counts_only_against_the_member_that_raised_it(owner, healthy):
    view = view_from([says(n, errors=(f"memberID:{owner} alarm:NOSPACE",)) for n in (1, 2, 3)])
    assert [each.healthy for each in view.members] == healthy
    assert view.alarms == (Alarm("NOSPACE", f"{owner:x}"),)
