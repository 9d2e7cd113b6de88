"""The order of a batch, over random clusters in which nodes come back in any order."""

import random
from dataclasses import replace

import pytest

from offramp.model.batch import BatchRecord, BatchSpec, RunningNode
from offramp.model.kubernetes import LONG_AGO, Node
from offramp.model.maintenance import Work
from offramp.model.names import ZONE_LABEL
from offramp.rules.batch.children import is_full, needs_fresh_nodes
from offramp.rules.batch.order import BatchState, choose, forecast


def node(name, zone=""):
    return Node(name, name, labels={ZONE_LABEL: zone})


def order(*names, **facts):
    state = BatchState("test", [node(name) for name in names], **facts)
    return ["+".join(each.name for each, _ in choice.start) for choice in forecast(state)]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"control_plane": "bc", "leader": "b"}, "c b a d"),
        ({"control_plane": "bc", "leader": "b", "max_unavailable": 4}, "c b a+d"),
        ({"control_plane": "bc", "already_out": "c"}, "c b a d"),
        ({"hosts_offramp": "a", "max_unavailable": 4}, "b+c+d a"),
        ({"max_unavailable": 2, "unavailable": {"x": "not Ready"}}, "a b c d"),
        (
            {"max_unavailable": 2, "demands": {"a": {"p": 1}, "b": {"p": 1}}, "allowed": {"p": 1}},
            "a+c b+d",
        ),
        ({"demands": {"a": {"p": 1}}, "allowed": {"p": 0}, "blocked_at_start": "a"}, "b c d a"),
    ],
)
def test_the_order(facts, expected):
    assert order(*"abcd", **facts) == expected.split()


@pytest.mark.parametrize("seed", range(20))
def test_every_node_is_done_once_within_the_limits(seed):
    chance = random.Random(seed)
    for _ in range(50):
        planes = [node(f"cp-{n}") for n in range(chance.choice([0, 1, 3, 5]))]
        workers = [node(f"w-{n}", chance.choice("ab")) for n in range(chance.randint(1, 12))]
        most, done = chance.randint(1, 5), []
        foreign = {f"other-{n}": "not Ready" for n in range(chance.randrange(most))}
        state = BatchState(
            "test",
            chance.sample(planes + workers, len(planes + workers)),
            max_unavailable=most,
            control_plane={each.name for each in planes},
            leader="cp-0",
            unavailable=foreign,
            demands={each.name: {chance.choice("pq"): chance.randint(1, 2)} for each in workers},
            allowed={"p": chance.randint(1, 3), "q": chance.randint(1, 3)},
        )
        while state.pending or state.running:
            started = [each for each, _ in choose(state).start]
            running = [*state.running, *started]
            assert running, "it waits although nothing is in its way"
            assert len(running) + len(foreign) <= most or running[0] in planes
            assert len(running) == 1 or not any(each in planes for each in running)
            assert len({each.zone for each in running}) == 1
            done.append(running.pop(chance.randrange(len(running))).name)
            state = replace(
                state, pending=[n for n in state.pending if n not in started], running=running
            )
        assert sorted(done) == sorted(each.name for each in planes + workers)
        assert not planes or done.index("cp-0") == len(planes) - 1


def test_a_large_plan_keeps_the_order_of_a_small_one():
    workers = [f"w{number}" for number in range(300)]
    rounds = order(
        *workers,
        "cp1",
        "cp2",
        control_plane={"cp1", "cp2"},
        leader="cp1",
        hosts_offramp={"w0"},
        max_unavailable=3,
    )
    assert rounds[:3] == ["cp2", "cp1", "w1+w2+w3"]
    assert rounds[-2:] == ["w298+w299", "w0"]
    assert len(rounds) == 103


def batch(pending, running, done, action="reboot"):
    return BatchRecord(
        name="test",
        spec=BatchSpec(work=Work(action=action)),
        started_at=LONG_AGO,
        pending={name: name for name in pending},
        running={name: RunningNode(name=name, started_at=LONG_AGO) for name in running},
        done=list(done),
    )


@pytest.mark.parametrize(
    ("pending", "running", "done", "expected"),
    [
        ("c", "ab", "", True),
        ("", "a", "", True),
        ("c", "a", "", False),
        ("c", "ab", "b", False),  # A node that is done holds no slot.
        ("", "", "", False),
    ],
)
def test_a_batch_is_full_while_it_can_start_no_node(pending, running, done, expected):
    assert is_full(batch(pending, running, done), max_unavailable=2) is expected


@pytest.mark.parametrize(
    ("record", "watched", "has_room", "expected"),
    [
        (batch("c", "a", ""), "ac", True, False),
        (batch("c", "a", ""), "a", False, True),  # Only a fresh list can say that c has gone.
        (batch("c", "a", "a"), "ac", True, True),  # Nothing is under way.
        (batch("c", "a", "", "upgrade"), "ac", True, True),  # c may have the version by now.
        (batch("c", "a", "", "upgrade"), "ac", False, False),
    ],
)
def test_a_watch_is_only_enough_to_propose_one_more_node(record, watched, has_room, expected):
    assert needs_fresh_nodes(record, map(node, watched), has_room) is expected


@pytest.mark.parametrize(("is_closing", "kinds"), [(False, ["availability"]), (True, [])])
def test_a_node_that_is_done_and_about_to_give_up_its_claim_blocks_nothing(is_closing, kinds):
    out = {"a": "out of service"}
    choice = choose(BatchState("test", [node("b")], is_closing=is_closing, unavailable=out))
    assert (choice.start, [each.kind for each in choice.blockers]) == ([], kinds)


def test_a_plan_made_while_a_node_is_closing_still_shows_what_will_hold_the_batch():
    state = BatchState("test", [node("b")], is_closing=True, unavailable={"x": "not Ready"})
    (choice,) = forecast(state)
    assert [each.kind for each in choice.blockers] == ["availability"]
