"""A burst of activities waits in Temporal, and is taken a few at a time."""

import asyncio
import uuid
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from activities.runtime.first_passes import FirstPasses
from worker.slots import tuner

BURST = 40

pytestmark = pytest.mark.timeout(60)


@workflow.defn
class Burst:
    @workflow.run
    async def run(self) -> None:
        limit = timedelta(minutes=5)
        await asyncio.gather(
            *(workflow.execute_activity("one", start_to_close_timeout=limit) for _ in range(BURST))
        )


async def burst(temporal, first_passes, first_pass):
    """No activity ends before all have begun, so this hangs if those that wait hold a slot."""
    everyone, queue = asyncio.Barrier(BURST), str(uuid.uuid4())

    @activity.defn
    async def one() -> None:
        with first_passes.count():
            await first_pass()
        await everyone.wait()

    async with Worker(
        temporal.client,
        task_queue=queue,
        workflows=[Burst],
        activities=[one],
        tuner=tuner(first_passes),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await temporal.client.execute_workflow(Burst.run, id=queue, task_queue=queue)


async def test_only_a_few_activities_start_at_once_and_any_number_may_wait(temporal):
    counts = [0]

    async def work():
        counts.append(counts[-1] + 1)
        await asyncio.sleep(0.3)
        counts.append(counts[-1] - 1)

    await burst(temporal, FirstPasses(most=4), work)
    assert max(counts) < BURST / 2  # Polls that are already open add a few to the four.


async def test_slow_first_passes_do_not_keep_the_others_from_starting(temporal):
    everyone, places = asyncio.Barrier(BURST), []

    async def slow_command():
        places.append(await everyone.wait())

    await burst(temporal, FirstPasses(most=4, seconds=0.05), slow_command)
    assert sorted(places) == list(range(BURST))
