"""What a fleet's run asks of one cluster. Each runs on that cluster's own service."""

from contextlib import suppress
from datetime import datetime
from functools import partial

from pydantic import Field
from temporalio import activity

from activities.node.admission import require_same_service
from activities.runtime import ActivityInput, ActivityLoop, ActivityResult, define_activity
from activities.runtime.definition import CONTEXT
from activities.runtime.grants import HOW_TO_GRANT, why_grant_is_not_used
from activities.runtime.messages import StartResult
from activities.runtime.runs import latest_run
from offramp.cluster.cluster import Cluster
from offramp.cluster.gates import why_gate_is_closed
from offramp.cluster.planning import PlanOptions
from offramp.cluster.plans import make_plan
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import BATCH_RECORDS, TURNS
from offramp.local.processes import this_host
from offramp.model.backup import BackupInput, BackupRequest
from offramp.model.batch import BatchRequest
from offramp.model.blocker import Blocker
from offramp.model.errors import BadInput, Refused, RetryableError
from offramp.model.fleet import Turn, TurnRecord, identity_of
from offramp.model.fleet_progress import Baseline
from offramp.model.grant import START, content_digest, turn_content
from offramp.model.kinds import BATCH
from offramp.model.names import Target, shortened
from offramp.model.node import Expected
from offramp.model.plan import Plan
from offramp.model.planning import PlanRequest
from offramp.model.status import State
from offramp.model.wording import one_line
from offramp.operations.planning import batch_ended
from offramp.rules.display import is_progress
from offramp.rules.fleet import UNWELL, versions_of, why_not_well
from offramp.rules.node.request import batch_request
from offramp.temporal.operations import describe, is_open, pollers, remembered_status
from offramp.temporal.statuses import final_status

_WATCH_SECONDS, _FOLLOW_SECONDS = 10, 1
_MOST_NOT_READY = 50


class TurnInput(ActivityInput):
    turn: Turn
    grant: str


class TurnResult(ActivityResult):
    batch: BatchRequest | None = None
    backup: BackupRequest | None = None
    baseline: Baseline | None = None
    versions: list[str] = Field(default_factory=list)
    failure: str = ""


class FollowInput(ActivityInput):
    workflow_id: str
    run: str
    shown: str


class FollowResult(ActivityResult):
    message: str = ""
    has_succeeded: bool = False
    has_news: bool = False
    versions: list[str] = Field(default_factory=list)

    @property
    def is_urgent(self) -> bool:
        return super().is_urgent or self.has_news


class WatchInput(ActivityInput):
    uid: str
    baseline: Baseline
    well_since: datetime | None
    keeps_watching: bool
    """If true, it returns only with a fault."""


@define_activity("admit-to-fleet", waits_long=True)
async def admit(cluster: Cluster, params: TurnInput, loop: ActivityLoop) -> StartResult:
    """A grant lapses after an hour, and the cluster's turn may be weeks away."""
    await _require_grant(cluster, params)
    return StartResult(done=True, is_verified=cluster.config.needs_grants)


async def _require_grant(cluster: Cluster, params: TurnInput) -> None:
    turn, run = params.turn, params.envelope.run
    await require_same_service(cluster, Expected(cluster_uid=turn.uid), ())
    if cluster.config.needs_grants:
        about = START, turn_content(turn), turn.work.by, run, START
        if why := await why_grant_is_not_used(cluster, params.grant, *about):
            raise Refused(f"it was not started: {why}", HOW_TO_GRANT)


