"""Asking each of a fleet's clusters for a plan, with no need to reach its API from here."""

import uuid
from datetime import timedelta

from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from offramp.cluster.planning import PlanOptions, never_ended
from offramp.cluster.plans import make_plan
from offramp.kube.service import read_service
from offramp.model.errors import Refused
from offramp.model.names import FLEETS_QUEUE
from offramp.model.planning import PLANNING, PlanAnswer, Planned, PlanRequest, Question
from offramp.operations.connections import Connections
from offramp.operations.planning import plan_for_one_cluster
from offramp.rules.plan_transfer import unpack
from offramp.rules.policy.differences import summary_of
from offramp.temporal.operations import unanswered

_AT_MOST = timedelta(minutes=30)


class FleetPlanner:
    """Without a client, the fleet is to run on an embedded Temporal, and plans are made here."""

    def __init__(self, client: Client | None, begin_within: timedelta) -> None:
        self._client = client
        self._begin_within = begin_within
        self.needing_grants: set[str] = set()

    async def __call__(self, connections: Connections, request: PlanRequest) -> Planned:
        if given := request.maintenance:  # Even one node's work is a batch, which a run can follow.
            request = request.but(maintenance=given.but(name=given.name or given.action))
        planned = await self._planned(connections, request)
        planned.plan.asked = request.maintenance or request.backup
        self.needing_grants.update([planned.plan.cluster] * planned.needs_grants)
        return planned

    async def _planned(self, connections: Connections, request: PlanRequest) -> Planned:
        if self._client and (
            planned := await self._from_service(self._client, connections, request)
        ):
            return planned
        cluster = await connections.cluster()
        if request.overview and self._client:
            return await make_plan(cluster, request, PlanOptions("", never_ended))
        service = connections.service or await read_service(cluster.kube)
        if service and not request.overview:
            where = "its own Temporal" if service.has_own_temporal else "another Temporal"
            cause = f"its service has {where}, where no fleet's run can start a batch"
            remedy = "Give its chart the temporal.address that you use, as TEMPORAL_ADDRESS."
            raise Refused(cause, remedy)
        if self._client:
            raise Refused("no service on this Temporal has it", "Start one: offramp worker")
        return await plan_for_one_cluster(connections, request)

    async def _from_service(
        self, client: Client, connections: Connections, request: PlanRequest
    ) -> Planned | None:
        config = connections.settings.config
        question = Question(
            request=request,
            cluster=config.cluster or (await connections.cluster()).name,
            cluster_uid=config.cluster_uid
            or ("" if config.cluster else (await connections.cluster()).uid),
            own_file=summary_of(config),
            begin_within=self._begin_within,
        )
        try:
            answer: PlanAnswer = await client.execute_workflow(
                PLANNING,
                question,
                id=f"plan/{question.cluster}/{uuid.uuid4().hex[:12]}",
                task_queue=FLEETS_QUEUE,
                result_type=PlanAnswer,
                execution_timeout=_AT_MOST,
            )
        except RPCError as error:
            raise unanswered(client, error) from None
        except WorkflowFailureError:
            return None
        if answer.failure:
            raise answer.failure.error()
        return None if answer.is_unserved else unpack(answer.packed, config)
