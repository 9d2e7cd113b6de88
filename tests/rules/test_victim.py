import pytest

from offramp.rules.etcd.leadership import successors
from offramp.rules.group.moves import GroupState, leader_candidates, next_moves
from offramp.rules.group.victims import emptiest_zones, victims_in_order
from tests.rules.clusters import control_spec, etcd, machine, worker_spec

LOPSIDED = [
    machine("a1", "a", 1),
    machine("a2", "a", 5),
    machine("a3", "a", 6),
    machine("b1", "b", 3),
]


def old(name, age=0, **facts):
    return machine(name, name[0], age, outdated=True, **facts)


def new(name, age=0, **facts):
    return machine(name, name[0], age, **facts)


@pytest.mark.parametrize(
    ("machines", "victim", "why"),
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
        (
            [old("b1", 9), old("b2", 8, unhealthy=True), old("b3", 7, unhealthy=True)],
            "b2",
            "not Ready",
        ),
        # Cluster API takes the older sick one. Taking the dead member first restores tolerance.
        (
            [old("b1", 9), old("b2", 8, unhealthy=True), old("b3", 7, dead=True)],
            "b3",
            "its etcd member does not answer",
        ),
        ([old("a1"), new("a2"), old("b1", 5), old("c1", 5)], "a1", "runs an old version"),
        ([new("a1"), old("b1"), new("b2"), old("c1", 5)], "b1", "runs an old version"),
        ([new("c1"), new("a1"), new("b1")], "a1", "the oldest in the fullest zone, a"),
        ([new("a1"), new("b1"), new("b2"), new("z1")], "z1", "zone z is not one of the group's"),
        ([new("a1", 9, marked=True), new("a2", node_deleted=True)], "a2", "its Node was deleted"),
        ([new("a1", 1), new("a2", 2)], "a2", "the oldest"),
    ],
)
def test_the_first_victim_is_chosen_for_a_reason_whatever_the_listing_order(machines, victim, why):
    for listed in (machines, machines[::-1]):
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
    assert next(emptiest_zones(list(zones), lasting, lasting + outdated)) == zone


AGED = [machine("a", age=5), machine("b", age=10), machine("c", age=10), machine("d", age=1)]


@pytest.mark.parametrize(
    ("machines", "leaving", "replicas", "victims"),
    [
        ([machine("a"), machine("c"), machine("d", unhealthy=True)], ["b"], 2, ["d"]),
        ([machine("a"), machine("c", unhealthy=True)], ["b", "d"], 2, []),
        # Offramp updates nothing in place, so no machine outranks the sick for that reason.
        ([machine("a", unhealthy=True), machine("b"), machine("c", unhealthy=True)], [], 2, ["a"]),
        # A machine has a seat only through its Node, so the nearest thing is one not Ready.
        ([machine("a"), machine("b", unhealthy=True), machine("c")], [], 2, ["b"]),
        # There is no newest-first policy: the oldest go.
        (AGED, ["e"], 2, ["b", "c"]),
        # Cluster API spares a Node of unknown health. Here any that is not Ready goes first.
        ([*AGED, machine("e", age=10, unhealthy=True)], [], 4, ["e"]),
        (
            [machine(name, marked=True, unhealthy=True) for name in "hcjaeibgdf"],
            [],
            5,
            list("abcde"),
        ),
    ],
)
def test_a_scale_down_takes_its_surplus_in_order(machines, leaving, replicas, victims):
    spec = worker_spec(replicas, rollout={"maxUnavailable": 10})
    moves = next_moves(GroupState(spec, machines, leaving))
    assert [chosen.node.name for chosen, _ in moves.remove] == victims


def test_leadership_goes_to_whoever_will_stay_longest():
    machines = [
        machine("victim", age=9, marked=True, member_id="e1"),
        machine("newest", age=1, member_id="e2"),
        machine("oldest", age=5, member_id="e3"),
        machine("outdated", age=1, outdated=True, member_id="e4"),
        machine("not-ready", age=1, unhealthy=True, member_id="e5"),
        machine("dead", age=1, dead=True, member_id="e6"),
    ]
    view = etcd("hhhhhdhh")
    preferred = leader_candidates(GroupState(control_spec(), machines, etcd=view))
    # Unlike Cluster API, a dead member is never tried, while one with no Node (e8) or one
    # that is leaving (e7) is a last resort.
    order = [candidate.id for candidate in successors(view, "e1", {"e7"}, preferred)]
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
    assert [candidate.id for candidate in successors(etcd(states), "e1", leaving)] == order
