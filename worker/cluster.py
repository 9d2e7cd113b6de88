"""One cluster's Temporal workers, and the controllers that every service runs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    PollerBehaviorSimpleMaximum,
    UnsandboxedWorkflowRunner,
    Worker,
)

from activities.runtime.definition import ACTIVITIES, CONTEXT, ActivityContext
from activities.runtime.first_passes import FirstPasses
from offramp.cluster.cluster import Cluster
from offramp.model.names import FLEETS_QUEUE, task_queue, waits_queue
from worker.condition_controller import ConditionController
from worker.inquiry_controller import InquiryController
from worker.slots import tuner
from workflows.backup import Backup
from workflows.batch.batch import Batch
from workflows.fleet.fleet import Fleet
from workflows.group.rollout import Rollout
from workflows.node.addition import Addition
from workflows.node.maintenance import Maintenance
from workflows.node.removal import Removal
from workflows.planning import Planning

WORKFLOWS = (Removal, Addition, Rollout, Maintenance, Batch, Backup, Fleet)
ClusterOfActivity = Callable[[], Awaitable[Cluster]]


class _SetContext(Interceptor):
    def __init__(self, context: ActivityContext, cluster_of: ClusterOfActivity | None) -> None:
        self._context = context
        self._cluster_of = cluster_of

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        context, cluster_of = self._context, self._cluster_of

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input: ExecuteActivityInput) -> Any:
                CONTEXT.set(replace(context, cluster=await cluster_of()) if cluster_of else context)
                return await self.next.execute_activity(input)

        return Inbound(next)


@asynccontextmanager
async def run_workers(
    client: Client,
    context: ActivityContext,
    interceptors: Sequence[Interceptor] = (),
    activity_polls: int = 2,
    cluster_of: ClusterOfActivity | None = None,
) -> AsyncIterator[None]:
    """On exit, running activities are cancelled, so that another worker retries them at once."""
    name = context.cluster.name
    shared: dict[str, Any] = {
        "max_heartbeat_throttle_interval": timedelta(milliseconds=200),
        # Each poll that a frozen worker leaves open delays one task until that task times out.
        "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(activity_polls),
        "workflow_task_poller_behavior": PollerBehaviorSimpleMaximum(2),
    }

    def with_own_slots() -> dict[str, Any]:
        own = replace(context, first_passes=FirstPasses())
        chain = [*interceptors, _SetContext(own, cluster_of)]
        return {"interceptors": chain, "tuner": tuner(own.first_passes)}

    main = Worker(
        client,
        task_queue=task_queue(name),
        workflows=[*WORKFLOWS, Planning],
        activities=[each.function for each in ACTIVITIES if not each.waits_long],
        # The sandbox imports the workflows anew for each run. The replay tests use it instead.
        workflow_runner=UnsandboxedWorkflowRunner(),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        **shared | with_own_slots(),
    )
    waits = Worker(
        client,
        task_queue=waits_queue(name),
        activities=[each.function for each in ACTIVITIES if each.waits_long],
        **shared | with_own_slots(),
    )
    async with asyncio.TaskGroup() as running:
        for worker in (main, waits):
            running.create_task(worker.run())
        kinds = (InquiryController, ConditionController)
        controllers = [running.create_task(each(context.cluster, client).run()) for each in kinds]
        try:
            yield
        finally:
            for each in controllers:
                each.cancel()
            await asyncio.gather(main.shutdown(), waits.shutdown())
    await asyncio.gather(*context.background)


def fleets_worker(client: Client, interceptors: Sequence[Interceptor] = ()) -> Worker:
    """It needs no cluster, and sees no cluster's credentials."""
    return Worker(
        client,
        task_queue=FLEETS_QUEUE,
        workflows=[Fleet, Planning],
        interceptors=interceptors,
        workflow_runner=UnsandboxedWorkflowRunner(),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )
