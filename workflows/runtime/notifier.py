"""Runs the `blocked` hooks, once for each time that an operation has waited too long."""

import asyncio
from datetime import datetime
from typing import TYPE_CHECKING

from temporalio import workflow

from activities.runtime.messages import ActivityResult
from activities.runtime.notifications import NotifyInput, notify_blocked
from offramp.rules.notifications import notification_time, urgent_kinds
from workflows.runtime.activities import result_of
from workflows.runtime.patches import NOTIFICATIONS_HOLD_NOTHING, NOTIFIES_AGAIN

if TYPE_CHECKING:
    from workflows.runtime.operation import Operation


class Notifier:
    def __init__(self, op: "Operation") -> None:
        self._op = op
        self._running: asyncio.Task[ActivityResult] | None = None

    def due_at(self) -> datetime | None:
        state, blockers = self._op.state, self._op.status.blockers
        state.notified = state.notified and bool(blockers)
        has_news = state.notified and set(urgent_kinds(blockers)) - set(state.notified_of)
        if has_news and workflow.patched(NOTIFIES_AGAIN):
            state.notified = False
        after = state.settings.blocked_after if state.settings else None
        if state.notified or self._op.is_paused or after is None:
            return None
        return notification_time(blockers, after)

    def is_due(self) -> bool:
        return (due := self.due_at()) is not None and due <= workflow.now()

    def notify(self) -> None:
        op, state = self._op, self._op.state
        state.notified, state.notified_of = True, urgent_kinds(op.status.blockers)
        params = NotifyInput(
            status=op.status.brief(), operation_id=state.operation_id, machine=state.machine
        )
        task = op.start(notify_blocked, params, "Run the blocked hooks")
        if workflow.patched(NOTIFICATIONS_HOLD_NOTHING):
            self._running = task
        else:
            op.unfinished.append(task)
        task.add_done_callback(self._note_outcome)

    def repeat_in_next_run(self) -> None:
        """A notification that is still running is cancelled when this run closes."""
        if self._running and not self._running.done():
            self._op.state.notified = False

    def _note_outcome(self, task: asyncio.Task[ActivityResult]) -> None:
        for note in result.notes if (result := result_of(task)) else ():
            self._op.log.note(note)
