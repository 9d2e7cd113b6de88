"""Starting an activity with Offramp's options, and reading its outcome."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from activities.runtime.definition import ActivityDefinition, In, Out
from activities.runtime.heartbeats import HEARTBEAT_TIMEOUT_SECONDS
from offramp.model.blocker import fingerprint
from offramp.model.names import task_queue, waits_queue
from offramp.model.status import State
from workflows.runtime.state import OperationState

# An activity fails only when its worker is lost, and the next worker should take over at once.
_RETRY = RetryPolicy(timedelta(milliseconds=100), maximum_interval=timedelta(seconds=1))
_NO_LIMIT = timedelta(days=3650)


class Unsuccessful(Exception):
    """Ends the operation in a state other than success."""

    def __init__(self, state: State, message: str) -> None:
        super().__init__(message)
        self.state = state


def start_activity(
    state: OperationState,
    activity: ActivityDefinition[In, Out],
    params: In,
    summary: str,
    heartbeat_timeout: float | None = None,
) -> asyncio.Task[Out]:
    """An activity that is given a `heartbeat_timeout` may return to ask for a longer one."""
    log = state.log
    envelope = params.envelope.but(
        run=workflow.info().first_execution_run_id,
        known_blockers=fingerprint(log.status.blockers),
        report_delay=log.report_delay,
        subject=state.subject,
        events=log.take_events() if state.subject else [],
        wants_settings=state.settings is None,
        may_ask_for_timeout=heartbeat_timeout is not None,
    )
    return workflow.start_activity(
        activity.name,
        params.but(envelope=envelope),
        result_type=activity.result_type,
        task_queue=(waits_queue if activity.waits_long else task_queue)(log.status.cluster),
        start_to_close_timeout=_NO_LIMIT,
        heartbeat_timeout=timedelta(seconds=heartbeat_timeout or HEARTBEAT_TIMEOUT_SECONDS),
        retry_policy=_RETRY,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        summary=summary,
    )


def result_of(task: asyncio.Task[Out]) -> Out | None:
    """Returns None if the activity was stopped first, and raises if it ended the operation."""
    if task.cancelled():
        return None
    if (error := task.exception()) is None:
        return task.result()
    cause = error.cause if isinstance(error, ActivityError) else None
    if isinstance(cause, ApplicationError) and cause.type in (
        State.REFUSED,
        State.FAILED,
        State.ABORTED,
    ):
        raise Unsuccessful(State(cause.type), cause.message)
    return None
