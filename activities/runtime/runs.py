"""What Temporal knows of other workflows."""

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
    return Run(
        found.raw_info.first_run_id, found.close_time is None, await remembered_status(found)
    )


async def is_closed(holder: Holder) -> bool | None:
    """None if this server has never heard of the run: "not found" is not closed."""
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
    """The boot IDs of the machines whose workers have asked for this cluster's work lately."""
    client = activity.client()
    return {name.rpartition("/")[2] for name in [*await pollers(client, cluster), client.identity]}
