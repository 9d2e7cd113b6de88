"""Getting a plan from the service that will follow it."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.client import Client, WorkflowFailureError, WorkflowQueryFailedError
from temporalio.service import RPCError

from offramp.local.processes import this_host
from offramp.model.batch import BatchRecord
from offramp.model.errors import OfframpError, RetryableError
from offramp.model.kinds import BATCH
from offramp.model.names import task_queue
from offramp.model.plan import Finding
from offramp.model.planning import IS_SERVED, PLANNING, PlanAnswer, Planned, PlanRequest, Question
from offramp.operations.connections import Connections
from offramp.rules.plan_transfer import unpack
from offramp.rules.policy.differences import restrictions_of, summary_of
from offramp.temporal.connection import configured
from offramp.temporal.operations import (
    CALL,
    TASK_TIMEOUT,
    TemporalError,
    describe,
    pollers,
    unanswered,
)

_AT_MOST = timedelta(minutes=30)
_ASK_EVERY_SECONDS, _ANSWER_WITHIN = 1, timedelta(seconds=3)


async def get_plan(connections: Connections, request: PlanRequest) -> Planned:
    return await (connections.planner or plan_for_one_cluster)(connections, request)


async def plan_for_one_cluster(connections: Connections, request: PlanRequest) -> Planned:
    """The embedded service takes this command's settings, so its plan is made here."""
    session = await connections.session()
    config = connections.settings.config
    cluster = await connections.cluster()
    if config.await_shutdown is False:
        request = request.but(await_shutdown=False)
    if session.embedded:
        return await _plan_here(connections, request, services=[])
    services, why = [], "no service is running"
    try:
        client = await session.client()
        if services := await pollers(client, cluster.name):
            own_file = summary_of(config)
            question = Question(
                request=request, cluster=cluster.name, cluster_uid=cluster.uid, own_file=own_file
            )
            return unpack(await _ask_service(client, question), config)
    except RetryableError as problem:
        why = problem.cause
    if connections.service:  # This command may have no offramp.yaml at all to plan with.
        raise RetryableError(
            f"the cluster's own service makes the plan, and {why}",
            f"See: kubectl --namespace {connections.service.namespace} get pods",
        )
    planned = await _plan_here(connections, request, services)
    message = f"whether the service has the settings that this plan has taken from yours: {why}"
    planned.plan.unknown.append(Finding(kind="configuration", name="service", message=message))
    planned.plan.assumed = restrictions_of(config)
    return planned


async def batch_ended(client: Client, cluster: str, record: BatchRecord) -> datetime | None:
    with suppress(OfframpError):
        run = await describe(client, BATCH.workflow_id(cluster, record.name))
        if run and run.raw_info.first_run_id == record.run:
            return run.close_time or datetime.now(UTC)
    return None


async def _plan_here(
    connections: Connections, request: PlanRequest, services: Sequence[str]
) -> Planned:
    from offramp.cluster.planning import PlanOptions  # These are slow to import.
    from offramp.cluster.plans import make_plan

    session, cluster = await connections.session(), await connections.cluster()

    async def ended(record: BatchRecord) -> datetime | None:
        with suppress(OfframpError):
            if record.run and session.may_have_open_operations:
                return await batch_ended(await session.client(), cluster.name, record)
        return None

    address = str((configured() or {}).get("target_host", "127.0.0.1"))
    are_here = [each.endswith(this_host()) for each in services] or [True]
    options = PlanOptions(
        address, ended, any(are_here), all(are_here), is_shared=not session.embedded
    )
    return await make_plan(cluster, request, options)


async def _ask_service(client: Client, question: Question) -> str:
    """Temporal lists a worker for a while after it has died, so this also asks if one is there."""
    try:
        handle = await client.start_workflow(
            PLANNING,
            question,
            id=f"plan/{question.cluster}/{uuid.uuid4().hex[:12]}",
            task_queue=task_queue(question.cluster),
            result_type=PlanAnswer,
            execution_timeout=_AT_MOST,
            task_timeout=TASK_TIMEOUT,
            rpc_timeout=CALL,
        )
    except RPCError as error:
        raise unanswered(client, error) from None
    result: asyncio.Task[PlanAnswer] = asyncio.create_task(handle.result())
    try:
        while not (await asyncio.wait([result], timeout=_ASK_EVERY_SECONDS))[0]:
            await handle.query(IS_SERVED, rpc_timeout=_ANSWER_WITHIN)
        answer = result.result()
    except (RPCError, WorkflowQueryFailedError, WorkflowFailureError):
        raise TemporalError("the service does not answer") from None
    finally:
        if result.cancel():
            with suppress(RPCError):
                await handle.terminate(reason="nobody waits for it", rpc_timeout=_ANSWER_WITHIN)
    if answer.failure:
        raise answer.failure.error()
    return answer.packed
