"""Asking the service for a plan. It changes nothing, so it is neither listed nor steered."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from activities.planning import PlanInput, PlanResult, plan
from offramp.model.errors import RetryableError
from offramp.model.names import waits_queue
from offramp.model.planning import IS_SERVED, PLANNING, Failure, PlanAnswer, Question


@workflow.defn(name=PLANNING)
class Planning:
    @workflow.run
    async def run(self, question: Question) -> PlanAnswer:
        try:
            result: PlanResult = await workflow.execute_activity(
                plan.name,
                PlanInput(question=question),
                result_type=PlanResult,
                task_queue=waits_queue(question.cluster),
                schedule_to_start_timeout=question.begin_within,
                start_to_close_timeout=timedelta(minutes=30),
                heartbeat_timeout=timedelta(seconds=30),
                retry_policy=RetryPolicy(maximum_attempts=2),
                summary="Make the plan",
            )
        except ActivityError:
            if question.begin_within is None:
                raise
            return PlanAnswer(is_unserved=True)
        if not result.done:  # Something unforeseen has happened, and shows as a blocker.
            cause = "the service could not make the plan; its log says why"
            return PlanAnswer(failure=Failure.of(RetryableError(cause)))
        return result.answer

    @workflow.query(name=IS_SERVED, description="Answers if a worker is there.")
    def is_served(self) -> bool:
        return True
