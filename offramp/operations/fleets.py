"""Planning and starting a run through a fleet, and looking at all its clusters side by side."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from temporalio.client import Client

from offramp.files.fleet import FleetMember, load_fleet, require_distinct
from offramp.files.settings import Settings
from offramp.local.concurrency import gather_some
from offramp.model.backup import BackupInput
from offramp.model.config import Config
from offramp.model.control_plane import BACKUP
from offramp.model.errors import BadInput, OfframpError, Refused, RetryableError
from offramp.model.fleet import (
    ClusterPlan,
    FleetCluster,
    FleetPlan,
    FleetRequest,
    FleetWork,
    Stage,
    Turn,
    identity_of,
)
from offramp.model.fleet_progress import StageRow
from offramp.model.grant import FROM_PARENT, for_turn
from offramp.model.kinds import FLEET
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.overview import Overview
from offramp.model.plan import Plan
from offramp.model.planning import PlanRequest
from offramp.model.wording import count
from offramp.operations.connections import Connections
from offramp.operations.fleet_planning import FleetPlanner
from offramp.operations.planning import get_plan
from offramp.operations.starting import Asked
from offramp.rules.fleet import take_in_earlier_run, work_digest
from offramp.temporal.connection import configured
from offramp.temporal.embedded import Launch
from offramp.temporal.handle import Operation
from offramp.temporal.operations import TemporalError, describe, pollers
from offramp.temporal.statuses import full_status

T = TypeVar("T")
_AT_ONCE = 32
_BEGIN_WITHIN = timedelta(seconds=10)
_GLANCE_BEGINS_WITHIN, _GLANCE_SECONDS = timedelta(seconds=3), 10


class FleetConnections:
    def __init__(self, file: Path, cleanup: AsyncExitStack) -> None:
        self.stages, self.members = load_fleet(file)
        self._cleanup = cleanup
        self._own = Connections(Settings(Config()), cleanup)
        self._planner: FleetPlanner | None = None

    async def side_by_side(
        self, ask: Callable[[Connections], Awaitable[T]], planner: FleetPlanner | None = None
    ) -> list[tuple[FleetMember, T | OfframpError]]:
        """Each cluster's connections are closed as soon as it has answered."""

        async def answer(member: FleetMember) -> tuple[FleetMember, T | OfframpError]:
            try:
                async with AsyncExitStack() as cleanup:
                    return member, await ask(Connections(member.settings, cleanup, planner))
            except OfframpError as error:
                return member, error

        return await gather_some(map(answer, self.members), _AT_ONCE)

    async def overview(self) -> list[Overview]:
        client = await self._shared_client(must_be_served=False)

        async def look(connections: Connections) -> Overview | None:
            try:
                async with asyncio.timeout(_GLANCE_SECONDS):
                    return (await get_plan(connections, PlanRequest(overview=True))).overview
            except TimeoutError:
                raise RetryableError("it does not answer") from None

        rows = []
        for member, found in await self.side_by_side(
            look, FleetPlanner(client, _GLANCE_BEGINS_WITHIN)
        ):
            if not isinstance(found, Overview):
                name = member.settings.config.cluster or Path(member.label).stem
                found = Overview(cluster=name, error=found.cause if found else "it gave no answer")
            rows.append(found.but(file=member.label, stage=member.stage.name))
        return rows

    async def plan(self, ask: Callable[[Connections], Awaitable[Plan]]) -> FleetPlan:
        self._planner = FleetPlanner(await self._shared_client(must_be_served=True), _BEGIN_WITHIN)
        answers = await self.side_by_side(ask, self._planner)
        plans = [(member, each) for member, each in answers if isinstance(each, Plan)]
        require_distinct(((member, each.cluster_uid) for member, each in plans), "UID")
        require_distinct(((member, each.cluster) for member, each in plans), "name")
        if not plans and isinstance(error := answers[0][1], BadInput):
            raise error
        clusters = [
            ClusterPlan(file=m.label, stage=m.stage.name, plan=each)
            if isinstance(each, Plan)
            else ClusterPlan(file=m.label, stage=m.stage.name, error=str(each))
            for m, each in answers
        ]
        plan = _fleet_plan(self.stages, clusters)
        await self._take_in_earlier_run(plan)
        return plan

    async def start(self, plan: FleetPlan, reason: str | None, ignore_window: bool) -> Operation:
        session, workflow_id = self._own.fleet_session(plan.name), FLEET.workflow_id("", plan.name)
        if plan.is_running:
            return Operation(session, workflow_id)
        if plan.refusals:
            raise Refused(f"{plan.refusals[0].file}: {plan.refusals[0].refusal}")
        clusters = [_as_confirmed(each) for each in plan.clusters]
        needing = self._planner.needing_grants if self._planner else set()
        own = {
            c.name: Connections(m.settings, self._cleanup)
            for m, c in zip(self.members, clusters, strict=True)
        }
        asking = own[min(needing)] if needing else own[clusters[0].name]
        asked = await Asked.of(asking, reason, ignore_window)
        work = plan.work.but(by=asked.by, reason=asked.reason, waived=asked.waived)
        for cluster in (each for each in clusters if each.name in needing):
            cluster.grant = uuid.uuid4().hex
        await gather_some(
            own[each.name].grant(each.grant, for_turn(Turn.of(plan.name, each, work), plan.summary))
            for each in clusters
            if each.grant
        )
        about = {"name": plan.name, "what": plan.summary, "work": work, "stages": plan.stages}
        request = FleetRequest(
            cluster="", clusters=clusters, grant=FROM_PARENT * bool(needing), **about
        )
        launch = await _launch(own) if session.embedded else None
        return Operation(session, await session.start(request, launch))

    async def _shared_client(self, must_be_served: bool) -> Client | None:
        if configured() is None:
            return None
        if await pollers(client := await self._own.fleet_session("").client(), ""):
            return client
        if must_be_served:
            raise TemporalError("no service polls this Temporal", "Start one: offramp worker")
        return None

    async def _take_in_earlier_run(self, plan: FleetPlan) -> None:
        if not (session := self._own.fleet_session(plan.name)).may_have_operations or not plan.name:
            return
        if (run := await describe(client := await session.client(), f"fleet/{plan.name}")) is None:
            return
        earlier, given = await full_status(client, run), plan.work.maintenance
        plans = [each.plan for each in plan.clusters if each.plan]
        work = work_digest(plan.work, (identity_of(each.work) for each in plans))
        if run.close_time is None:
            theirs = {each.uid for each in earlier.fleet.clusters} if earlier.fleet else set()
            is_same = earlier.fleet and earlier.fleet.work == work and not (given and given.restart)
            if not (is_same and theirs.issuperset(each.cluster_uid for each in plans)):
                remedy = f"Give this one a --name, or see: offramp status {earlier.target}"
                raise BadInput(
                    f"{earlier.target} is running, with other clusters or other work", remedy
                )
            plan.is_running = True
        else:
            take_in_earlier_run(plan, earlier, work, datetime.now(UTC) - run.close_time)


