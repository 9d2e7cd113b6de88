"""A group's child workflows: what their results mean, and which must start."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from offramp.model.blocker import CHILD, Blocker, Need
from offramp.model.claim import Claim
from offramp.model.kinds import WorkflowId
from offramp.model.kubernetes import Node
from offramp.model.maintenance import MaintenanceRequest
from offramp.model.node import RemovalRequest, Victim
from offramp.model.rollout import (
    AdditionRequest,
    ChildEntry,
    GroupRecord,
    Joining,
    Leaving,
    Rebooting,
)
from offramp.model.status import State, Status

_MAX_BLOCKERS = 5


@dataclass(frozen=True)
class Run:
    first: str
    open: bool
    status: Status
    """Its `workflow_id` is the one that Temporal has, which may have been shortened."""
    is_anothers: bool = False
    """Another batch or rollout started it, perhaps the moment that this one's child had ended."""


@dataclass(frozen=True)
class Children:
    runs: dict[str, Run | None]
    victims: list[Victim]
    """The victims of all running removals in the cluster."""
    voters_promised: int = 0
    """The most voters that must remain after one of this group's removals."""
    unreadable: Collection[str] = ()
    """The names of the Leases whose claims cannot be read."""
    maintenances: Sequence[Claim] = ()
    """The claims of all maintenances in the cluster."""
    waiting: Collection[str] = ()
    """The targets of the removals that have not begun."""

    @property
    def running(self) -> list[str]:
        return [run.status.workflow_id for run in self.runs.values() if run and run.open]

    def warnings(self, record: GroupRecord) -> list[str]:
        """Returns what this group's finished removals have left for a user to do."""
        warnings = []
        for leaving in record.leaving.values():
            run = self.runs.get(leaving.request.workflow_id)
            if run and not run.open and run.first != leaving.earlier_run:
                warnings += run.status.warnings
        return warnings

    @cached_property
    def _claimed(self) -> set[str]:
        return {victim.target for victim in self.victims}

    def settle(self, record: GroupRecord, nodes: Sequence[Node]) -> GroupRecord:
        """Drops finished removals from the record, and stops the group if a child ended early."""
        record, present = _copy(record), {node.uid for node in nodes}
        for uid, leaving in list(record.leaving.items()):
            target, run = leaving.request.target, self.runs.get(leaving.request.workflow_id)
            if run and run.open:
                leaving.called_off &= run.status.reversible
                continue
            is_own_run = run and run.first != leaving.earlier_run
            succeeded = run and is_own_run and run.status.state is State.SUCCEEDED
            vanished = leaving.request.expected.node_uid and uid not in present
            if target not in self._claimed and (succeeded or vanished or leaving.called_off):
                del record.leaving[uid]
                continue
            closed = _note_end(record, leaving, run, f"the removal of {target}")
            if closed and target not in self._claimed:  # There is no claim to resume.
                del record.leaving[uid]
        for name, joining in record.joining.items():
            _note_end(record, joining, self.runs.get(joining.request.workflow_id), f"adding {name}")
        for uid, rebooting in list(record.rebooting.items()):
            name, run = rebooting.request.target, self.runs.get(rebooting.request.workflow_id)
            if run and run.first != rebooting.earlier_run and (run.is_anothers or not run.open):
                is_expected = rebooting.interrupted or rebooting.called_off or run.is_anothers
                is_back = run.status.state in (State.SUCCEEDED, State.INCOMPLETE)
                if not is_back and not is_expected:
                    record.stopped = (
                        record.stopped or f"the reboot of {name} ended early: {run.status.message}"
                    )
                del record.rebooting[uid]  # If the Node is still annotated, it is chosen again.
        return record

    def call_off(self, record: GroupRecord, why: str) -> GroupRecord:
        """Marks children being aborted as ended now, so their closing cannot undo a `resume`."""
        record = _copy(record)
        for workflow_id, entry in record.children().items():
            run = self.runs.get(workflow_id)
            entry.interrupted |= bool(run and run.open and run.status.reversible)
        return record.but(stopped=why)

    def keep_wanted(self, record: GroupRecord, missing: int) -> None:
        """Calls off as many surplus removals as the group now lacks machines, the latest first."""
        missing -= sum(
            each.called_off or each.request.is_repair for each in record.leaving.values()
        )
        for leaving in reversed(record.leaving.values()):
            run = self.runs.get(leaving.request.workflow_id)
            may_stay = leaving.is_surplus and run and run.open and run.status.reversible
            if missing > 0 and may_stay and not (leaving.called_off or leaving.interrupted):
                leaving.called_off, missing = True, missing - 1

    def called_off(self, record: GroupRecord) -> dict[str, str]:
        """Returns the reason for each that is called off and still runs, by its workflow ID."""
        reasons = {}
        for workflow_id, entry in record.children().items():
            if entry.called_off and (run := self.runs.get(workflow_id)) and run.open:
                is_surplus = isinstance(entry, Leaving) and entry.is_surplus
                reasons[run.status.workflow_id] = (
                    "replicas was raised again" if is_surplus else _why_called_off(entry)
                )
        return reasons

    def to_start(
        self, record: GroupRecord, most: int
    ) -> tuple[list[RemovalRequest], list[AdditionRequest], list[MaintenanceRequest]]:
        running = {workflow_id for workflow_id, run in self.runs.items() if run and run.open}
        due = [each.request for key, each in record.children().items() if key not in running]
        removals = [request for request in due if isinstance(request, RemovalRequest)]
        additions = [request for request in due if isinstance(request, AdditionRequest)]
        reboots = [request for request in due if isinstance(request, MaintenanceRequest)]
        return removals[:most], additions[:most], reboots[:most]

    def blockers(self, record: GroupRecord) -> list[Blocker]:
        return list(self._blockers(record.children()))[:_MAX_BLOCKERS]

    def _blockers(self, ours: Collection[str]) -> Iterator[Blocker]:
        for workflow_id, run in sorted(self.runs.items()):
            name = WorkflowId.parse(workflow_id).target
            if blocker := child_blocker(run):
                yield blocker
            elif not (run and run.open) and name in self._claimed and workflow_id not in ours:
                message = f"a removal of {name} was begun, and no workflow here is running it"
                remedy = f"Take it up: offramp remove {name}"
                yield Blocker(kind="removal", name=name, message=message, remedy=remedy)


