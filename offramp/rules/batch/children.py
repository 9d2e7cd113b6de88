"""A batch's maintenances: what their ends mean, what they wait for, and when it is over."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from offramp.model.batch import BatchRecord, Missed, RunningNode
from offramp.model.blocker import Need
from offramp.model.claim import Claim
from offramp.model.group import Amount
from offramp.model.kubernetes import Node
from offramp.model.limits import Limits
from offramp.model.maintenance import BatchRef, MaintenanceRequest
from offramp.model.node import Step
from offramp.model.status import Status
from offramp.rules.batch.order import BatchState, Choice
from offramp.rules.batch.progress import note_result
from offramp.rules.group.children import Run
from offramp.rules.group.moves import resolve
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of

_TROUBLE = ("overdue", "action", "provider")
_ACTING = (Step.ACT, Step.ACT_IN_SERVICE)


def own_run(entry: RunningNode, run: Run | None) -> Run | None:
    return run if run and run.first != entry.earlier_run and not run.is_anothers else None


def is_full(record: BatchRecord, max_unavailable: Amount) -> bool:
    working = len(_working(record))
    return working >= slots(record, max_unavailable) or bool(working and not record.pending)


def needs_fresh_nodes(record: BatchRecord, watched: Iterable[Node], has_room: bool) -> bool:
    """A watch is enough to propose one more node, since that node is then judged afresh.

    It is not enough to say that a Node has gone or has its version, or that nothing can start.
    """
    if not (working := _working(record)):
        return True
    if has_room and kind_of(record.spec.work).changes_version:
        return True
    return not {*record.pending, *working} <= {node.uid for node in watched}


def _working(record: BatchRecord) -> set[str]:
    return record.running.keys() - {*record.done, *record.skipped}


def slots(record: BatchRecord, max_unavailable: Amount) -> int:
    return max(resolve(max_unavailable, len(record.uids), round_up=False), 1)


def settle(
    record: BatchRecord,
    runs: Mapping[str, Run | None],
    present: Collection[str],
    claims: Mapping[str, Claim],
    may_start: bool,
    now: datetime,
    aborted: Collection[str] = (),
) -> list[str]:
    """Moves ended and vanished nodes along in the record. Returns notes about them.

    `runs` and `present` go by the Nodes' UIDs, and `claims` by their names. `aborted` has the
    workflow IDs of the maintenances that the batch has aborted.
    """
    notes = []
    record.stopped = record.stopped or _why_failures_stop_it(record)
    is_going_on, may_start = may_start, may_start and not record.stopped
    for uid, entry in list(record.running.items()):
        run, claim = own_run(entry, runs.get(uid)), claims.get(entry.name)
        entry.in_trouble = bool(run and _is_in_trouble(entry, run.status))
        is_given_up = uid in record.missed and record.missed[uid].is_given_up
        is_open = run.open if run else may_start and uid not in (*record.done, *record.skipped)
        # A command that hangs is never stopped, and must not hold up the others for ever.
        if is_open and not (run and is_given_up and _is_left_to_finish(run, aborted)):
            continue
        del record.running[uid]
        if uid in (*record.done, *record.skipped):
            note_result(record, uid, entry, now)
        if is_given_up and entry.control_plane and claim and claim.is_unproved:
            why = f"{entry.name} was skipped, and is a control-plane node that is not back"
            record.stopped = record.stopped or why
        is_removed = not claim.is_maintenance if claim else uid not in present
        if uid in record.done:
            timing = record.control_plane_timing if entry.control_plane else record.worker_timing
            timing.nodes += 1
            timing.seconds += (now - entry.started_at).total_seconds()
        elif uid not in record.skipped and is_removed:
            record.skipped.append(uid)
            record.missed[uid] = Missed(name=entry.name, why="it was removed meanwhile")
            notes.append(f"skipped {entry.name}, which was removed meanwhile")
            continue
        elif uid not in record.skipped:
            record.pending = {uid: entry.name} | record.pending
            if run and not entry.stood_back:
                if is_going_on:  # Otherwise the node ended only because its batch did.
                    record.note_trouble(uid)
                record.stopped = (
                    record.stopped or f"{entry.name} did not finish: {run.status.message}"
                )
        if run and not run.open:
            is_named = run.status.message.startswith(entry.name)
            notes.append(run.status.message if is_named else f"{entry.name}: {run.status.message}")
    for uid, name in list(record.pending.items()):
        if uid not in present and name not in claims:
            record.finish(uid, False, Missed(name=name, why="its Node is gone"))
            notes.append(f"skipped {name}, whose Node is gone")
    return notes


def _is_left_to_finish(run: Run, aborted: Collection[str]) -> bool:
    return run.status.workflow_id in aborted and run.status.step in _ACTING


def give_up(
    record: BatchRecord, runs: Mapping[str, Run | None], skipped: Mapping[str, str]
) -> None:
    """Gives up on the nodes that people have skipped, each with their reason.

    A worker node that is overdue has failed, for as long as `--max-failures` allows for that.
    """
    for name, reason in skipped.items():
        if uid := record.uid_to_skip(name):
            entry = record.running.get(uid)
            trouble = _overdue(own_run(entry, runs.get(uid))) if entry else None
            why = f"{reason}; {trouble}" if trouble else reason
            record.finish(uid, False, Missed(name=name, why=why, is_given_up=True, is_excused=True))
            if missed := record.missed.get(uid):
                missed.is_excused = True
    for uid, entry in () if kind_of(record.spec.work).changes_version else record.running.items():
        failures = sum(each.name != entry.name for each in _failures(record))
        has_room = failures < record.spec.max_failures and not entry.control_plane
        if has_room and (trouble := _overdue(own_run(entry, runs.get(uid)))):
            missed = Missed(name=entry.name, why=trouble, failed=True, is_given_up=True)
            record.finish(uid, False, missed)


def _overdue(run: Run | None) -> str | None:
    is_awaited = run and run.open and run.status.step == Step.VERIFY
    blockers = run.status.blockers if run and is_awaited else []
    return next((each.message for each in blockers if each.kind == "overdue"), None)


def stand_back(record: BatchRecord, uid: str) -> None:
    if entry := record.running.get(uid):
        entry.stood_back = True


def note_failure(record: BatchRecord, uid: str, why: str) -> None:
    if entry := record.running.get(uid):
        entry.failure = why
        record.stopped = record.stopped or _why_failures_stop_it(record)


def _failures(record: BatchRecord) -> list[Missed]:
    return [each for each in record.missed.values() if each.failed] + [
        Missed(name=each.name, why=each.failure, control_plane=each.control_plane)
        for uid, each in record.running.items()
        if each.failure and uid not in record.missed
    ]


def _why_failures_stop_it(record: BatchRecord) -> str:
    failed = _failures(record)
    if len(failed) > record.spec.max_failures or any(each.control_plane for each in failed):
        return f"{failed[-1].name} has failed: {failed[-1].why}"
    return ""


def follow_versions(record: BatchRecord, topology: Topology, claimed: Collection[str]) -> list[str]:
    """Skips the nodes that have an upgrade's version, and goes on to the next once all have it."""
    notes, spec = [], record.spec
    if spec.later_versions and not (record.pending or record.running or record.stopped):
        version, *later = spec.later_versions
        nodes = {node.uid: node.name for node in topology.nodes}
        record.pending = {u: nodes[u] for u in (*record.done, *record.skipped) if u in nodes}
        record.missed = {uid: each for uid, each in record.missed.items() if uid not in nodes}
        record.done, record.skipped, record.blocked = [], list(record.missed), None
        record.latest = []
        record.spec = spec.but(work=spec.work.but(version=version), later_versions=later)
        notes.append(f"all nodes have reached {spec.work.version}, so {version} is next")
    kind = kind_of(record.spec.work)
    for uid, name in list(record.pending.items()):
        node = topology.node(name)
        if node and name not in claimed and kind.is_done_already(node, topology):
            record.finish(uid, was_done=False)
            notes.append(f"{name} already runs {node.version}")
    return notes


