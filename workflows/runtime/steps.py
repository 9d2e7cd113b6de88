"""How a step runs an activity: showing its blockers, and stopping it when a control arrives."""

from collections.abc import Callable
from datetime import timedelta

from temporalio import workflow

from activities.runtime.definition import ActivityDefinition, In, Out
from activities.runtime.heartbeats import HEARTBEAT_TIMEOUT_SECONDS
from activities.runtime.messages import ActivityInput
from activities.runtime.prompting import prompt_heartbeat
from offramp.model.blocker import Blocker
from workflows.runtime.activities import result_of
from workflows.runtime.display import activity_summary
from workflows.runtime.operation import HistoryIsLong, Operation
from workflows.runtime.patches import CONTINUES_IN_ANY_STEP

_FRESH = timedelta(seconds=2)


async def execute(
    op: Operation,
    activity: ActivityDefinition[In, Out],
    summary: str,
    params: In,
    interruptible: bool = True,
) -> Out:
    """Runs an activity whose input never changes, until it has a result to act on."""
    result = await execute_while(op, activity, summary, lambda: params, interruptible=interruptible)
    assert result is not None
    return result


async def execute_while(
    op: Operation,
    activity: ActivityDefinition[In, Out],
    summary: str,
    current_input: Callable[[], In | None],
    on_result: Callable[[Out], None] = lambda _: None,
    may_overlap: Callable[[], bool] = lambda: False,
    interruptible: bool = True,
    if_slow: Blocker | None = None,
) -> Out | None:
    """Runs an activity until it has a result to act on, or until `current_input` gives None.

    When a control or a deadline changes the input, the activity is cancelled and started again.
    The workflow first waits for it to stop, unless `may_overlap` says that it can do no harm.
    Neither a pause nor an abort stops one that is not `interruptible`.
    `if_slow` is shown while the activity's command takes long to answer.
    """

    def must_stop() -> bool:
        return op.is_paused or op.is_aborting or op.history_is_long or op.must_ask_again()

    def must_continue_as_new() -> bool:
        # Any activity may be stopped for this, just as its worker may. The next run restarts it.
        return op.history_is_long and workflow.patched(CONTINUES_IN_ANY_STEP)

    # The activities that protect etcd keep the short timeout, so another worker soon takes over.
    timeout = HEARTBEAT_TIMEOUT_SECONDS if activity.waits_long else None
    while True:
        op.status.message = summary
        if interruptible:
            await op.handle_interruptions()
        elif must_continue_as_new():
            raise HistoryIsLong
        if (params := current_input()) is None:
            op.clear_blockers()
            return None
        if _is_not_needed(op, activity.name):
            op.clear_blockers()
            return activity.result_type(done=True)
        op.not_needed = None
        task = op.start(activity, params, activity_summary(summary, op.status), timeout)
        if if_slow and op.state.settings and op.state.settings.slow_after:
            op.slow_command = (workflow.now() + op.state.settings.slow_after, if_slow)
        while not task.done():
            await op.wait_for_change(task.done)
            if not task.done() and (
                must_stop() or current_input() != params
                if interruptible
                else must_continue_as_new()
            ):
                task.cancel()
                op.unfinished.append(task)
                if timeout and timeout > HEARTBEAT_TIMEOUT_SECONDS:
                    prompt = op.start(prompt_heartbeat, ActivityInput(), "Deliver the cancellation")
                    op.unfinished.append(prompt)
                if must_stop() or not may_overlap():
                    await op.wait(task.done)
                break
        op.slow_command = None
        if not task.done() or (result := result_of(task)) is None:
            continue
        timeout, op.not_needed = result.heartbeat_timeout or timeout, result.not_needed
        for note in result.notes:
            op.log.note(note)
        for warning in result.warnings:
            op.log.warn(warning)
        if result.blockers or interruptible:
            op.log.set_blockers(result.blockers)
        else:
            op.clear_blockers()
        op.state.settings = op.state.settings or result.settings
        if not result.must_ask:
            on_result(result)
        op.note_result(result)
        if result.is_urgent:
            return result


def _is_not_needed(op: Operation, name: str) -> bool:
    """A pause, or a service that was down, makes what the last activity read too old."""
    seen = op.not_needed
    return bool(seen and name in seen.activities and abs(workflow.now() - seen.at) < _FRESH)


def always() -> bool:
    return True
