"""The heartbeats of one running activity.

Temporal delivers a cancellation in the answer to a heartbeat, so a new activity sends them often.
But each one is a write to Temporal's database, and Temporal Cloud bills it. An activity that has
waited for a while therefore asks to be started again with a longer heartbeat timeout. When the
workflow cancels such an activity, it also runs `prompt-heartbeat`, so the cancellation still
arrives at once.
"""

import asyncio
import math
import time
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any, ClassVar

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError

from offramp.kube.records import HEARTBEAT_REQUESTS, Stored
from offramp.kube.watch import Watches
from offramp.model.claim import HeartbeatRequest
from offramp.temporal.operations import TemporalError

HEARTBEAT_TIMEOUT_SECONDS = 8.0
QUIET_SECONDS = 15.0
"""How long an activity runs without a report before it asks for a longer heartbeat timeout."""
_SHORTEST = 0.25
_MARGIN = 10.0  # The time between the latest heartbeat that is on time and the longer timeout.
_ANSWER_WITHIN = timedelta(seconds=1)
_FRESH_SECONDS, _CONFIRM_WITHIN_SECONDS = 0.5, 4.0


def frequent_interval(running: int) -> float:
    """One process sends about 20 heartbeats a second, until the timeout leaves no choice."""
    return min(max(running / 20, _SHORTEST), 5.0)


def longer_timeout(current: float, running: int) -> float | None:
    """The heartbeat timeout that a waiting activity should ask for, or None to keep its own.

    A heartbeat every 20 seconds is 4,320 a day. A process with many activities sends about ten a
    second in all. Each change adds to the history, so only one that halves the rate is made.
    """
    interval = min(max(running / 10, 20.0), 120.0)
    return interval + _MARGIN if interval >= 2 * (current - _MARGIN) else None


class Heartbeats:
    _running: ClassVar[set["Heartbeats"]] = set()

    def __init__(self, watches: Watches) -> None:
        info = activity.info()
        self._watches = watches
        self._run = info.workflow_run_id
        self._timeout = (info.heartbeat_timeout or timedelta.max).total_seconds()
        self._started_at = self._sent_at = self._looked_at = time.monotonic()
        # The workflow has only just asked for a first attempt that did not wait in the queue.
        waited = (info.started_time - info.scheduled_time).total_seconds()
        self._confirmed_at = self._started_at - waited if info.attempt == 1 else -math.inf
        self._confirming = asyncio.Lock()
        self._prompted = asyncio.Event()
        self._undo = ExitStack()

    def start(self) -> None:
        """If the heartbeats time out, the task that called this is cancelled."""
        self._running.add(self)
        self._undo.callback(self._running.discard, self)
        if self._are_rare:
            scope = HEARTBEAT_REQUESTS.scope
            self._undo.enter_context(self._watches.listen(scope, self._prompted, self._is_for_me))
        self._undo.callback(asyncio.create_task(self._send(asyncio.current_task())).cancel)

    def stop(self) -> None:
        self._undo.close()

    @classmethod
    def prompt(cls, run: str) -> None:
        """Has each activity of this run in this process send a heartbeat now."""
        for each in cls._running:
            if each._run == run:
                each._prompted.set()

    @property
    def have_timed_out(self) -> bool:
        return time.monotonic() - self._sent_at > self._timeout

    @property
    def wanted_timeout(self) -> float | None:
        return longer_timeout(self._timeout, len(self._running))

    async def is_still_wanted(self) -> bool:
        """Rare heartbeats would be slow to show a terminated workflow, so this asks Temporal.

        Describing a workflow writes nothing and is not billed.
        """
        age = time.monotonic() - self._looked_at
        if not self._are_rare or age < frequent_interval(len(self._running)):
            return True
        try:
            return self._is_wanted(await self._describe(_ANSWER_WITHIN))
        except RPCError:
            return True  # It may go on looking. `confirm` keeps it from acting.
        finally:
            self._looked_at = time.monotonic()

    async def confirm(self) -> None:
        """Returns once Temporal has just said that the workflow still wants this activity.

        A heartbeat cannot show that, since nothing says whether it has arrived.
        """
        async with self._confirming:
            if time.monotonic() - self._confirmed_at < _FRESH_SECONDS:
                return
            try:
                async with asyncio.timeout(_CONFIRM_WITHIN_SECONDS):
                    # A workflow that has a task to do may not have read a stored signal yet.
                    while (run := await self._describe(None)).raw_description.HasField(
                        "pending_workflow_task"
                    ):
                        await asyncio.sleep(0.02)
            except (RPCError, TimeoutError):
                cause = "Temporal has not confirmed that this step is still wanted"
                raise TemporalError(cause, "Nothing is changed until it has.") from None
            if not self._is_wanted(run):
                self._prompted.set()  # Its answer cancels this activity in the usual way.
                await asyncio.sleep(_ANSWER_WITHIN.total_seconds())
                raise asyncio.CancelledError
            self._confirmed_at = time.monotonic()

    async def _describe(self, timeout: timedelta | None) -> WorkflowExecutionDescription:
        client, workflow_id = activity.client(), activity.info().workflow_id or ""
        handle = client.get_workflow_handle(workflow_id, run_id=self._run)
        return await handle.describe(rpc_timeout=timeout)

    def _is_wanted(self, described: WorkflowExecutionDescription) -> bool:
        info = activity.info()
        return described.status is WorkflowExecutionStatus.RUNNING and any(
            (each.activity_id, each.attempt) == (info.activity_id, info.attempt)
            and each.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            for each in described.raw_description.pending_activities
        )

    @property
    def _are_rare(self) -> bool:
        return self._timeout > HEARTBEAT_TIMEOUT_SECONDS

    def _is_for_me(self, request: Stored[HeartbeatRequest] | str) -> bool:
        return isinstance(request, Stored) and request.value.run == self._run

    def _interval(self) -> float:
        if not self._are_rare:
            return frequent_interval(len(self._running))
        # The first few come sooner, in case a request came before this process watched for it.
        return min(max(3 * (self._sent_at - self._started_at), _SHORTEST), self._timeout - _MARGIN)

    async def _send(self, owner: "asyncio.Task[Any] | None") -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._interval()):
                    await self._prompted.wait()
            self._prompted.clear()
            if self.have_timed_out:
                break
            self._sent_at = time.monotonic()
            activity.heartbeat()
        if owner:
            owner.cancel()
