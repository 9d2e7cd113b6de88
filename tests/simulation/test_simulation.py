"""Promises 1, 8, 12, 15, 17 and 18, with every kind of operation running beside every other.

For more seeds: make test ARGS="tests/simulation --seeds 20000"
"""

import inspect
import re
from collections import Counter
from datetime import timedelta

import pytest

from offramp.rules.disruption import exemptions, places, verdict
from tests.simulation import machines, referee
from tests.simulation.system import System


def run(seed):
    system = System(seed)
    try:
        system.run()
    except Exception as error:
        runs = system.cluster.open_runs()
        waits = [f"{each}: {blocker.message}" for each in runs for blocker in each.blockers]
        error.add_note("\n".join([f"seed {seed}", *system.cluster.story[-60:], *waits]))
        raise
    return system


@pytest.mark.timeout(0)
def test_no_promise_is_broken_and_everything_finishes_or_says_why_not(request):
    seeds, seen = range(request.config.getoption("--seeds")), Counter()
    for seed in seeds:
        cluster = run(seed).cluster
        seen["finished"] += not any(each.blockers for each in cluster.open_runs())
        seen.update(re.sub(r"^\S+ \S+ (\w+)\S*", r"\1", line) for line in cluster.story)
    assert seen["finished"] > 0.8 * len(seeds)
    for event in ("remove acts", "maintain waits in service", "add starts", "batch ends succeeded"):
        assert seen[event] > len(seeds) / 10, event


def a_failure_of_any_length_is_an_exemption(patch):
    patch.setattr(exemptions, "_DEAD_AFTER", timedelta(0))
    patch.setattr(exemptions, "_CONFIRMED_AFTER", timedelta(0))


def a_rollouts_capacity_is_judged_only_when_it_chooses(patch):
    patch.setattr(places, "_group_limit", lambda *_: places.Limit("none", 0, (), ()))


def a_pause_does_not_reach_a_node_that_waits(patch):
    patch.setattr(verdict, "why_it_is_not_wanted", _only_aborts(verdict.why_it_is_not_wanted))


def a_batchs_limit_is_judged_only_when_it_chooses(patch):
    limits = places._limits
    patch.setattr(places, "_limits", lambda *a: [e for e in limits(*a) if "batch/" not in e.owner])


def the_last_place_is_not_reserved(patch):
    patch.setattr(places, "with_place", lambda taken, _: taken)


def _only_aborts(rule):
    return lambda seen: blocker if (blocker := rule(seen)) and blocker.kind != "pause" else None


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (a_failure_of_any_length_is_an_exemption, "promise 15: remove"),
        (a_rollouts_capacity_is_judged_only_when_it_chooses, "promise 8: .* lacks machines"),
        (a_pause_does_not_reach_a_node_that_waits, "promise 17: .* is paused"),
        (a_batchs_limit_is_judged_only_when_it_chooses, "promise 17: .* batch/. has"),
        (the_last_place_is_not_reserved, "promise (8|17): .* (lacks machines|batch/. has)"),
    ],
)
def test_it_finds_a_fault_that_is_put_back(monkeypatch, fault, finding):
    fault(monkeypatch)
    with pytest.raises(referee.BrokenPromise, match=finding):
        for seed in range(300):
            run(seed)


def test_the_referee_shares_no_code_with_the_rules():
    for module in (referee, machines):
        assert not re.search(r"(?m)^(from|import) (offramp|activ|workf)", inspect.getsource(module))
