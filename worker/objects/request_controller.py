"""Carries out each NodeRequest once, and reports on it."""

import time

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.cluster.object_plans import request_input
from offramp.kube.node_requests import ALL_REQUESTS, hold_request, write_request_status
from offramp.kube.nodes import read_node
from offramp.kube.records import NODE_CLAIMS
from offramp.model.controls import Control, Return
from offramp.model.errors import BadInput, Refused
from offramp.model.maintenance import DRAIN, RETURN
from offramp.model.node import NodeRequest
from offramp.model.node_request import RequestObject
from offramp.model.plan import Plan
from offramp.rules.group.children import Run
from offramp.rules.node.request import maintenance_request, removal_request
from offramp.rules.objects.requests import (
    Move,
    RequestState,
    RequestVerdict,
    decide_request,
    request_conditions,
)
from worker.controller import Controller
from worker.objects.starting import Starter

_REFUSED_SECONDS = 15


class RequestController(Controller):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._starter = Starter(cluster, client)
        self._refused: dict[str, tuple[float, str]] = {}

    async def reconcile(self) -> None:
        watched = await self.reader(self.cluster.watches)(ALL_REQUESTS)
        if all(each.is_finished and not each.held for each in watched):
            return self._refused.clear()
        self.again_soon()
        requests = sorted(
            await ALL_REQUESTS.fetch(self.cluster.kube), key=lambda r: (r.created, r.name)
        )
        unfinished = {each.uid: each for each in requests if not each.is_finished}
        for request in requests:
            if not request.is_finished:
                others = [each for uid, each in unfinished.items() if uid != request.uid]
                unfinished[request.uid] = await self._advance(request, others) or request
            elif request.held:
                await hold_request(self.cluster.kube, request, False)
        return None

    async def _advance(
        self, request: RequestObject, others: list[RequestObject]
    ) -> RequestObject | None:
        kube = self.cluster.kube
        if not (request.held or request.deleting):
            await hold_request(kube, request, True)
            return None
        state = await self._observe(request, [each for each in others if not each.is_finished])
        verdict, plan = decide_request(state, self.cluster.config, kube.now()), None
        status = request.status.but(observed_generation=request.generation)
        status.node_uid = status.node_uid or (state.node.uid if state.node else "")
        if state.own:
            status.run_id, status.started_at = state.own.first, status.started_at or kube.now()
        elif verdict.move in (Move.START, Move.RETURN):
            plan, why = await self._plan(request, returns=verdict.move is Move.RETURN)
            if plan:
                status.run_id, status.started_at = "", kube.now()
                status.earlier_run = state.latest_run
            else:
                verdict = RequestVerdict(Move.NOTHING, "Refused", why)
        status.conditions = request_conditions(state, verdict, kube.now())
        if (written := await write_request_status(kube, request, status)) is None:
            return None
        if plan:
            await self._start(request, plan)  # A later pass finds the run by the request's UID.
        elif state.own and verdict.move in (Move.ABORT, Move.RETURN):
            name, model = ("abort", Control) if verdict.move is Move.ABORT else (RETURN, Return)
            by = await self._starter.user(f"noderequest/{request.name}")
            await self._starter.signal(
                state.own, name, model(by=by, reason="its request was deleted")
            )
        return written

    async def _observe(self, request: RequestObject, others: list[RequestObject]) -> RequestState:
        cluster, name, status = self.cluster, request.spec.node, request.status
        workflow_id = request.kind.workflow_id(cluster.name, name)
        latest, own = await self._starter.run(workflow_id), None
        if status.run_id:
            own = (
                latest
                if latest and latest.first == status.run_id
                else await self._starter.run(workflow_id, status.run_id)
            )
        if latest and own is None and self._is_own(request, latest, others):
            own = latest
        stored, node = (
            await NODE_CLAIMS.read(cluster.kube, name),
            await read_node(cluster.kube, name),
        )
        is_taken = latest is not None and latest.open and own is None
        return RequestState(
            request,
            others,
            node,
            stored.value if stored else None,
            own,
            is_taken,
            latest.first if latest else "",
        )

    def _is_own(self, request: RequestObject, run: Run, others: list[RequestObject]) -> bool:
        """Requests share a drain, unless the last of them has gone and the node is coming back."""
        if run.status.request_uid == request.uid:
            return True
        holders = [each for each in others if each.status.run_id == run.first and not each.deleting]
        is_drain = all(each.spec.action == DRAIN for each in (request, *holders))
        return run.open and bool(holders) and is_drain

    async def _plan(self, request: RequestObject, returns: bool) -> tuple[Plan | None, str]:
        at, why = self._refused.get(request.uid, (0.0, ""))
        if why and time.monotonic() - at < _REFUSED_SECONDS:
            return None, why
        try:
            spec = request.spec.but(action=RETURN) if returns else request.spec
            if not (plan := await self._starter.plan(request_input(spec))).refusals:
                return plan, ""
            why = plan.refusals[0].message
        except (BadInput, Refused) as error:
            why = str(error)
        self._refused[request.uid] = time.monotonic(), why
        return None, why

    async def _start(self, request: RequestObject, plan: Plan) -> None:
        by = await self._starter.user(f"noderequest/{request.name}")
        reason = request.spec.reason or f"NodeRequest {request.name}"
        operation: NodeRequest = (
            removal_request(plan, plan.removals[0], by, reason)
            if plan.removals
            else maintenance_request(plan, plan.maintenances[0], by, reason)
        )
        await self._starter.start(operation.but(request_uid=request.uid))
