import random
from dataclasses import replace

import pytest

from offramp.model.blocker import Blocker
from offramp.rules.group.forecast import forecast
from offramp.rules.group.moves import GroupState, next_moves, purpose, surge_and_unavailable
from tests.rules.clusters import NEW, control_spec, etcd, machine, worker_spec


def control_plane(states, outdated=0, replicas=3, surge=1, **facts):
    machines = [
        machine(
            f"cp-{n}", age=100 - n, outdated=n <= outdated, dead=state == "d", member_id=f"e{n}"
        )
        for n, state in enumerate(states, 1)
    ]
    spec = control_spec(replicas, rollout={"maxSurge": surge})
    return GroupState(spec, machines, etcd=etcd(states), size_before=len(states), **facts)


def workers(size, outdated=0, replicas=3, **rollout):
    machines = [machine(f"w-{n}", age=100 - n, outdated=n <= outdated) for n in range(1, size + 1)]
    return GroupState(worker_spec(replicas, rollout=rollout), machines, size_before=size)


def losing_its_first_node(state):
    return replace(state, machines=state.machines[1:], lost=state.machines[:1])


def told(state):
    moves = next_moves(state)
    return (
        ["add"] * len(moves.add)
        + [f"remove {chosen.node.name}" for chosen, _ in moves.remove]
        + [blocker.message for blocker in moves.blockers]
    )


NO_PROVIDER = "the group needs a new machine, and has no provider that can create one"


@pytest.mark.parametrize(
    ("state", "moves"),
    [
        (control_plane("hhh"), []),
        (control_plane("hhd"), []),
        (control_plane("hhh", outdated=3), ["add"]),
        (control_plane("hhhh", outdated=3), ["remove cp-1"]),
        (control_plane("hhh", outdated=3, surge=0), ["remove cp-1"]),
        (control_plane("hh", outdated=2, surge=0), ["add"]),
        (control_plane("h", replicas=5, surge=4), ["add"]),
        (control_plane("hhhhh"), ["remove cp-1"]),
        (control_plane("hhhhd"), ["remove cp-5"]),
        (control_plane("hhd", outdated=3), ["remove cp-3"]),
        (control_plane("hhh", outdated=3, joining=[""]), []),
        (control_plane("hhhh", outdated=3, leaving=["cp-9"]), []),
        (control_plane("hhhd", outdated=4, leaving=["cp-9"]), ["remove cp-4"]),
        (losing_its_first_node(control_plane("dhh")), ["remove cp-1"]),
        (control_plane("hhh", outdated=3, surge=0, can_create=False), [NO_PROVIDER]),
        # The member may only be restarting, and nothing could take its place.
        (control_plane("hhd", outdated=3, can_create=False), [NO_PROVIDER]),
        (
            control_plane("hhd", replicas=5),
            ["a member may join only while every voter is healthy (cp-3 does not answer)"],
        ),
        (
            losing_its_first_node(control_plane("ddhh")),
            [
                "etcd has no quorum now: 2 of 4 voters healthy, 3 needed "
                "(cp-1 does not answer, cp-2 does not answer)"
            ],
        ),
    ],
)
def test_a_control_plane_makes_one_move_at_a_time_and_repairs_first(state, moves):
    assert told(state) == moves


@pytest.mark.parametrize(
    ("state", "moves"),
    [
        (workers(0), ["add"] * 3),
        (workers(3, outdated=3), ["add"]),
        (workers(3, outdated=3, maxSurge=2, maxUnavailable=1), ["add", "add", "remove w-1"]),
        (workers(3, outdated=3, maxSurge=0), ["remove w-1"]),
        (workers(6), ["remove w-1"]),
        (workers(6, maxUnavailable="34%"), ["remove w-1", "remove w-2"]),
        (
            workers(5, outdated=5, replicas=5, maxUnavailable=10),
            ["add", *(f"remove w-{n}" for n in range(1, 6))],
        ),
    ],
)
def test_workers_move_as_fast_as_their_limits_allow(state, moves):
    assert told(state) == moves


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"unhealthy": True}, "the new machine w-4 has gone bad: not Ready"),
        (
            {"available": False},
            "no more machines may be unavailable; already down: w-4 (not yet Ready for minReady)",
        ),
    ],
)
def test_the_next_victim_waits_for_the_last_replacement(facts, message):
    state = workers(3, outdated=3)
    machines = [*state.machines, machine("w-4", newcomer=True, **facts)]
    assert told(replace(state, machines=machines)) == [message]


