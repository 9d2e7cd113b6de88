"""Starting operations as workflows, and reading them from Temporal without a worker."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowHandle,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from offramp.model.base import Request
from offramp.model.errors import RetryableError
from offramp.model.kinds import WorkflowId
from offramp.model.names import shortened, task_queue
from offramp.model.planning import PLANNING
from offramp.model.status import State, Status
from offramp.model.wording import as_markdown
from offramp.temporal.attributes import MEMO

CHANGED = "changed"
OPEN = "ExecutionStatus = 'Running'"
FINISHED = "ExecutionStatus NOT IN ('Running', 'ContinuedAsNew')"

CALL = timedelta(seconds=10)
# After a Temporal worker is killed, another one can take over its workflow task after this long.
TASK_TIMEOUT = timedelta(seconds=6)


class TemporalError(RetryableError):
    kind = "temporal"
    subject = "temporal"


async def start(
    client: Client, request: Request, signal: str | None = None
) -> WorkflowHandle[object, object]:
    """Starts the operation, or joins it if it is running."""
    return await client.start_workflow(
        request.kind.workflow_type,
        request,
        id=shortened(request.workflow_id),
        task_queue=task_queue(request.cluster),
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        start_signal=signal,
        task_timeout=TASK_TIMEOUT * request.timeout_factor,
        static_summary=as_markdown(request.summary, 90),
        rpc_timeout=CALL,
    )


async def describe(
    client: Client, workflow_id: str, run_id: str | None = None
) -> WorkflowExecutionDescription | None:
    """Release 0.1 did not shorten long ids, so a run may be under either form."""
    found = await _describe(client, shortened(workflow_id), run_id)
    if found is None and workflow_id != shortened(workflow_id):
        with suppress(TemporalError):  # This server may refuse an id of that length.
            return await _describe(client, workflow_id, run_id)
    return found


async def _describe(
    client: Client, workflow_id: str, run_id: str | None
) -> WorkflowExecutionDescription | None:
    try:
        handle = client.get_workflow_handle(workflow_id, run_id=run_id)
        return await handle.describe(rpc_timeout=CALL)
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND and "Namespace" not in error.message:
            return None
        raise unanswered(client, error) from None


def unanswered(client: Client, error: RPCError) -> TemporalError:
    address = client.service_client.config.target_host
    if error.status is RPCStatusCode.NOT_FOUND:
        cause = f"Temporal at {address} has no namespace {client.namespace}"
        return TemporalError(cause, "Check TEMPORAL_NAMESPACE, or create the namespace.")
    if error.status in (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED):
        cause = f"Temporal at {address} refused our credentials"
        return TemporalError(cause, "Check TEMPORAL_API_KEY, or the client certificate.")
    cause = f"Temporal at {address} does not answer"
    return TemporalError(cause, "Operations keep their place, and go on when it is back.")


async def remembered_status(execution: WorkflowExecution) -> Status:
    """Returns the status in the memo, marked as failed if the workflow closed before it ended."""
    try:
        status = await execution.memo_value(MEMO, type_hint=Status)
    except (KeyError, ValidationError):
        named = WorkflowId.parse(execution.id)
        status = Status(
            workflow_id=execution.id,
            kind=named.kind.name,
            cluster=named.cluster,
            target=named.target,
            summary=f"{execution.workflow_type} of {named.target}",
            step=named.kind.first_step,
            started_at=execution.start_time,
        )
    assert isinstance(status, Status)
    how = execution.status.name.lower().replace("_", " ") if execution.status else "closed"
    if execution.close_time and not status.state.is_final and how != "continued as new":
        message = f"its workflow was {how}, and nothing was undone. {_how_to_take_up(status)}"
        return status.but(
            state=State.FAILED, message=message, blockers=[], finished_at=execution.close_time
        )
    return status


def _how_to_take_up(status: Status) -> str:
    if status.kind in ("batch", "etcd", "fleet"):
        return "To take it up, run its command again"
    if status.kind == "maintenance":
        return f"Run its command again, or put the node back: offramp return {status.target}"
    by_group = status.group and status.kind != "removal"
    again = f"resume group/{status.group}" if by_group else f"remove {status.target}"
    return f"To take it up: offramp {again}"


async def is_open(client: Client, workflow_id: str, first_run: str) -> bool | None:
    """Returns None if this server does not know the run, which does not mean that it is closed."""
    latest = await describe(client, workflow_id)
    if latest and latest.raw_info.first_run_id == first_run:
        return latest.close_time is None
    return False if await describe(client, workflow_id, first_run) else None


async def listed(
    client: Client, cluster: str, running: bool, most: int | None = None
) -> AsyncIterator[Status]:
    async for execution in executions(client, cluster, OPEN if running else FINISHED, most):
        yield await remembered_status(execution)


async def open_in_each(client: Client, clusters: Iterable[str]) -> dict[str, list[Status]]:
    """Makes one query for all, because Temporal allows only ten a second by default."""
    names = {task_queue(cluster): cluster for cluster in clusters}
    found: dict[str, list[Status]] = {cluster: [] for cluster in names.values()}
    queues = ", ".join(f"'{queue}'" for queue in names)
    async for execution in _search(client, f"TaskQueue IN ({queues}) AND {OPEN}", None):
        found[names[execution.task_queue]].append(await remembered_status(execution))
    return found


def executions(
    client: Client, cluster: str, condition: str, most: int | None = None
) -> AsyncIterator[WorkflowExecution]:
    """Temporal's visibility store lags a little, so an operation may be missing from the list."""
    # The name needs no escaping, because the configuration allows no quotes in it.
    return _search(client, f"TaskQueue = '{task_queue(cluster)}' AND {condition}", most)


async def _search(client: Client, query: str, most: int | None) -> AsyncIterator[WorkflowExecution]:
    query += f" AND WorkflowType != '{PLANNING}'"
    try:
        async for execution in client.list_workflows(query, limit=most, rpc_timeout=CALL):
            yield execution
    except RPCError as error:
        raise unanswered(client, error) from None


async def pollers(client: Client, cluster: str) -> list[str]:
    """Returns the identities of the Temporal workers that recently polled this cluster's queue."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=task_queue(cluster)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
        if cluster
        else TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    try:
        answer = await client.workflow_service.describe_task_queue(request, timeout=CALL)
    except RPCError as error:
        raise unanswered(client, error) from None
    cutoff = datetime.now(UTC) - timedelta(seconds=90)  # A poll lasts a minute.
    return [p.identity for p in answer.pollers if p.last_access_time.ToDatetime(UTC) > cutoff]


async def request_of(client: Client, workflow_id: str, run_id: str) -> Payload:
    """Returns the run's raw argument, or an empty payload if it does not have exactly one."""
    handle = client.get_workflow_handle(workflow_id, run_id=run_id)
    history = handle.fetch_history_events(page_size=1)
    given = (await anext(history)).workflow_execution_started_event_attributes.input.payloads
    return given[0] if len(given) == 1 else Payload()
