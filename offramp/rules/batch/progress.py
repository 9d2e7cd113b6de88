"""How far a batch has got, in counts and node by node."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from itertools import islice

from offramp.model.batch import BatchRecord, Missed, RunningNode
from offramp.model.status import NodeRow, NodeState, Progress
from offramp.model.wording import one_line
from offramp.rules.progress import seconds_left

_MAX_NAMED = 100
_MAX_ROWS = 30


def progress(record: BatchRecord, control_plane: Collection[str], max_unavailable: int) -> Progress:
    finished = {*record.done, *record.skipped}
    running = [entry.name for uid, entry in record.running.items() if uid not in finished]
    left = [*running, *record.pending.values()]
    serial = sum(name in control_plane for name in left)
    planes, workers = record.control_plane_timing, record.worker_timing
    # Until a node of one role is done, the other role's times are the best guess.
    estimates = (
        seconds_left(planes if planes.nodes else workers, serial, 1),
        seconds_left(workers if workers.nodes else planes, len(left) - serial, max_unavailable),
    )
    failed = sum(each.failed for each in record.missed.values())
    not_done = {each.name: each.why for each in record.missed.values()} | record.spec.left_out
    named = {name: one_line(not_done[name], 300) for name in sorted(not_done)[:_MAX_NAMED]}
    return Progress(
        done=len(record.done),
        not_needed=len(record.skipped) - len(record.missed),
        skipped=len(not_done) - failed,
        failed=failed,
        not_done=named,
        rebooted=record.rebooted,
        nodes=list(_rows(record, named)),
        under_way=sorted(running),
        to_come=len(record.pending),
        seconds_left=None if None in estimates else sum(filter(None, estimates)),
    )


def note_result(record: BatchRecord, uid: str, entry: RunningNode, now: datetime) -> None:
    missed = record.missed.get(uid)
    otherwise = NodeState.DONE if uid in record.done else NodeState.NOT_NEEDED
    row = NodeRow(
        name=entry.name,
        state=_state_of(missed) if missed else otherwise,
        started_at=entry.started_at,
        finished_at=now,
        rebooted=entry.rebooted,
    )
    record.rebooted += entry.rebooted
    record.latest = [*(each for each in record.latest if each.name != row.name), row][-_MAX_ROWS:]


def _state_of(missed: Missed) -> NodeState:
    return NodeState.FAILED if missed.failed else NodeState.SKIPPED


def _rows(record: BatchRecord, not_done: Mapping[str, str]) -> Iterator[NodeRow]:
    """The reasons are in `not_done`, so that a status does not carry them twice."""
    ended, finished = {each.name for each in record.latest}, {*record.done, *record.skipped}
    running = {each.name for each in record.running.values()}
    states = {each.name: _state_of(each) for each in record.missed.values()}
    for name in not_done:
        if name not in ended and name not in running:
            yield NodeRow(name=name, state=states.get(name, NodeState.SKIPPED))
    yield from (each for each in record.latest if each.name not in running)
    for uid, entry in islice(record.running.items(), _MAX_NAMED):
        state = NodeState.DONE if uid in record.done else NodeState.NOT_NEEDED
        state = states.get(entry.name, state) if uid in finished else NodeState.UNDER_WAY
        yield NodeRow(name=entry.name, state=state, started_at=entry.started_at)
    for name in islice(record.pending.values(), _MAX_ROWS):
        yield NodeRow(name=name, state=NodeState.TO_COME)