def _fleet_plan(stages: list[Stage], clusters: list[ClusterPlan]) -> FleetPlan:
    first = next((each.plan for each in clusters if each.plan), None)
    asked, where = first.asked if first else None, count(len(clusters), "cluster")
    name, summary, work = "", f"Plan {where}", FleetWork()
    if isinstance(asked, BackupInput):
        name, summary, work = BACKUP, f"Back up etcd in {where}", FleetWork(backup_to=asked.to)
    elif first and first.work and first.batch and isinstance(asked, MaintenanceInput):
        goal = first.work.but(version=asked.version or "")
        name, summary = first.batch.name, goal.describe(f"the nodes of {where}")
        work = FleetWork(maintenance=asked)
    elif first:
        raise BadInput(
            "a fleet takes a reboot, an action, an upgrade, or work on the control plane"
        )
    rows = [
        StageRow(name=s.name, soak=s.soak, max_parallel=s.max_parallel, needs_approval=s.approval)
        for s in stages
    ]
    return FleetPlan(name=name, summary=summary, work=work, stages=rows, clusters=clusters)


def _as_confirmed(cluster: ClusterPlan) -> FleetCluster:
    plan = cluster.plan
    assert plan is not None
    return FleetCluster(
        name=plan.cluster,
        uid=plan.cluster_uid,
        stage=cluster.stage,
        file=cluster.file,
        work=identity_of(plan.work),
        done_before=cluster.done_before,
        earlier_baseline=cluster.earlier_baseline,
        goes_on=bool(plan.batch and plan.batch.done_before),
    )


async def _launch(clusters: dict[str, Connections]) -> Launch:
    launches = await gather_some(each.own_launch() for each in clusters.values())
    named = [e.but(config=e.config.but(cluster=n)) for n, e in zip(clusters, launches, strict=True)]
    about = {"kubeconfigs": os.environ.get("KUBECONFIG", ""), "release": launches[0].release}
    return Launch(cluster_uid="", config=Config(), fleet=named, **about)