@define_activity("plan-turn", waits_long=True)
async def plan_turn(cluster: Cluster, params: TurnInput, loop: ActivityLoop) -> TurnResult:
    await _require_grant(cluster, params)
    turn, given, client = params.turn, params.turn.work.maintenance, activity.client()
    target = Target.parse(f"batch/{given.batch_name}" if given else "etcd/backup")
    if (other := await latest_run(shortened(target.workflow_id(cluster.name)))) and other.open:
        loop.again_in(2)
        message, remedy = f"another {target} is running", f"See: offramp status {target}"
        return TurnResult(
            blockers=[Blocker(kind="turn", name=str(target), message=message, remedy=remedy)]
        )
    context, topology = CONTEXT.get(), await cluster.topology()
    not_ready = [node.name for node in topology.nodes if not node.ready][:_MOST_NOT_READY]
    baseline = Baseline(at=cluster.kube.now(), not_ready=not_ready)
    result = TurnResult(done=True, baseline=baseline, versions=versions_of(topology))
    options = PlanOptions(
        context.temporal_address,
        partial(batch_ended, client, cluster.name),
        has_own_disk=all(
            each.endswith(this_host()) for each in await pollers(client, cluster.name)
        ),
        is_shared=context.is_shared,
    )
    if given and turn.goes_on:  # However long the stages before this one have taken.
        given = given.but(go_on=True)
    backup = None if given else BackupInput(to=turn.work.backup_to)
    try:
        asked = PlanRequest(maintenance=given, backup=backup, surge=bool(given and given.surge))
        plan = (await make_plan(cluster, asked, options)).plan
    except (BadInput, Refused) as error:
        return result.but(failure=str(error))
    if failure := _why_not_as_confirmed(plan, turn):
        return result.but(failure=failure)
    by, reason = turn.work.by, turn.work.reason or f"fleet/{turn.fleet}"
    if plan.backup_place:
        about = {"cluster": cluster.name, "cluster_uid": cluster.uid, "by": by, "reason": reason}
        result.backup = BackupRequest(to=plan.backup_place, **about)
    elif plan.maintenances:
        result.batch = batch_request(plan, by, reason).but(waived=turn.work.waived)
        result.batch.spec.expected.abandoned_run = await _closed_run(cluster, target.name)
    if cluster.config.needs_grants and (request := result.batch or result.backup):
        digest = content_digest(START, request.content())
        record = TurnRecord(fleet=turn.fleet, grant=params.grant, request=digest)
        await TURNS.update(cluster.kube, turn.fleet, lambda _: record)
    return result


def _why_not_as_confirmed(plan: Plan, turn: Turn) -> str:
    if plan.refusals:
        return plan.refusals[0].message
    if identity_of(plan.work) != turn.identity:
        return "its service now has another command for this work than the plan showed"
    if plan.left_out and not plan.maintenances:
        return f"{min(plan.left_out)} cannot be done: {plan.left_out[min(plan.left_out)]}"
    return ""


async def _closed_run(cluster: Cluster, name: str) -> str | None:
    stored = await BATCH_RECORDS.read(cluster.kube, name)
    run, workflow_id = stored.value.run if stored else "", BATCH.workflow_id(cluster.name, name)
    return run if run and await is_open(activity.client(), workflow_id, run) is False else None


@define_activity("follow-turn", waits_long=True)
async def follow(cluster: Cluster, params: FollowInput, loop: ActivityLoop) -> FollowResult:
    """A workflow that has continued as new can no longer await its child, so this looks it up."""
    client = activity.client()
    run = await describe(client, params.workflow_id)
    if run and run.raw_info.first_run_id != params.run:
        run = await describe(client, params.workflow_id, params.run)
    if run is None:
        return FollowResult(done=True, message="Temporal no longer knows its run")
    if run.close_time is None:
        status = await remembered_status(run)
        message = status.progress.but(seconds_left=None).describe() if status.progress else ""
        waits = [each for each in status.blockers if not is_progress(each)][:1]
        if status.state is State.PAUSED:
            resume = f"To go on: offramp resume {status.target}"
            waits = [Blocker(kind="pause", name="pause", message="it is paused", remedy=resume)]
        loop.again_in(_FOLLOW_SECONDS)
        return FollowResult(blockers=waits, message=message, has_news=message != params.shown)
    status = await final_status(client, run)
    message = one_line(status.message.partition(". To go on")[0], 300)
    result = FollowResult(done=True, message=message, has_succeeded=status.state is State.SUCCEEDED)
    with suppress(RetryableError):  # The soak will show that.
        result.versions = versions_of(await cluster.topology())
    return result


@define_activity("watch-cluster", waits_long=True)
async def watch(cluster: Cluster, params: WatchInput, loop: ActivityLoop) -> ActivityResult:
    """Any error becomes a blocker, so a cluster that cannot be reached is not well."""
    await require_same_service(cluster, Expected(cluster_uid=params.uid), ())
    if params.keeps_watching:
        await loop.watch(ALL_NODES, lambda node: not node.ready)
    topology = await cluster.with_etcd(await cluster.topology())
    why = why_not_well(topology, params.baseline, params.well_since)
    for gate in cluster.config.gates:
        if not why and (closed := await why_gate_is_closed(cluster.kube, gate)):
            why = f"gate {gate.name} is closed: {closed}"
    loop.again_in(2 if why else _WATCH_SECONDS)
    blockers = [Blocker(kind=UNWELL, name=cluster.name, message=why)] if why else []
    return ActivityResult(done=not (why or params.keeps_watching), blockers=blockers)
