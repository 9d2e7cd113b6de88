"""What a repeated command takes from the batch of the same name that came before it."""

from collections.abc import Collection, Mapping
from datetime import timedelta

from offramp.model.batch import BatchRecord
from offramp.model.maintenance import GOES_ON_WITHIN, Work
from offramp.work.kinds import kind_of


def done_before(
    earlier: BatchRecord, goal: Work, nodes: Collection[str], ended_ago: timedelta, insists: bool
) -> list[str] | None:
    """Returns which of these Nodes' UIDs are left out as done, or None for a new run."""
    unfinished = (earlier.uids - {*earlier.done, *earlier.skipped}) | earlier.missed.keys()
    if goal.restart or not kind_of(goal).is_same(earlier.spec.goal) or unfinished.isdisjoint(nodes):
        return None
    if ended_ago >= GOES_ON_WITHIN and not insists:
        return None
    return [
        uid for uid in earlier.done if uid in nodes and not kind_of(goal).hosts_show_what_is_due
    ]


def filled(
    new: BatchRecord,
    nodes: Mapping[str, str],
    earlier: BatchRecord | None,
    left_out: Collection[str] | None,
    still_running: Collection[str] = (),
) -> BatchRecord:
    """Gives a new record its nodes. `left_out` is what `done_before` gave the plan."""
    new = new.but(troubled=[uid for uid in earlier.troubled if uid in nodes] if earlier else [])
    if earlier and left_out is not None and kind_of(new.spec.goal).is_same(earlier.spec.goal):
        # A node may have finished since the plan was made.
        done = [uid for uid in earlier.done if uid in left_out or uid in nodes]
        new.done = [] if kind_of(new.spec.goal).hosts_show_what_is_due else done
        new.running = {uid: earlier.running[uid] for uid in still_running if uid in nodes}
    taken = {*new.done, *new.running}
    return new.but(pending={uid: name for uid, name in nodes.items() if uid not in taken})


def is_worth_keeping(record: BatchRecord) -> bool:
    """Whether the record of a batch that has ended has anything to tell the next one."""
    if record.spec.policy:  # Its controller reads the results, and then deletes it.
        return True
    return not kind_of(record.spec.work).changes_version and bool(
        record.troubled or (record.pending and record.done)
    )
