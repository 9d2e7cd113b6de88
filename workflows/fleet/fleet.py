"""Taking one piece of work through many clusters, stage by stage, on evidence."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from offramp.model.blocker import APPROVAL
from offramp.model.control_plane import BACKUP
from offramp.model.controls import Approve, Control, Release, SetTimeouts, SkipCluster
from offramp.model.duration import format_duration
from offramp.model.fleet import FleetCluster, FleetRequest
from offramp.model.fleet_progress import ClusterRow, ClusterState, FleetProgress
from offramp.model.grant import releasing
from offramp.model.kinds import FLEET
from offramp.model.status import State, Status
from offramp.rules.fleet import Moves, advance, current_stage, decide, outcome, work_digest
from workflows.fleet.clusters import ClusterWork
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.children import signal_child
from workflows.runtime.controls import approve_handlers, handlers
from workflows.runtime.operation import HistoryIsLong, Operation, Timer
from workflows.runtime.state import OperationState
from workflows.runtime.status_log import new_log

_Work = Callable[[ClusterWork], Coroutine[Any, Any, None]]


class FleetState(OperationState):
    is_admitted: bool = False
    told: dict[str, str] = Field(default_factory=dict)
    """The last control that each cluster's batch has been sent."""


@workflow.defn(name=FLEET.workflow_type)
class Fleet(Operation):
    request: FleetRequest
    state: FleetState
    signals = "approve, skip, pause, resume or abort"

    @workflow.init
    def __init__(self, request: FleetRequest) -> None:
        state = (
            FleetState.model_validate(request.saved_state) if request.saved_state else _new(request)
        )
        super().__init__(request, state)
        assert self.status.fleet is not None
        self.fleet = self.status.fleet
        self.known: dict[str, str] = {}
        """The fingerprint of what each cluster has last reported."""
        self.starting = 0
        self._has_news = False
        self._moves = Moves()
        self._tasks: dict[tuple[str, _Work], asyncio.Task[None]] = {}
        self._clusters = {
            row.name: ClusterWork(self, cluster, row)
            for cluster, row in zip(request.clusters, self.fleet.clusters, strict=True)
        }

    approve_signal, approve_update = approve_handlers()
    skip_signal, skip_update = handlers(
        "skip", SkipCluster, 'Leave one cluster out: {"cluster": "its name", "reason": "why"}.'
    )

    @workflow.run
    async def run(self, request: FleetRequest) -> Status:
        return await self.run_to_end(self._runbook)

    async def _runbook(self) -> str:
        try:
            await self._admit()
            while not self._decide().is_over:
                if self._moves.may_advance:
                    await self._advance()
                else:
                    await self._act()
            await self._tell_batches()
        finally:
            self._keep_only([], ClusterWork.look)
        abort = self.state.abort
        state, message = outcome(self.fleet, (abort.by or "") if abort else None)
        if state is not State.SUCCEEDED:
            raise Unsuccessful(state, message)
        return message

    async def _admit(self) -> None:
        self.log.enter_step(self.status.step or FLEET.first_step)
        while not (self.state.is_admitted or self.state.abort):
            rows = [
                c.row
                for c in self._clusters.values()
                if c.cluster.grant and c.row.state is ClusterState.TO_COME
            ]
            tasks = self._keep_only(rows, ClusterWork.admit)
            for row, task in zip(rows, tasks, strict=True):
                if task.done() and (error := task.exception()):
                    raise Unsuccessful(State.REFUSED, f"{row.name}: {error}")
            self.state.is_admitted = all(task.done() for task in tasks)
            self.log.set_blockers([row.waits for row in rows if row.waits][:20])
            await self._wait_for_news(lambda: self.state.is_admitted)

    def _decide(self) -> Moves:
        state = self.state
        self._moves = moves = decide(
            self.fleet, workflow.now(), bool(state.paused_at), bool(state.abort)
        )
        if stage := current_stage(self.fleet):
            self.log.enter_step(stage.name)
            self.status.message = f"stage {stage.name}"
        remedy = (
            f"Somebody other than {self.status.by} must run: offramp approve {self.status.target}"
        )
        self.log.set_blockers(
            [b.but(remedy=remedy) if b.kind == APPROVAL else b for b in moves.blockers]
        )
        return moves

    async def _act(self) -> None:
        moves, stage = self._moves, current_stage(self.fleet)
        # It cannot continue as new while a batch is being started.
        starting = [] if workflow.info().is_continue_as_new_suggested() else moves.start
        for row in starting:
            row.state, row.started_at = ClusterState.UNDER_WAY, workflow.now()
            assert stage is not None
            stage.started_at = stage.started_at or workflow.now()
        if moves.watch:
            self._keep_only(moves.watch, ClusterWork.keep_watch)
        else:
            self._keep_only(self.fleet.having(ClusterState.UNDER_WAY), ClusterWork.take_turn)
        if not (await self._tell_batches() or starting):
            await self._wait_for_news(lambda: False)

    async def _advance(self) -> None:
        """A watch may have lost its service a moment ago, so every cluster is asked afresh."""
        watched = self._moves.watch
        self._keep_only([], ClusterWork.look)
        tasks = self._keep_only(watched, ClusterWork.look)
        await self.wait(lambda: all(task.done() for task in tasks) or bool(self.state.abort))
        self._keep_only([], ClusterWork.look)
        if self._decide().may_advance and (stage := current_stage(self.fleet)):
            advance(self.fleet, workflow.now())
            self.known.clear()
            if watched:
                how_long = f" for {format_duration(stage.soak)}" if stage.soak else ""
                self.log.note(f"stage {stage.name} has been well{how_long}")

    def _keep_only(self, rows: list[ClusterRow], work: _Work) -> list[asyncio.Task[None]]:
        """Runs the work for these clusters, and ends whatever else is running."""
        wanted = dict.fromkeys((row.name, work) for row in rows)
        for key in [key for key in self._tasks if key not in wanted]:
            # A batch that is just being started must still be known, so that it can be aborted.
            if not (self.starting and key[1] is ClusterWork.take_turn):
                self._tasks.pop(key).cancel()
        for name, _ in wanted:
            task = self._tasks.get((name, work))
            if task is None or (task.done() and work is ClusterWork.take_turn):
                task = self._tasks[name, work] = asyncio.create_task(work(self._clusters[name]))
                task.add_done_callback(lambda _: self.wake())
        return [self._tasks[key] for key in wanted]

    async def _tell_batches(self) -> bool:
        """Returns whether it has sent anything."""
        state, signals = self.state, []
        for row in self.fleet.having(ClusterState.UNDER_WAY, ClusterState.SKIPPED):
            told, control = (
                state.told.get(row.name, "resume"),
                "pause" if state.paused_at else "resume",
            )
            control = "abort" if state.abort or row.state is ClusterState.SKIPPED else control
            is_unbegun = row.state is ClusterState.UNDER_WAY and not (row.run or self.starting)
            if is_unbegun and self.is_ending:
                row.state, row.waits = ClusterState.TO_COME, None
                self.wake()
            if row.run and not row.finished_at and told not in (control, "abort"):
                state.told[row.name] = control
                payload = Control(by=self.status.target).payload()
                signals.append(asyncio.create_task(signal_child(row.operation, control, payload)))
        await self.wait_for_all(signals)
        return bool(signals)

    async def _wait_for_news(self, or_until: Callable[[], bool]) -> None:
        if self.history_is_long:
            raise HistoryIsLong
        if self._has_news:
            self._has_news = False
        elif not or_until():
            await self.wait_for_change(lambda: self.history_is_long)
            self._has_news = False

    def wake(self) -> None:
        self._has_news = True
        super().wake()

    def step_timer(self) -> Timer | None:
        return Timer(self._moves.soak_ends, "The soak") if self._moves.soak_ends else None

    @property
    def is_ending(self) -> bool:
        return bool(self.state.abort or self.fleet.having(ClusterState.FAILED))

    def can_continue_as_new(self) -> bool:
        return not self.starting

    def check_control(self, name: str, control: Control) -> None:
        if isinstance(control, SetTimeouts | Release):
            raise ApplicationError("send that to the cluster's own batch", type="BadInput")
        super().check_control(name, control)
        if isinstance(control, Approve) and control.plan not in self._awaited(None):
            raise ApplicationError("that stage waits for no approval", type="BadInput")
        if isinstance(control, SkipCluster) and not self.fleet.named(control.cluster):
            message = f"{control.cluster!r} is not a cluster of {self.status.target}"
            raise ApplicationError(message, type="BadInput")

    def _awaited(self, *also: str | None) -> list[str | None]:
        names = [each.name for each in self.status.blockers if each.kind == APPROVAL]
        return [*names, *also] if names else []

    def apply_control(self, name: str, control: Control) -> None:
        super().apply_control(name, control)
        for stage in self.fleet.stages if isinstance(control, Approve) else ():
            if stage.name in self._awaited():
                stage.approved_by = control.by or ""
        if isinstance(control, SkipCluster) and (row := self.fleet.named(control.cluster)):
            row.state, row.waits = ClusterState.SKIPPED, None
            row.message = f"{control.reason} ({control.by})" if control.by else f"{control.reason}"

    # A pause or an abort only stops new clusters, and the run still follows the others.

    @property
    def is_paused(self) -> bool:
        return False

    def shows_paused(self) -> bool:
        return bool(self.state.paused_at) and not (self.state.abort or self.cleaning_up)


def _first_row(cluster: FleetCluster) -> ClusterRow:
    names = {"name": cluster.name, "stage": cluster.stage}
    if cluster.done_before:
        return cluster.done_before.but(**names)
    return ClusterRow(uid=cluster.uid, baseline=cluster.earlier_baseline, **names)


def _new(request: FleetRequest) -> FleetState:
    log = new_log(request, FLEET.target_prefix + request.name, None)
    rows = [_first_row(each) for each in request.clusters]
    work = work_digest(request.work, (each.work for each in request.clusters))
    log.status.fleet = FleetProgress(work=work, stages=request.stages, clusters=rows)
    log.status.action = request.work.maintenance.action if request.work.maintenance else BACKUP
    # The grants for its controls are kept in the first cluster that asks for grants.
    log.status.cluster = next((each.name for each in request.clusters if each.grant), "")
    for name, control in request.work.waived.items():
        log.override(releasing(name), control)
    return FleetState(log=log)
