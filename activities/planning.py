"""Making a plan in the service, with its settings, its rights and its way to the hosts."""

import asyncio
from functools import partial

from temporalio import activity

from activities.runtime import ActivityInput, ActivityLoop, ActivityResult, define_activity
from activities.runtime.definition import CONTEXT
from activities.runtime.runs import worker_boots
from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import PlanOptions
from offramp.cluster.plans import make_plan
from offramp.local.processes import this_host
from offramp.model.errors import NotConfigured, OfframpError
from offramp.model.node import Expected
from offramp.model.planning import Failure, PlanAnswer, Question
from offramp.operations.planning import batch_ended
from offramp.rules.node.admission import why_not_this_worker
from offramp.rules.plan_transfer import pack
from offramp.rules.policy.differences import note_differences
from offramp.temporal.operations import pollers


class PlanInput(ActivityInput):
    question: Question


class PlanResult(ActivityResult):
    answer: PlanAnswer = PlanAnswer()


@define_activity("make-plan", waits_long=True)
async def plan(cluster: Cluster, params: PlanInput, loop: ActivityLoop) -> PlanResult:
    """A person is waiting, so this answers with an error instead of trying again."""
    try:
        answer = PlanAnswer(packed=await _packed_plan(cluster, params.question))
    except NotConfigured as error:
        remedy = f"{error.remedy} It is the service's file that counts, as of its last start."
        answer = PlanAnswer(failure=Failure.of(error).but(remedy=remedy))
    except OfframpError as error:
        answer = PlanAnswer(failure=Failure.of(error))
    return PlanResult(done=True, answer=answer)


async def _packed_plan(cluster: Cluster, question: Question) -> str:
    await cluster.identify()
    expected = Expected(cluster_uid=question.cluster_uid or None)
    if refusal := why_not_this_worker(expected, cluster.name, cluster.uid, ()):
        raise refusal
    client = activity.client()
    replicas = await pollers(client, cluster.name)
    options = PlanOptions(
        CONTEXT.get().temporal_address,
        partial(batch_ended, client, cluster.name),
        has_own_disk=all(each.endswith(this_host()) for each in replicas),
        worker_boots=partial(worker_boots, cluster.name),
    )
    planned = await make_plan(cluster, question.request, options)
    note_differences(planned.plan, question.own_file, cluster.config)
    return await asyncio.to_thread(pack, planned)
