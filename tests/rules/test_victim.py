import pytest

from offramp.rules.rollout import Standing, heirs, next_moves
from offramp.rules.successor import successors
from offramp.rules.victim import emptiest_zone, victims_in_order
from tests.rules.clusters import control_spec, etcd, seat, worker_spec

LOPSIDED = [seat("a1", "a", 1), seat("a2", "a", 5), seat("a3", "a", 6), seat("b1", "b", 3)]


def old(name, age=0, **facts):
    return seat(name, name[0], age, outdated=True, **facts)


def new(name, age=0, **facts):
    return seat(name, name[0], age, **facts)


@pytest.mark.parametrize(
    ("seats", "victim", "why"),
    [
        (LOPSIDED, "a3", "the oldest in the fullest zone, a"),
        ([*LOPSIDED, old("b2", 4)], "b2", "runs an old version"),
        (
            [new("b1", 9), old("b2", 7, marked=True), old("b3", 8, marked=True)],
            "b3",
            "annotated to be removed first",
        ),
        (
            [new("b1", 9), new("b2", 7, marked=True), new("b3", 8, marked=True)],
            "b3",
            "annotated to be removed first",
        ),
        ([old("b1", 9), old("b2", 8, sick=True), old("b3", 7, sick=True)], "b2", "not Ready"),
        # Cluster API takes the older sick one. Taking the dead member first restores tolerance.
        (
            [old("b1", 9), old("b2", 8, sick=True), old("b3", 7, dead=True)],
            "b3",
            "its etcd member does not answer",
        ),
        ([old("a1"), new("a2"), old("b1", 5), old("c1", 5)], "a1", "runs an old version"),
        ([new("a1"), old("b1"), new("b2"), old("c1", 5)], "b1", "runs an old version"),
        ([new("c1"), new("a1"), new("b1")], "a1", "the oldest in the fullest zone, a"),
        ([new("a1"), new("b1"), new("b2"), new("z1")], "z1", "zone z is not one of the group's"),
        ([new("a1", 9, marked=True), new("a2", evicted=True)], "a2", "its Node was deleted"),
        ([new("a1", 1), new("a2", 2)], "a2", "the oldest"),
    ],
)
def test_the_first_victim_is_chosen_for_a_reason_whatever_the_listing_order(seats, victim, why):
    for listed in (seats, seats[::-1]):
        first, reason = next(victims_in_order(listed, ["a", "b", "c"]))
        assert (first.node.name, reason) == (victim, why)


def test_successive_victims_keep_the_zones_level():
    order = [chosen.node.name for chosen, _ in victims_in_order(LOPSIDED, ["a", "b"])]
    assert order == ["a3", "a2", "b1", "a1"]


@pytest.mark.parametrize(
    ("zones", "lasting", "outdated", "zone"),
    [
        ("abc", "ab", "", "c"),
        ("abc", "a", "bc", "b"),
        ("ab", "", "aab", "b"),
        ("abc", "aabc", "c", "b"),
        ("", "", "", ""),
    ],
)
def test_a_new_machine_goes_where_fewest_will_last(zones, lasting, outdated, zone):
    assert emptiest_zone(list(zones), list(lasting), list(lasting + outdated)) == zone


AGED = [seat("a", age=5), seat("b", age=10), seat("c", age=10), seat("d", age=1)]


@pytest.mark.parametrize(
    ("seats", "leaving", "replicas", "victims"),
    [
        ([seat("a"), seat("c"), seat("d", sick=True)], ["b"], 2, ["d"]),
        ([seat("a"), seat("c", sick=True)], ["b", "d"], 2, []),
        # Offramp updates nothing in place, so no machine outranks the sick for that reason.
        ([seat("a", sick=True), seat("b"), seat("c", sick=True)], [], 2, ["a"]),
        # A machine has a seat only through its Node, so the nearest thing is one not Ready.
        ([seat("a"), seat("b", sick=True), seat("c")], [], 2, ["b"]),
        # There is no newest-first policy: the oldest go.
        (AGED, ["e"], 2, ["b", "c"]),
        # Cluster API spares a Node of unknown health. Here any that is not Ready goes first.
        ([*AGED, seat("e", age=10, sick=True)], [], 4, ["e"]),
        ([seat(name, marked=True, sick=True) for name in "hcjaeibgdf"], [], 5, list("abcde")),
    ],
)
def test_a_scale_down_takes_its_surplus_in_order(seats, leaving, replicas, victims):
    spec = worker_spec(replicas, rollout={"maxUnavailable": 10})
    moves = next_moves(Standing(spec, seats, leaving))
    assert [chosen.node.name for chosen, _ in moves.remove] == victims


def test_leadership_goes_to_whoever_will_stay_longest():
    seats = [
        seat("victim", age=9, marked=True, member_id="e1"),
        seat("newest", age=1, member_id="e2"),
        seat("oldest", age=5, member_id="e3"),
        seat("outdated", age=1, outdated=True, member_id="e4"),
        seat("not-ready", age=1, sick=True, member_id="e5"),
        seat("dead", age=1, dead=True, member_id="e6"),
    ]
    view = etcd("hhhhhdhh")
    preferred = heirs(Standing(control_spec(), seats, etcd=view))
    # Unlike Cluster API, a dead member is never tried, while one with no Node (e8) or one
    # that is leaving (e7) is a last resort.
    order = [heir.id for heir in successors(view, "e1", {"e7"}, preferred)]
    assert order == ["e2", "e3", "e4", "e5", "e8", "e7"]


@pytest.mark.parametrize(
    ("states", "leaving", "order"),
    [
        ("hhh", [], ["e2", "e3"]),
        ("hhh", ["e2"], ["e3", "e2"]),
        # Cluster API gives up here. Two removals would then wait for each other.
        ("hhh", ["e2", "e3"], ["e2", "e3"]),
        ("hdaul", [], []),
        ("h", [], []),
    ],
)
def test_only_another_healthy_voter_may_succeed_the_leader(states, leaving, order):
    assert [heir.id for heir in successors(etcd(states), "e1", leaving)] == order