def _is_in_trouble(entry: RunningNode, status: Status) -> bool:
    """While one node is in such trouble, no other starts, in case the work itself is at fault."""
    troubles = [b for b in status.blockers if b.kind in _TROUBLE and b.needs is not Need.TIME]
    return status.step in (*_ACTING, Step.VERIFY) and (entry.in_trouble or bool(troubles))


def may_start_more(record: BatchRecord) -> bool:
    return not record.stopped and not any(entry.in_trouble for entry in record.running.values())


def is_over(record: BatchRecord, aborting: bool) -> bool:
    has_more = record.pending or record.spec.later_versions
    return not record.running and (not has_more or aborting or bool(record.stopped))


def record_choice(
    record: BatchRecord,
    state: BatchState,
    choice: Choice,
    earlier: Mapping[str, Run | None],
    now: datetime,
) -> dict[str, str]:
    """Returns why each node was chosen, by its UID. `earlier` goes by the Nodes' names."""
    uids, reasons = {name: uid for uid, name in record.pending.items()}, {}
    record.max_unavailable = state.max_unavailable
    for node, why in choice.start:
        uid, run = uids[node.name], earlier[node.name]
        reasons[uid] = why
        record.running[uid] = RunningNode(
            name=record.pending.pop(uid),
            started_at=now,
            control_plane=node.name in state.control_plane,
            earlier_run=run.first if run else "",
        )
    return reasons


def child_request(
    cluster: str, record: BatchRecord, uid: str, limits: Limits, why: str
) -> MaintenanceRequest:
    spec = record.spec
    return MaintenanceRequest(
        cluster=cluster,
        target=record.running[uid].name,
        provider=spec.provider,
        limits=limits,
        expected=spec.expected.but(node_uid=uid, restrictions={}),
        by=spec.by,
        reason=spec.reason,
        chosen_because=why,
        surge=spec.surge,
        work=spec.work_for(record.running[uid].name),
        batch=BatchRef(name=record.name, node_uid=uid),
    )
