"""Turns a function that makes one pass into an activity that repeats it until it must report."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Generic, TypeVar, get_type_hints

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.runtime import After
from activities.runtime.authorization import require_authorization
from activities.runtime.first_passes import FirstPasses
from activities.runtime.heartbeats import QUIET_SECONDS, Heartbeats
from activities.runtime.loop import ActivityLoop
from activities.runtime.messages import (
    ActivityInput,
    ActivityResult,
    Envelope,
    NotNow,
    WorkerSettings,
)
from offramp.cluster.cluster import Cluster
from offramp.kube.errors import ApiError
from offramp.kube.events import publish_event
from offramp.kube.records import NODE_CLAIMS
from offramp.model.blocker import Blocker, fingerprint
from offramp.model.config import Phase
from offramp.model.errors import OfframpError, Refused, RetryableError, Superseded, TakenOver
from offramp.model.status import State

In = TypeVar("In", bound=ActivityInput)
Out = TypeVar("Out", bound=ActivityResult)

_LOOK_AFTER = timedelta(seconds=20)
SLOW_COMMAND = timedelta(seconds=5)


@dataclass
class ActivityContext:
    """The Temporal worker sets this for each activity, since one process serves many clusters."""

    cluster: Cluster
    temporal_address: str
    searchable: Callable[[], bool]
    is_shared: bool = True
    """False for the embedded service, which obeys only its owner."""
    background: set[asyncio.Task[None]] = field(default_factory=set)
    first_passes: FirstPasses = field(default_factory=FirstPasses)


CONTEXT: ContextVar[ActivityContext] = ContextVar("activity_context")


@dataclass(frozen=True)
class ActivityDefinition(Generic[In, Out]):
    name: str
    result_type: type[Out]
    waits_long: bool
    """If true, it runs on a second task queue, apart from the activities that protect etcd."""
    function: Callable[[In], Awaitable[Out]]


ACTIVITIES: list[ActivityDefinition[Any, Any]] = []
Pass = Callable[[Cluster, In, ActivityLoop], Awaitable[Out]]


def define_activity(
    name: str,
    waits_long: bool = False,
    reports: bool = True,
    after: After = After.DRAIN_FOR_REMOVAL,
) -> Callable[[Pass[In, Out]], ActivityDefinition[In, Out]]:
    """With `reports=False`, the activity does not return to report a change of blockers.

    `after` matters only for an activity on one node, and its default is the strictest.
    """

    def define(one_pass: Pass[In, Out]) -> ActivityDefinition[In, Out]:
        hints = get_type_hints(one_pass)

        async def guarded(cluster: Cluster, params: In, loop: ActivityLoop) -> Out:
            if cluster.config.needs_grants and not loop.is_authorized:
                await require_authorization(cluster, params, after)
                loop.is_authorized = True
            await _save_drain_state(cluster, params.envelope)
            return await one_pass(cluster, params, loop)

        async def function(params: In) -> Out:
            return await _repeat(guarded, hints["return"], params, reports)

        function.__annotations__ = {"params": hints["params"], "return": hints["return"]}
        decorated = activity.defn(name=name)(function)
        definition = ActivityDefinition(name, hints["return"], waits_long, decorated)
        ACTIVITIES.append(definition)
        return definition

    return define


async def _repeat(
    one_pass: Pass[In, Out], result_type: type[Out], params: In, reports: bool
) -> Out:
    context, envelope = CONTEXT.get(), params.envelope
    if envelope.events and activity.info().attempt == 1:
        task = asyncio.create_task(_publish_events(context.cluster, envelope))
        context.background.add(task)
        task.add_done_callback(context.background.discard)
    report_at = None
    heartbeats = Heartbeats(context.cluster.watches)
    async with ActivityLoop(context.cluster, heartbeats) as loop:
        quiet_at = time.monotonic() + QUIET_SECONDS if envelope.may_ask_for_timeout else None
        run_pass = partial(_run_pass, one_pass, result_type, context.cluster, params, loop)
        with context.first_passes.count():
            result = await run_pass()
        while not result.is_urgent:
            if reports and (loop.notes or fingerprint(result.blockers) != envelope.known_blockers):
                report_at = report_at or time.monotonic() + envelope.report_delay
            else:
                report_at = None
            if due := report_at or loop.report_by:
                if not await loop.wait_for_next_pass(unless=due):
                    break
            else:
                quiet_at = await _wait_quietly(loop, heartbeats, quiet_at, result)
                if result.heartbeat_timeout:
                    break
            if not await heartbeats.is_still_wanted():
                raise asyncio.CancelledError
            result = await run_pass()
    result.notes += loop.later_notes + loop.notes
    result.exceptions = loop.exceptions
    if envelope.wants_settings:
        config = context.cluster.config
        after = config.blocked_after if config.hooks_in(Phase.BLOCKED) else None
        result.settings = WorkerSettings(
            searchable=context.searchable(),
            blocked_after=after,
            slow_after=SLOW_COMMAND,
            waivable=config.waivable,
            needs_grants=config.needs_grants,
        )
    return result


async def _wait_quietly(
    loop: ActivityLoop, heartbeats: Heartbeats, quiet_at: float | None, result: ActivityResult
) -> float | None:
    """Waits for the next pass, unless `result` can ask for a longer heartbeat timeout first.

    Returns the next time at which to consider that.
    """
    while not await loop.wait_for_next_pass(unless=quiet_at):
        if loop.is_idle and (timeout := heartbeats.wanted_timeout):
            result.heartbeat_timeout = timeout
            break
        quiet_at = time.monotonic() + QUIET_SECONDS
    return quiet_at


async def _run_pass(
    one_pass: Pass[In, Out],
    result_type: type[Out],
    cluster: Cluster,
    params: In,
    loop: ActivityLoop,
) -> Out:
    try:
        loop.begin_pass()
        result = await one_pass(cluster, params, loop)
        cluster.diagnosis.note_answer()
        return result
    except NotNow as stop:
        return result_type(**stop.result())
    except (Refused, Superseded) as ending:
        states = {Refused: State.REFUSED, TakenOver: State.ABORTED}
        raise ApplicationError(
            str(ending),
            type=next((s for kind, s in states.items() if isinstance(ending, kind)), State.FAILED),
            non_retryable=True,
            category=ApplicationErrorCategory.BENIGN,
        ) from None
    except RetryableError as error:
        problem = error
        loop.back_off(most=2)
        if isinstance(error, ApiError) and error.is_down:
            return result_type(blockers=[_while_api_is_down(cluster, params, error)])
    except OfframpError as error:
        problem = RetryableError(error.cause, error.remedy)
        loop.back_off(most=2)
    except Exception as error:
        log_unexpected(error, cluster.name)
        cause = f"Offramp met an unexpected {type(error).__name__}, and keeps trying"
        problem = RetryableError(cause, "The worker's log shows where.")
        loop.back_off(least=2, most=10)
    return result_type(blockers=[Blocker.of(problem)])


def _while_api_is_down(cluster: Cluster, params: ActivityInput, error: ApiError) -> Blocker:
    lasted, limit = cluster.diagnosis.note_silence(), cluster.config.return_timeout
    problem = cluster.diagnosis.last_explanation(error) if lasted > _LOOK_AFTER else error
    if (name := params.expects_outage_of()) and not (limit and lasted > limit):
        found = "" if problem.cause == error.cause else f": {problem.cause}"
        message = f"the API is down while {name} is, as you have accepted{found}"
        return Blocker(kind="verify", name=name, message=message)
    return Blocker.of(problem)


def log_unexpected(error: Exception, cluster: str) -> None:
    """The error's text could quote a secret, so only its type and stack leave this process."""
    name, stack = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__name__).error("unexpected %s\n%s", name, stack, extra={"cluster": cluster})


async def _save_drain_state(cluster: Cluster, envelope: Envelope) -> None:
    while (state := envelope.drain) and state.at:
        stored = await NODE_CLAIMS.read(cluster.kube, envelope.target)
        if stored is None or stored.value.run != envelope.run:
            break
        if (old := stored.value.drain) and old.at and old.at > state.at:
            break
        updated = stored.value.but(drain=state)
        if await NODE_CLAIMS.write(cluster.kube, envelope.target, updated, stored):
            break
    envelope.drain = None


async def _publish_events(cluster: Cluster, envelope: Envelope) -> None:
    if subject := envelope.subject:
        for event in envelope.events:
            await publish_event(cluster.kube, subject, event.reason, event.message, event.warning)