def child_blocker(run: Run | None) -> Blocker | None:
    """Shows a parent what its running child waits for."""
    if run is None or not run.open:
        return None
    status, name = run.status, run.status.target
    if status.state is State.PAUSED:
        remedy = f"offramp resume {name}"
        return Blocker(kind="child", name=name, message=f"{name} is paused", remedy=remedy)
    if not status.blockers:
        return None
    first = status.blockers[0]
    message = first.message if name in first.message else f"{name}: {first.message}"
    return first.but(
        kind=CHILD,
        name=name,
        needs=Need.TIME,
        message=message,
        child_kind=first.kind,
        child_needs=first.needs,
        since=None,
        pod="",
    )


def _why_called_off(entry: Leaving | Joining | Rebooting) -> str:
    is_repair = not isinstance(entry, Joining) and entry.request.is_repair
    return "it is no longer to be repaired" if is_repair else "it must be repaired first"


def _copy(record: GroupRecord) -> GroupRecord:
    return record.but(
        leaving={uid: each.but() for uid, each in record.leaving.items()},
        joining={name: each.but() for name, each in record.joining.items()},
        rebooting={uid: each.but() for uid, each in record.rebooting.items()},
    )


def _note_end(record: GroupRecord, entry: ChildEntry, run: Run | None, what: str) -> bool:
    """Returns True if the entry's own run has closed and is not due to start again."""
    if run is None or run.open or run.first == entry.earlier_run:
        return False
    if entry.interrupted and not record.stopped:
        entry.interrupted, entry.earlier_run = False, run.first
        return False
    if not entry.interrupted:
        entry.interrupted = True
        record.stopped = record.stopped or f"{what} ended early: {run.status.message}"
    return True
