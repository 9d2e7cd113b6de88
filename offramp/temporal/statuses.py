"""Reading a run's whole status: by a query while it is open, and from its result afterwards."""

from datetime import timedelta

from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowFailureError,
    WorkflowQueryFailedError,
)
from temporalio.service import RPCError

from offramp.model.blocker import Blocker
from offramp.model.status import State, Status
from offramp.temporal.operations import CALL, describe, remembered_status, unanswered

_QUERY_TIMEOUT = timedelta(seconds=4)
NO_WORKER = Blocker(
    kind="worker",
    name="offramp",
    message="no worker answers, so this is the last status that Temporal stored",
    remedy="Start one: offramp worker",
)


async def full_status(client: Client, run: WorkflowExecution) -> Status:
    if run.close_time:
        return await final_status(client, run)
    if (status := await query_status(client, run.id)) is None:
        status = await remembered_status(run)
        return status.but(state=State.WAITING, blockers=[NO_WORKER, *status.blockers])
    # Until the workflow has closed, a new operation on the same target would join this one.
    return status.but(state=State.RUNNING) if status.state.is_final else status


async def query_status(
    client: Client, workflow_id: str, run_id: str | None = None
) -> Status | None:
    """Returns None if no worker answers."""
    handle = client.get_workflow_handle(workflow_id, run_id=run_id)
    try:
        status: Status = await handle.query(
            "status", result_type=Status, rpc_timeout=_QUERY_TIMEOUT
        )
    except (RPCError, WorkflowQueryFailedError):
        return None
    return status


async def final_status(client: Client, run: WorkflowExecution) -> Status:
    """This needs no Temporal worker."""
    handle = client.get_workflow_handle(run.id, run_id=run.run_id, result_type=Status)
    try:
        return Status.model_validate(await handle.result(rpc_timeout=CALL))
    except WorkflowFailureError as error:
        if details := getattr(error.cause, "details", None):
            return Status.model_validate(details[0])
    except RPCError as error:
        raise unanswered(client, error) from None
    return await remembered_status(await describe(client, run.id, run.run_id) or run)
