"""Reading every run of a cluster's operations, and not only the latest of each."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowHistoryEventFilterType,
)
from temporalio.service import RPCError

from offramp.local.concurrency import gather_some
from offramp.model.base import Json
from offramp.model.history import History, Run
from offramp.model.kinds import ROLLOUT, WorkflowId
from offramp.model.names import Target, shortened
from offramp.model.status import Status
from offramp.temporal.operations import CALL, executions, remembered_status, request_of, unanswered
from offramp.temporal.statuses import final_status, query_status

_HAS_RESULT = (WorkflowExecutionStatus.COMPLETED, WorkflowExecutionStatus.FAILED)


async def read_history(
    client: Client, cluster: str, target: Target | None, since: timedelta | None, forced: bool
) -> History:
    """A group's or a batch's history includes the operations that it started."""
    now = datetime.now(UTC)
    condition = f"(ExecutionStatus != 'ContinuedAsNew' OR WorkflowType = '{ROLLOUT.workflow_type}')"
    if since:
        condition += (
            f" AND (ExecutionStatus = 'Running' OR CloseTime >= '{(now - since).isoformat()}')"
        )
    found = [
        each
        async for each in executions(client, cluster, condition)
        if _is_about(each, cluster, target)
    ]
    try:
        runs = [run for run in await gather_some(_read_run(client, each) for each in found) if run]
    except RPCError as error:
        raise unanswered(client, error) from None
    if forced:
        runs = [run for run in runs if run.incomplete or any(o.is_forced for o in run.overrides)]
    retention = await _retention(client)
    is_cut = retention is not None and not (since and since <= retention)
    return History(
        runs=sorted(runs, key=lambda run: run.started_at),
        retention=retention,
        complete_since=now - retention if retention and is_cut else None,
    )


def _is_about(run: WorkflowExecution, cluster: str, target: Target | None) -> bool:
    if target is None or WorkflowId.parse(run.id).target == str(target):
        return True
    return shortened(target.workflow_id(cluster)) in (run.id, run.parent_id)


async def _read_run(client: Client, execution: WorkflowExecution) -> Run | None:
    """Returns None for a run whose successor has its whole status."""
    status: Status | None = None
    if execution.status in _HAS_RESULT:
        status = await final_status(client, execution)
    elif execution.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
        if (request := await _next_request(client, execution)).get("carried"):
            return None
        status = Status.model_validate(done) if (done := request.get("earlierStatus")) else None
    else:
        status = await query_status(client, execution.id, execution.run_id)
    if status and execution.close_time and not status.state.is_final:  # It was terminated.
        ended = await remembered_status(execution)
        status = status.but(
            state=ended.state, message=ended.message, blockers=[], finished_at=ended.finished_at
        )
    known = status or await remembered_status(execution)
    if not known.by and known.has_one_node:  # Release 0.1 kept this in the request only.
        payload = await request_of(client, execution.id, execution.run_id)
        known.by = str(_json(payload.data).get("by") or "")
    return Run(
        **dict(known),
        run_id=execution.run_id,
        parent=execution.parent_id,
        incomplete=status is None,
    )


async def _next_request(client: Client, execution: WorkflowExecution) -> Json:
    events = client.get_workflow_handle(execution.id, run_id=execution.run_id).fetch_history_events(
        event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT, rpc_timeout=CALL
    )
    given = (
        await anext(events)
    ).workflow_execution_continued_as_new_event_attributes.input.payloads
    return _json(given[0].data) if given else {}


def _json(data: bytes) -> Json:
    """Anyone can start a workflow with any input."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(data))
    return {}


async def _retention(client: Client) -> timedelta | None:
    with suppress(RPCError):
        request = DescribeNamespaceRequest(namespace=client.namespace)
        answer = await client.workflow_service.describe_namespace(request, timeout=CALL)
        return answer.config.workflow_execution_retention_ttl.ToTimedelta()
    return None
