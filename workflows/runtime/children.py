"""Starting child workflows so that they outlive whoever started them, and signalling them."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from offramp.model.base import Json, Request
from offramp.model.grant import FROM_PARENT
from offramp.model.names import shortened
from offramp.model.wording import as_markdown
from workflows.runtime.patches import SHORT_IDS


async def start_child(request: Request, needs_grants: bool) -> asyncio.Task[Any] | None:
    """Returns None if the workflow is already running."""
    try:
        return await start_as_child(request, needs_grants)
    except WorkflowAlreadyStartedError:
        return None


async def start_as_child(
    request: Request, needs_grants: bool, task_queue: str | None = None
) -> workflow.ChildWorkflowHandle[Any, Any]:
    workflow_id = request.workflow_id
    if workflow_id != shortened(workflow_id) and workflow.patched(SHORT_IDS):
        workflow_id = shortened(workflow_id)
    child: workflow.ChildWorkflowHandle[Any, Any] = await workflow.start_child_workflow(
        request.kind.workflow_type,
        request.but(parent_run=workflow.info().run_id, grant=FROM_PARENT if needs_grants else ""),
        id=workflow_id,
        task_queue=task_queue,
        # Continue-as-new closes a parent too, and by default would terminate its children.
        parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        task_timeout=workflow.info().task_timeout,
        static_summary=as_markdown(request.summary, 90),
    )
    child.add_done_callback(lambda done: done.cancelled() or done.exception())
    return child


async def signal_child(workflow_id: str, name: str, payload: Json) -> None:
    """By the time the signal arrives, the ID may be that of another workflow's child."""
    payload = payload | {"parent": workflow.info().workflow_id}
    with suppress(FailureError):  # The child has just finished.
        await workflow.get_external_workflow_handle(workflow_id).signal(name, payload)
