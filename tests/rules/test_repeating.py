"""What a repeated command takes from the batch before it."""

from datetime import timedelta

import pytest

from offramp.model.batch import BatchRecord, BatchSpec, Missed
from offramp.model.maintenance import Work
from offramp.rules.batch.repeating import done_before, filled
from tests.rules.clusters import NOW

PATCH = Work(action="patch", command="one")
IF_NEEDED = Work(action="reboot", reboot="IfNeeded")
NODES = {"a": "a", "b": "b", "c": "c"}
SOON, NEXT_WEEK = timedelta(minutes=5), timedelta(days=7)


def record(work=PATCH, **fields):
    return BatchRecord(name="n", spec=BatchSpec(work=work), started_at=NOW, **fields)


def stopped_at_b(work=PATCH):
    missed = {"b": Missed(name="b", why="it did not come back", failed=True)}
    return record(
        work, done=["a"], skipped=["b"], missed=missed, troubled=["b"], pending={"c": "c"}
    )


@pytest.mark.parametrize(
    ("earlier", "work", "ended_ago", "insists", "left_out"),
    [
        (stopped_at_b(), PATCH, SOON, False, ["a"]),
        (stopped_at_b(), PATCH, NEXT_WEEK, False, None),
        (stopped_at_b(), PATCH, NEXT_WEEK, True, ["a"]),
        (stopped_at_b(), PATCH.but(command="corrected"), SOON, True, None),
        (stopped_at_b(), PATCH.but(restart=True), SOON, False, None),
        (stopped_at_b(IF_NEEDED), IF_NEEDED, SOON, False, []),
        (record(done=list(NODES)), PATCH, SOON, True, None),
    ],
)
def test_only_the_same_unfinished_work_goes_on(earlier, work, ended_ago, insists, left_out):
    assert done_before(earlier, work, NODES, ended_ago, insists) == left_out


def test_a_new_run_has_every_node_and_remembers_only_which_should_go_last():
    new = filled(record(), NODES, stopped_at_b().but(stopped="b", approved={"x": "y"}), None)
    assert new == record(pending=NODES, troubled=["b"])


def test_a_node_that_was_missed_is_due_again_in_a_run_that_goes_on():
    new = filled(record(), {"b": "b", "c": "c"}, stopped_at_b(), ["a"])
    assert (new.done, list(new.pending), new.missed) == (["a"], ["b", "c"], {})
