"""The base of every workflow: it takes controls, waits, continues as new, and ends."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from activities.node.situation import PARENT_WORD
from activities.runtime import ActivityResult
from activities.runtime.definition import ActivityDefinition, In, Out
from activities.runtime.messages import ActivityInput, NotNeeded
from activities.runtime.notifications import publish_events
from offramp.model.base import Json, Request
from offramp.model.blocker import APPROVAL, Blocker
from offramp.model.controls import Approve, Control, Release, SetTimeouts
from offramp.model.status import State, Status
from offramp.rules.disruption.situation import ParentWord
from offramp.rules.policy.approvals import why_approval_is_refused
from workflows.runtime.activities import Unsuccessful, start_activity
from workflows.runtime.controls import handlers, receive_cancel
from workflows.runtime.display import Display
from workflows.runtime.notifier import Notifier
from workflows.runtime.patches import CONTINUES_IN_ANY_STEP, NOTIFIES_IF_DUE
from workflows.runtime.state import OperationState


class Aborted(Exception):
    pass


class HistoryIsLong(Exception):
    pass


class ApprovalLapsed(Exception):
    pass


class Timer(NamedTuple):
    due: datetime
    summary: str


class Operation:
    signals = "set_timeouts, pause, resume, abort or release"

    def __init__(self, request: Request, state: OperationState) -> None:
        self.request = request.but(saved_state=None, earlier_status=None)
        self.state = state
        self.log = state.log
        self.status = state.log.status
        self.unfinished: list[asyncio.Task[Any]] = []
        """Activities that nothing awaits any more, but that may still have an effect."""
        self.cleaning_up = False
        self.continuing_as_new = False
        self.slow_command: tuple[datetime, Blocker] | None = None
        """A blocker to show if the running activity has not answered by then."""
        self.not_needed: NotNeeded | None = None
        self.checking_grant = asyncio.Lock()
        self.pauses = 0
        self._display = Display()
        self._notifier = Notifier(self)
        self._messages = 0
        self._cancel_received = False
        self._cancel_caught = False

    set_timeouts_signal, set_timeouts_update = handlers(
        "set_timeouts",
        SetTimeouts,
        'Change limits, such as {"drainTimeout": "10m", "onDrainTimeout": "Hold", '
        '"volumeDetachTimeout": "5m", "reason": "why"}. An absent key keeps; null clears.',
    )
    pause_signal, pause_update = handlers("pause", Control, "Stop until resume. Clocks stop too.")
    resume_signal, resume_update = handlers("resume", Control, "Go on after a pause or a hold.")
    abort_signal, abort_update = handlers(
        "abort", Control, "Undo and end. Refused past the point of no return."
    )
    release_signal, release_update = handlers(
        "release", Release, 'Let go of a hook, or confirm a manual step: {"hook": "its name"}.'
    )

    @workflow.query(name="status", description="State, step, blockers, limits and timeline.")
    def query_status(self) -> Status:
        return self.status

    @workflow.query(name=PARENT_WORD, description="Whether the nodes that it has chosen may begin.")
    def query_parent_word(self) -> ParentWord:
        return self.parent_word()

    @workflow.signal(dynamic=True)
    def unknown_signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        self.reject(name, f"there is no such signal; send {self.signals}")

    # A kind of operation may override these.

    def check_control(self, name: str, control: Control) -> None:
        """Raises an ApplicationError if the control must be refused."""
        status = self.status
        if status.state.is_final:
            raise ApplicationError(f"it has already ended: {status.state}", type="Ended")
        if name == "abort" and not status.reversible:
            raise ApplicationError(self.why_irreversible(), type="Refused")
        if isinstance(control, Approve):
            self._check_approval(control)
        if isinstance(control, Release) and control.hook in self.waivable:
            if not control.reason:
                message = f"an exception from {control.hook} needs a reason"
                raise ApplicationError(message, type="BadInput")
        elif isinstance(control, Release) and control.hook not in (held := self.releasable()):
            waits = f"it waits for {', '.join(held) or 'no hook'}"
            message = f"nothing named {control.hook!r} holds {status.target}; {waits}"
            raise ApplicationError(message, type="BadInput")

    def _check_approval(self, control: Approve) -> None:
        wanted = [each for each in self.status.blockers if APPROVAL in (each.kind, each.child_kind)]
        if not wanted:
            raise ApplicationError(f"{self.status.target} waits for no approval", type="BadInput")
        if why := why_approval_is_refused(control.by, [self.status.by, *self.state.requesters]):
            raise ApplicationError(why, type="Refused")
        if self.status.has_one_node and control.plan not in (None, wanted[0].name):
            message = "what it needs an approval for has changed since that was shown"
            raise ApplicationError(message, type="Refused")

    def apply_control(self, name: str, control: Control) -> None:
        if name == "abort":
            self.state.abort = control
        elif name == "pause":
            self.state.pause()
        elif name == "resume":
            self.state.resume()

    async def wait_until_applied(self) -> None:
        """An update answers its sender when this returns."""

    def why_irreversible(self) -> str:
        return f"{self.status.target} is past the point of no return, at {self.status.step}"

    def releasable(self) -> list[str]:
        return [blocker.name for blocker in self.status.releasable()]

    def shows_paused(self) -> bool:
        return self.is_paused

    def parent_word(self) -> ParentWord:
        if self.state.abort:
            return ParentWord.ABORTING
        return ParentWord.PAUSED if self.state.paused_at else ParentWord.GO

    def step_timer(self) -> Timer | None:
        """When the current step reaches a limit, so that its activity needs another input."""
        return None

    def must_ask_again(self) -> bool:
        """Whether the running step must stop, because what was approved has changed."""
        return False

    def note_result(self, result: ActivityResult) -> None:
        """This may raise, to leave the step whose activity has just reported it."""

    def clear_blockers(self) -> None:
        self.log.set_blockers([])

    def can_continue_as_new(self) -> bool:
        return not self.cleaning_up or workflow.patched(CONTINUES_IN_ANY_STEP)

    def must_run_again(self) -> bool:
        """Whether a signal came while it was ending, which would be lost if it closed now."""
        return False

    def start(
        self,
        activity: ActivityDefinition[In, Out],
        params: In,
        summary: str,
        heartbeat_timeout: float | None = None,
    ) -> asyncio.Task[Out]:
        self.unfinished = [task for task in self.unfinished if not task.done()]
        return start_activity(self.state, activity, params, summary, heartbeat_timeout)

    # Running to the end.

    async def run_to_end(self, body: Callable[[], Awaitable[str]]) -> Status:
        """`body` returns the final message. After continue-as-new it starts again from `state`."""
        outcome, message = await self._run_body(body)
        self.begin_cleanup()
        self.log.end(outcome, message)
        self._publish_events()
        await self.wait_for_unfinished()
        await self.wait(workflow.all_handlers_finished)
        if self.must_run_again():
            self.request.earlier_status = self.status.as_json()
            self._continue_as_new(None)
        self._show()
        if outcome is State.SUCCEEDED:
            return self.status
        if outcome is State.ABORTED and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        raise ApplicationError(message, self.status, type=outcome, non_retryable=True)

    async def _run_body(self, body: Callable[[], Awaitable[str]]) -> tuple[State, str]:
        while True:
            try:
                return State.SUCCEEDED, await body()
            except Unsuccessful as ended:
                return ended.state, str(ended)
            except HistoryIsLong:
                self.continuing_as_new = True
                await self.wait_for_unfinished()
                await self.wait(
                    lambda: workflow.all_handlers_finished() or not self.can_continue_as_new()
                )
                if self.can_continue_as_new():
                    self._notifier.repeat_in_next_run()
                    self._continue_as_new(self.state.as_json())
                self.continuing_as_new = False

    def _continue_as_new(self, state: Json | None) -> None:
        first = workflow.info().first_execution_run_id
        workflow.continue_as_new(self.request.but(saved_state=state, parent_run=first))

    def begin_cleanup(self) -> None:
        """From here on, neither a pause nor a second abort holds the operation."""
        self.cleaning_up = True
        self.state.timeout_start = None
        self.log.set_blockers([])

    # Waiting.

    @property
    def is_paused(self) -> bool:
        return self.state.paused_at is not None and not self.cleaning_up

    @property
    def is_aborting(self) -> bool:
        return self.state.abort is not None and not self.cleaning_up

    @property
    def waivable(self) -> list[str]:
        return self.state.settings.waivable if self.state.settings else []

    @property
    def needs_grants(self) -> bool:
        return bool(
            self.request.grant or (self.state.settings and self.state.settings.needs_grants)
        )

    @property
    def history_is_long(self) -> bool:
        return workflow.info().is_continue_as_new_suggested() and self.can_continue_as_new()

    def wake(self) -> None:
        self._messages += 1

    def reject(self, name: str, why: str) -> None:
        self.log.reject(name, why)
        self.wake()

    async def handle_interruptions(self) -> None:
        """Waits out a pause. Raises if the operation must abort or continue as new."""
        self._receive_cancel()
        await self.wait(lambda: not self.is_paused or self.is_aborting or self.history_is_long)
        if self.is_aborting:
            raise Aborted
        if self.history_is_long:
            raise HistoryIsLong
        if self.must_ask_again():
            raise ApprovalLapsed

    async def wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self.wait_for_change(condition)

    async def wait_for_all(self, tasks: Sequence[asyncio.Task[Any]]) -> None:
        """Unlike `asyncio.gather`, this treats a cancel as an abort and keeps status up to date."""
        await self.wait(lambda: all(task.done() for task in tasks))

    async def wait_for_unfinished(self) -> None:
        await self.wait(lambda: all(task.done() for task in self.unfinished))

    async def wait_for_change(self, condition: Callable[[], bool]) -> None:
        """Sleeps until the condition holds, a message arrives, or a timer is due."""
        seen, now, slow = self._messages, workflow.now(), None
        if self.slow_command and not self.status.blockers:
            slow = Timer(self.slow_command[0], "Show a slow command")
            if slow.due <= now:
                self.log.set_blockers([self.slow_command[1]])
        self._show()
        if self._notifier.is_due() and workflow.patched(NOTIFIES_IF_DUE):
            self._notifier.notify()
        notify_at = self._notifier.due_at()
        notification = Timer(notify_at, "Run the blocked hooks") if notify_at else None
        timers = [
            each for each in (self.step_timer(), notification, slow) if each and each.due > now
        ]
        due, summary = min(timers) if timers and not self.is_paused else (None, None)
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: condition() or self._messages != seen,
                    timeout=max(due - now, timedelta(milliseconds=1)) if due else None,
                    timeout_summary=summary,
                )
        except asyncio.CancelledError:
            # The request may have been seen before Temporal cancels this task for it.
            if workflow.cancellation_reason() is None or self._cancel_caught:
                raise
            self._cancel_caught = True
            self._receive_cancel()
        if self._notifier.is_due():
            self._notifier.notify()
        if self._messages != seen and not condition():
            self._publish_events()

    def _receive_cancel(self) -> None:
        if (reason := workflow.cancellation_reason()) is not None and not self._cancel_received:
            self._cancel_received = True
            receive_cancel(self, reason)

    def _publish_events(self) -> None:
        if self.log.events and self.state.subject:
            task = self.start(publish_events, ActivityInput(), "Publish Events")
            self.unfinished.append(task)

    def _show(self) -> None:
        self.log.refresh_state(self.shows_paused())
        self._display.show(
            self.status, bool(self.state.settings and self.state.settings.searchable)
        )
