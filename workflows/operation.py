"""What every operation shares: waiting on a step, stopping it when steered, and ending."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from activities.hooks import Notify, notify_blocked, publish_events
from activities.protocol import Ask, Envelope, Progress
from activities.step import Step
from activities.wait import HEARTBEAT_TIMEOUT_SECONDS
from offramp.model.base import Json, Request
from offramp.model.names import task_queue, waits_queue
from offramp.model.removal import DrainState
from offramp.model.status import Blocker, State, Status, fingerprint
from offramp.rules.attention import needs_a_person_at
from workflows.display import Display
from workflows.steering import Memory, Steerable

A = TypeVar("A", bound=Ask)
P = TypeVar("P", bound=Progress)

# Only a lost worker makes an activity fail, and the next one should take over at once.
_RETRY = RetryPolicy(timedelta(milliseconds=100), maximum_interval=timedelta(seconds=1))
_NO_LIMIT = timedelta(days=3650)
CONTINUES_ANYWHERE = "continue-as-new-in-any-step"


class Aborted(Exception):
    pass


class Ended(Exception):
    def __init__(self, state: State, message: str) -> None:
        super().__init__(message)
        self.state = state


class _HistoryIsLong(Exception):
    pass


class Operation(Steerable):
    def __init__(self, request: Request, memory: Memory) -> None:
        super().__init__(memory)
        self._request = request
        self._display = Display()
        self._unsettled: list[asyncio.Future[Any]] = []
        self._notifying: asyncio.Future[Any] | None = None
        self._cancel_absorbed = False
        self._handing_over = False
        self._slow: tuple[datetime, Blocker] | None = None
        self._saved = DrainState()

    def alarm(self) -> tuple[datetime, str] | None:
        """The next moment at which the current step's question changes by itself."""
        return None

    def drain_state(self) -> DrainState:
        """What a later run should know, if this one is terminated."""
        return DrainState()

    async def until(
        self,
        step: Step[A, P],
        summary: str,
        ask: Callable[[], A | None],
        heard: Callable[[P], None] = lambda _: None,
        hurry: Callable[[], bool] = lambda: False,
        interruptible: bool = True,
        if_slow: Blocker | None = None,
        on_stop: Callable[[], None] | None = None,
    ) -> P | None:
        """Runs a step until it has something urgent to say, or until `ask` gives None.

        Whenever a control or a deadline changes what `ask` gives, the activity is stopped and
        asked again. We wait for it to stop, unless `hurry` says that it can do no harm.
        `if_slow` is shown while the step's command takes long to answer.
        """
        clear_blockers = on_stop or (lambda: self.journal.block([]))
        while True:
            self.status.message = summary
            if interruptible:
                await self.checkpoint()
            elif self._history_is_long and workflow.patched(CONTINUES_ANYWHERE):
                raise _HistoryIsLong
            if (asked := ask()) is None:
                clear_blockers()
                return None
            running = self._start(step, asked, summary)
            if if_slow and (setup := self.memory.setup) and setup.slow_after:
                self._slow = (workflow.now() + setup.slow_after, if_slow)
            while not running.done():
                await self._next_event(running.done)
                if interruptible and not running.done() and (self._must_stop() or ask() != asked):
                    running.cancel()
                    self._unsettled.append(running)
                    if self._must_stop() or not hurry():
                        await self.wait(running.done)
                    break
                # Any step may be stopped, as its worker may. This one starts again at once.
                if (
                    not interruptible
                    and not running.done()
                    and self._history_is_long
                    and workflow.patched(CONTINUES_ANYWHERE)
                ):
                    running.cancel()
                    await self.wait(running.done)
            self._slow = None
            if running.done() and (progress := self._result(running)):
                for note in progress.notes:
                    self.journal.note(note)
                for warning in progress.warnings:
                    self.journal.warn(warning)
                if progress.blockers or interruptible:
                    self.journal.block(progress.blockers)
                else:
                    clear_blockers()
                self.memory.setup = self.memory.setup or progress.setup
                heard(progress)
                if progress.urgent:
                    return progress

    async def do(self, step: Step[A, P], summary: str, ask: A, interruptible: bool = True) -> P:
        """`until`, for a step whose question never changes."""
        progress = await self.until(step, summary, lambda: ask, interruptible=interruptible)
        assert progress is not None
        return progress

    async def wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._next_event(condition)

    async def all_of(self, work: Iterable[Coroutine[Any, Any, object]]) -> None:
        """Unlike `asyncio.gather`, this takes a cancel as an abort."""
        tasks = [asyncio.create_task(each) for each in work]
        await self.wait(lambda: all(task.done() for task in tasks))

    async def settle(self) -> None:
        """Waits until no activity of ours can still have an effect."""
        await self.wait(lambda: all(running.done() for running in self._unsettled))

    def become_unstoppable(self) -> None:
        """For the clearing up, which neither a pause nor a second abort may hold."""
        self._unstoppable = True
        self.memory.clock = None
        self.journal.block([])

    def become_stoppable(self) -> None:
        self._unstoppable = False

    async def conduct(self, body: Callable[[], Awaitable[str]]) -> Status:
        state, message = await self._outcome(body)
        self.become_unstoppable()
        self.journal.end(state, message)
        self._flush_news()
        await self.settle()
        await self.wait(workflow.all_handlers_finished)
        if self.must_look_again():
            self._continue_as_new(None)
        self._show()
        if state is State.SUCCEEDED:
            return self.status
        if state is State.ABORTED and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        raise ApplicationError(message, self.status, type=state, non_retryable=True)

    async def _outcome(self, body: Callable[[], Awaitable[str]]) -> tuple[State, str]:
        """`body` must go on from `memory`, since that is all that the next run has."""
        while True:
            try:
                return State.SUCCEEDED, await body()
            except Ended as ended:
                return ended.state, str(ended)
            except _HistoryIsLong:
                self._handing_over = True
                await self.settle()
                await self.wait(
                    lambda: workflow.all_handlers_finished() or not self.can_hand_over()
                )
                if self.can_hand_over():
                    if self._notifying and not self._notifying.done():
                        self.memory.notified = (
                            False  # It ends with this run, so the next repeats it.
                        )
                    self._continue_as_new(self.memory.as_json())
                self._handing_over = False

    def _continue_as_new(self, carried: Json | None) -> None:
        first = workflow.info().first_execution_run_id
        workflow.continue_as_new(self._request.but(carried=carried, parent_run=first))

    async def checkpoint(self) -> None:
        self._notice_cancel()
        await self.wait(lambda: not self.is_paused or self._aborting or self._history_is_long)
        if self._aborting:
            raise Aborted
        if self._history_is_long:
            raise _HistoryIsLong

    def _must_stop(self) -> bool:
        return self.is_paused or self._aborting or self._history_is_long

    @property
    def _aborting(self) -> bool:
        return self.memory.abort is not None and not self._unstoppable

    @property
    def _history_is_long(self) -> bool:
        return workflow.info().is_continue_as_new_suggested() and self.can_hand_over()

    def must_look_again(self) -> bool:
        """Whether news came while it was ending, which closing now would lose."""
        return False

    def can_hand_over(self) -> bool:
        return not self._unstoppable or workflow.patched(CONTINUES_ANYWHERE)

    async def _next_event(self, condition: Callable[[], bool]) -> None:
        """Sleeps until the condition holds, a message arrives, or an alarm is due."""
        seen, now = self._messages, workflow.now()
        slow = (
            (self._slow[0], "Show a slow command")
            if self._slow and not self.status.blockers
            else None
        )
        if self._slow and slow and slow[0] <= now:
            self.journal.block([self._slow[1]])
        self._show()
        if (
            (notice := self._notice_due())
            and notice[0] <= now
            and workflow.patched("notify-if-due")
        ):
            self._notify()
        alarms = [a for a in (self.alarm(), self._notice_due(), slow) if a and a[0] > now]
        due, why = min(alarms) if alarms and not self.is_paused else (None, None)
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: condition() or self._messages != seen,
                    timeout=max(due - now, timedelta(milliseconds=1)) if due else None,
                    timeout_summary=why,
                )
        except asyncio.CancelledError:
            # A checkpoint may have seen the request before Temporal cancels this task for it.
            if workflow.cancellation_reason() is None or self._cancel_absorbed:
                raise
            self._cancel_absorbed = True
            self._notice_cancel()
        if (notice := self._notice_due()) and notice[0] <= workflow.now():
            self._notify()
        if self._messages != seen and not condition():
            self._flush_news()

    def _notice_due(self) -> tuple[datetime, str] | None:
        memory = self.memory
        memory.notified = memory.notified and bool(self.status.blockers)
        if (
            memory.notified
            or self.is_paused
            or not memory.setup
            or memory.setup.blocked_after is None
        ):
            return None
        due = needs_a_person_at(self.status.blockers, memory.setup.blocked_after)
        return (due, "Tell the blocked hooks") if due else None

    def _notify(self) -> None:
        memory = self.memory
        memory.notified = True
        ask = Notify(
            status=self.status.brief(), operation_id=memory.operation_id, machine=memory.machine
        )
        running = self._start(notify_blocked, ask, "Tell the blocked hooks")
        if workflow.patched("notifications-hold-nothing"):
            self._notifying = running
        else:
            self._unsettled.append(running)

        def note_outcome(_: object) -> None:
            for note in progress.notes if (progress := self._result(running)) else ():
                self.journal.note(note)

        running.add_done_callback(note_outcome)

    def _flush_news(self) -> None:
        if self.journal.news and self.memory.subject:
            self._unsettled.append(self._start(publish_events, Ask(), "Publish Events"))

    def _start(self, step: Step[A, P], ask: A, summary: str) -> "asyncio.Task[P]":
        self._unsettled[:] = [running for running in self._unsettled if not running.done()]
        envelope = Envelope(
            run=workflow.info().first_execution_run_id,
            known=fingerprint(self.status.blockers),
            patience=self.journal.patience,
            subject=self.memory.subject,
            news=self.journal.take_news() if self.memory.subject else [],
            first=self.memory.setup is None,
        )
        if (state := self.drain_state()) != self._saved:
            envelope.target, envelope.drain = self.status.target, state.but(at=workflow.now())
        running: asyncio.Task[P] = workflow.start_activity(
            step.name,
            ask.but(envelope=envelope),
            result_type=step.result,
            task_queue=(waits_queue if step.long else task_queue)(self.status.cluster),
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=timedelta(seconds=HEARTBEAT_TIMEOUT_SECONDS),
            retry_policy=_RETRY,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary,
        )

        def finished(done: "asyncio.Task[P]") -> None:
            if (
                not done.cancelled()
                and not done.exception()
                and not any(b.kind == "api" for b in done.result().blockers)
            ):
                self._saved = state

        running.add_done_callback(finished)
        return running

    @staticmethod
    def _result(running: "asyncio.Task[P]") -> P | None:
        """None if the activity was stopped before it had anything to say."""
        if running.cancelled():
            return None
        if (error := running.exception()) is None:
            return running.result()
        cause = error.cause if isinstance(error, ActivityError) else None
        if isinstance(cause, ApplicationError) and cause.type in (State.REFUSED, State.FAILED):
            raise Ended(State(cause.type), cause.message)
        return None

    def _show(self) -> None:
        self._refresh_state()
        self._display.show(self.status, bool(self.memory.setup and self.memory.setup.searchable))