@pytest.mark.parametrize(
    ("spec", "limits"),
    [
        (worker_spec(10, rollout={"maxSurge": "39%", "maxUnavailable": "39%"}), (4, 3)),
        (worker_spec(0, rollout={"maxSurge": "0%", "maxUnavailable": "0%"}), (0, 1)),
        (control_spec(5, rollout={"maxSurge": 3, "maxUnavailable": 3}), (1, 0)),
        (control_spec(5, rollout={"maxSurge": 0, "maxUnavailable": 3}), (0, 1)),
    ],
)
def test_limits_round_towards_capacity_and_always_allow_progress(spec, limits):
    assert surge_and_unavailable(spec) == limits


@pytest.mark.parametrize(
    ("state", "voters"),
    [
        (control_plane("hhh", outdated=3), [3, 4, 3, 4, 3, 4, 3]),
        (control_plane("hhh", outdated=3, surge=0), [3, 2, 3, 2, 3, 2, 3]),
        (control_plane("h", outdated=1, replicas=1), [1, 2, 1]),
        (control_plane("hhd", outdated=3), [3, 2, 3, 4, 3, 4, 3]),
        (control_plane("hhhhh"), [5, 4, 3]),
        (control_plane("h"), [1, 2, 3]),
        (control_plane("hhh"), [3]),
    ],
)
def test_the_forecast_shows_the_voters_after_each_move(state, voters):
    counts = [len(state.etcd.voters)]
    for _, why, before in forecast(state):
        assert len(before.etcd.voters) == counts[-1]
        counts.append(counts[-1] + (-1 if why else 1))
    assert counts == voters


def test_the_forecast_ends_at_what_would_block_the_rollout():
    [blocker] = forecast(control_plane("hhh", outdated=3, can_create=False))
    assert isinstance(blocker, Blocker) and blocker.message == NO_PROVIDER


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (workers(5), "scale-down 5 → 3"),
        (workers(1), "scale-up 1 → 3"),
        (workers(3, outdated=1), "rollout of a new template"),
        (replace(workers(3, outdated=1), spec=worker_spec(version=NEW)), "rollout of v1.34.3"),
        (replace(workers(2), size_before=3), "replacement"),
    ],
)
def test_a_rollout_names_its_purpose(state, words):
    assert purpose(state) == words


@pytest.mark.parametrize("seed", range(300))
def test_a_forecast_that_skips_routine_rounds_ends_like_one_that_does_not(seed):
    dice = random.Random(seed)
    size, old = dice.randint(10, 60), dice.choice([0, 0.5, 1])
    machines = [
        machine(f"w-{n}", dice.choice("ab"), n, outdated=dice.random() < old) for n in range(size)
    ]
    for index in dice.sample(range(size), dice.randint(0, 3)):
        trouble = dice.choice([{"in_maintenance": True}, {"unhealthy": "not Ready"}, {}])
        machines[index] = replace(machines[index], available=False, **trouble)
    rollout = dice.choice([(1, 0), (0, 1), (3, 2), (0, 4), ("25%", "10%")])
    spec = worker_spec(
        dice.choice([size, dice.randint(0, 80)]),
        rollout=dict(zip(("maxSurge", "maxUnavailable"), rollout, strict=True)),
    )
    state = GroupState(spec, machines, size_before=size, can_create=dice.random() < 0.9)

    def outcome(exact_up_to):
        moves = list(forecast(state, exact_up_to))
        blockers = [move.name for move in moves if isinstance(move, Blocker)]
        moves = [move for move in moves if not isinstance(move, Blocker)]
        gone = {each.node.name for each, why, _ in moves if why}
        return gone, sum(why is None for _, why, _ in moves), blockers

    assert outcome(exact_up_to=0) == outcome(exact_up_to=100)
