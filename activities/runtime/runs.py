"""Looking up other workflows and workers in Temporal."""

from temporalio import activity

from activities.runtime.definition import CONTEXT
from activities.runtime.messages import VictimInput
from offramp.model.claim import Holder
from offramp.rules.group.children import Run
from offramp.temporal import operations
from offramp.temporal.operations import describe, pollers, remembered_status


async def latest_run(workflow_id: str) -> Run | None:
    if (found := await describe(activity.client(), workflow_id)) is None:
        return None
    is_open = found.close_time is None
    is_anothers = found.parent_id not in (None, activity.info().workflow_id)
    return Run(found.raw_info.first_run_id, is_open, await remembered_status(found), is_anothers)


async def is_closed(holder: Holder) -> bool | None:
    """Returns None if this Temporal server does not know the run, which may be open elsewhere."""
    is_open = await operations.is_open(activity.client(), holder.workflow_id, holder.run)
    return None if is_open is None else not is_open


def as_holder(params: VictimInput) -> Holder:
    return Holder(
        server=CONTEXT.get().temporal_address,
        workflow_id=activity.info().workflow_id or "",
        run=params.envelope.run,
        operation_id=params.operation_id,
        target=params.victim.target,
    )


async def worker_boots(cluster: str) -> set[str]:
    """Returns the boot IDs of the hosts whose Temporal workers recently polled for this cluster."""
    client = activity.client()
    return {name.rpartition("/")[2] for name in [*await pollers(client, cluster), client.identity]}
