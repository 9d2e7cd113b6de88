from itertools import combinations_with_replacement, product

import pytest

from offramp.rules.etcd.quorum import (
    count_voters,
    why_member_must_stay,
    why_none_may_join,
    why_plan_no_longer_holds,
)
from tests.rules.clusters import etcd


def can_commit(states):
    """Counts heads instead of computing a quorum: the healthy must outnumber the other voters."""
    return states.count("h") > len([state for state in states if state in "dau"])


def may_leave(states, index):
    rest = states[:index] + states[index + 1 :]
    interrupts_a_join = states[index] == "h" and ("l" in rest or "u" in rest)
    return can_commit(states) and can_commit(rest) and not interrupts_a_join


def clusters(voters):
    """Every order of states up to five voters, and every mix of them beyond."""
    mixes = (
        product("hdau", repeat=voters)
        if voters <= 5
        else combinations_with_replacement("hdau", voters)
    )
    return ["".join(mix) + learner for mix in mixes for learner in ("", "l")]


@pytest.mark.parametrize("voters", range(1, 8))
def test_every_victim_of_every_cluster_is_judged_as_a_head_count_would(voters):
    for states in clusters(voters):
        view = etcd(states)
        allowed = [why_member_must_stay(view, victim) is None for victim in view.members]
        assert allowed == [may_leave(states, index) for index in range(len(states))], states


@pytest.mark.parametrize("voters", range(1, 8))
def test_a_dead_member_can_always_leave_while_quorum_holds(voters):
    for states in filter(can_commit, clusters(voters)):
        view = etcd(states)
        assert not any(why_member_must_stay(view, m) for m in view.members if not m.healthy), states


@pytest.mark.parametrize("voters", range(1, 8))
def test_a_member_may_join_only_a_wholly_healthy_cluster(voters):
    for states in clusters(voters):
        assert (why_none_may_join(etcd(states)) is None) == (set(states) == {"h"}), states


@pytest.mark.parametrize(
    ("states", "why"),
    [
        ("h", "cp-1 is the last etcd voter"),
        ("d", "cp-1 is the last etcd voter"),
        ("hl", "cp-1 is the last etcd voter"),
        ("hh", None),
        ("dhh", None),
        ("ddhhh", None),
        ("dddhhhh", None),
        # Cluster API allows this, as it judges only the end state. etcd could not commit it.
        ("dh", "etcd has no quorum now: 1 of 2 voters healthy, 2 needed (cp-1 does not answer)"),
        (
            "ddddhhh",
            "etcd has no quorum now: 3 of 7 voters healthy, 4 needed "
            "(cp-1 does not answer, cp-2 does not answer, cp-3 does not answer and 1 more)",
        ),
        (
            "du",
            "etcd has no quorum now: 0 of 2 voters healthy, 2 needed "
            "(cp-1 does not answer, member/e2 has not started)",
        ),
        (
            "da",
            "etcd has no quorum now: 0 of 2 voters healthy, 2 needed "
            "(cp-1 does not answer, cp-2 has a NOSPACE alarm)",
        ),
        (
            "hhd",
            "etcd would have no quorum without cp-1: 1 of 2 voters healthy, 2 needed "
            "(cp-3 does not answer)",
        ),
        ("hhhl", "a join is unfinished: cp-4 is not a started voter"),
        ("hhhu", "a join is unfinished: member/e4 is not a started voter"),
    ],
)
def test_the_first_member_is_told_why_it_must_stay(states, why):
    view = etcd(states)
    assert why_member_must_stay(view, view.members[0]) == why


@pytest.mark.parametrize(
    ("states", "why"),
    [
        ("h", None),
        ("hh", None),
        # Cluster API lets this grow. Older etcd would refuse, and the dead one should go first.
        ("hdhh", "a member may join only while every voter is healthy (cp-2 does not answer)"),
        (
            "hddhh",
            "a member may join only while every voter is healthy "
            "(cp-2 does not answer, cp-3 does not answer)",
        ),
        ("hhl", "a join is unfinished: cp-3 is still a learner"),
    ],
)
def test_a_newcomer_is_told_why_it_may_not_join(states, why):
    assert why_none_may_join(etcd(states)) == why


@pytest.mark.parametrize(
    ("states", "planned", "why"),
    [
        ("hhh", 2, None),
        ("hhhh", 2, None),
        ("hh", 2, "only 1 voter would remain, and the plan showed 2"),
        ("dhh", 4, None),
        ("lhh", 4, None),
    ],
)
def test_only_a_live_voter_waits_when_the_cluster_has_shrunk_since_its_plan(states, planned, why):
    view = etcd(states)
    assert why_plan_no_longer_holds(view, view.members[0], planned) == why


@pytest.mark.parametrize(
    ("states", "tolerated"), [("h", 0), ("hh", 0), ("hhh", 1), ("hhhh", 1), ("hhd", 0), ("hdd", -1)]
)
def test_the_tally_says_how_many_more_voters_may_fail(states, tolerated):
    assert count_voters(etcd(states).voters).tolerated == tolerated
