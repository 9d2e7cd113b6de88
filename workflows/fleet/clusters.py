"""What a fleet's run does with one cluster. Each coroutine keeps that cluster's row up to date."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    CancelledError,
    WorkflowAlreadyStartedError,
)

from activities import fleet
from activities.runtime import ActivityResult
from activities.runtime.definition import ActivityDefinition, In, Out
from activities.runtime.messages import Envelope
from offramp.model.base import Request
from offramp.model.blocker import CHILD, Blocker, fingerprint
from offramp.model.fleet import FleetCluster, Turn
from offramp.model.fleet_progress import ClusterRow, ClusterState
from offramp.model.names import task_queue, waits_queue
from offramp.model.status import State
from offramp.rules.fleet import SILENT_AFTER, UNWELL, narrowed, of_cluster, silent_after
from workflows.runtime.children import start_as_child

if TYPE_CHECKING:
    from workflows.fleet.fleet import Fleet

_NO_LIMIT = timedelta(days=3650)
_NO_SERVICE = Blocker(kind="worker", name="offramp", message="its service does not answer")


class Refusal(Exception):
    pass


@dataclass(frozen=True)
class ClusterWork:
    op: "Fleet"
    cluster: FleetCluster
    row: ClusterRow

    async def admit(self) -> None:
        while not (result := await self._ask(fleet.admit, self._turn, "Use its grant")).done:
            self._show(result.blockers, CHILD)
        if result.is_verified:
            self.op.log.verify_requester()
        self._show([], CHILD)

    async def take_turn(self) -> None:
        try:
            while not self.row.run and self.row.state is ClusterState.UNDER_WAY:
                await self._begin()
        except Refusal as refusal:
            self._end(ClusterState.FAILED, str(refusal))
        while self.row.state is ClusterState.UNDER_WAY:
            await self._follow()

    async def keep_watch(self) -> None:
        while True:
            await self.look(keeps_watching=self.row.well_since is not None)

    async def look(self, keeps_watching: bool = False) -> None:
        row = self.row
        assert row.baseline is not None
        params = fleet.WatchInput(
            uid=row.uid,
            baseline=row.baseline,
            well_since=row.well_since,
            keeps_watching=keeps_watching,
        )
        try:
            result = await self._ask(fleet.watch, params, "See that it is well")
        except Refusal as refusal:
            result = ActivityResult(blockers=[_NO_SERVICE.but(message=str(refusal))])
            await asyncio.sleep(SILENT_AFTER.total_seconds())
        if row.well_since and not result.done:
            why = result.blockers[0].message if result.blockers else "it was not watched"
            self.op.log.note(f"the soak starts again, for {row.name}: {why}")
        row.well_since = (row.well_since or workflow.now()) if result.done else None
        self._show(result.blockers, UNWELL)

    async def _begin(self) -> None:
        row = self.row
        result = await self._ask(fleet.plan_turn, self._turn, "Plan it again")
        self._show(result.blockers, CHILD)
        if not result.done:
            return
        row.baseline = result.baseline and narrowed(result.baseline, self.cluster.earlier_baseline)
        row.versions_before = result.versions
        if result.failure:
            self._end(ClusterState.FAILED, result.failure)
        elif (request := result.batch or result.backup) is None:
            row.versions_after = result.versions
            self._end(ClusterState.DONE, "there was nothing to do")
        elif self.op.state.paused_at or self.op.is_ending:
            row.state = ClusterState.TO_COME
        else:
            await self._start(request)

    async def _start(self, request: Request) -> None:
        self.op.starting += 1
        try:
            child = await start_as_child(
                request, bool(self.cluster.grant), task_queue(request.cluster)
            )
            self.row.operation, self.row.run = child.id, child.first_execution_run_id or ""
        except WorkflowAlreadyStartedError:
            pass  # The next plan waits for that one.
        finally:
            self.op.starting -= 1
            self.op.wake()

    async def _follow(self) -> None:
        row = self.row
        params = fleet.FollowInput(workflow_id=row.operation, run=row.run, shown=row.message)
        result = await self._ask(fleet.follow, params, "Follow its batch")
        row.message = result.message or row.message
        self._show(result.blockers, CHILD)
        if result.done:
            row.versions_after = result.versions
            self._end(
                ClusterState.DONE if result.has_succeeded else ClusterState.FAILED, result.message
            )

    def _end(self, state: ClusterState, message: str) -> None:
        row = self.row
        row.state, row.message, row.waits, row.finished_at = state, message, None, workflow.now()
        self.op.log.note(
            f"{row.name} {'is done' if state is ClusterState.DONE else 'has failed'}: {message}"
        )
        self.op.wake()

    def _show(self, blockers: list[Blocker], kind: str) -> None:
        self.op.known[self.row.name] = fingerprint(blockers)
        own = (of_cluster(each, self.row.name, self.cluster.file, kind) for each in blockers)
        self.row.waits = next(own, None)
        self.op.wake()

    @property
    def _turn(self) -> fleet.TurnInput:
        turn = Turn.of(self.op.request.name, self.cluster, self.op.request.work)
        return fleet.TurnInput(turn=turn, grant=self.cluster.grant)

    async def _ask(self, activity: ActivityDefinition[In, Out], params: In, summary: str) -> Out:
        """It is not retried, since a soak must know of any time in which nobody has watched."""
        is_watching = isinstance(params, fleet.WatchInput) and params.well_since is not None
        limit = silent_after(self.op.fleet)
        envelope = Envelope(
            run=workflow.info().first_execution_run_id,
            known_blockers=fingerprint([])
            if is_watching
            else self.op.known.get(self.row.name, fingerprint([])),
            report_delay=0 if is_watching else 1,
        )
        try:
            result: Out = await workflow.execute_activity(
                activity.name,
                params.but(envelope=envelope),
                result_type=activity.result_type,
                task_queue=waits_queue(self.row.name),
                schedule_to_start_timeout=limit * (1 if self.row.waits is None else 15),
                start_to_close_timeout=_NO_LIMIT,
                heartbeat_timeout=limit,
                retry_policy=RetryPolicy(maximum_attempts=1),
                summary=f"{self.row.name}: {summary}",
            )
        except ActivityError as error:
            if isinstance(error.cause, CancelledError):
                raise asyncio.CancelledError from None
            if isinstance(error.cause, ApplicationError):  # It would fail again at once.
                await asyncio.sleep(1)
            if isinstance(error.cause, ApplicationError) and error.cause.type == State.REFUSED:
                raise Refusal(error.cause.message) from None
            return activity.result_type(blockers=[_NO_SERVICE])
        return result
