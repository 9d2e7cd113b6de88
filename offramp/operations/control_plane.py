"""Choosing who works on the control plane: the service, or in an outage the command itself."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from temporalio.service import RPCError

from offramp.cluster.backup_plan import plan_backup
from offramp.cluster.backups import take_backup
from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import PlanOptions, never_ended
from offramp.kube.records import OWN_RUNS
from offramp.local.processes import whoami
from offramp.model.backup import BackupInput, BackupRequest
from offramp.model.control_plane import BACKUP, DEFRAGMENT, RECOVER, RENEW
from offramp.model.errors import BadInput, OfframpError, Refused, RetryableError
from offramp.model.history import History
from offramp.model.kinds import WorkflowId
from offramp.model.names import Target
from offramp.model.plan import Plan
from offramp.model.planning import PlanRequest
from offramp.model.status import State, Status
from offramp.model.wording import one_line
from offramp.operations.connections import Connections
from offramp.operations.planning import get_plan
from offramp.operations.starting import Asked
from offramp.outage.expired import renew_expired
from offramp.outage.no_space import make_space, plan_no_space
from offramp.outage.own_run import OwnRun
from offramp.outage.recovery import recover
from offramp.temporal.connection import configured
from offramp.temporal.embedded import Embedded
from offramp.temporal.handle import Operation
from offramp.temporal.operations import OPEN, describe, executions
from offramp.tracing import span

_TEMPORAL_SECONDS = 20


async def plan_backup_of_etcd(connections: Connections, given: BackupInput) -> Plan:
    """Only the user's own rights may send every Secret to a place that a shared service lacks."""
    if given.to and not connections.planner and not (await connections.session()).embedded:
        here = PlanOptions("", never_ended, is_shared=False)
        plan = await plan_backup(await connections.cluster(), given, here)
        return plan.but(runs_here=BACKUP)
    return (await get_plan(connections, PlanRequest(backup=given))).plan


async def plan_if_out_of_space(connections: Connections) -> Plan | None:
    cluster = await connections.cluster()
    topology = await cluster.with_etcd(await cluster.topology())
    is_full = topology.etcd and topology.etcd.is_out_of_space
    return await plan_no_space(cluster, topology) if is_full else None


async def start_backup(connections: Connections, plan: Plan, asked: Asked) -> Operation:
    request = BackupRequest(
        cluster=plan.cluster,
        to=plan.backup_place or "",
        cluster_uid=plan.cluster_uid,
        by=asked.by,
        reason=asked.reason,
    )
    session, launch = await connections.session(), await connections.launch()
    run = await describe(await session.client(launch), request.workflow_id)
    if run and run.close_time is None:
        raise BadInput("a backup is running", "See: offramp status etcd/backup --watch")
    return Operation(session, await session.start(request, launch))


async def run_here(
    connections: Connections, plan: Plan, reason: str, show: Callable[[Status], None]
) -> Status:
    if plan.refusals:
        raise Refused(plan.refusals[0].message)
    cluster = await connections.cluster_even_if_down()
    by = await connections.user() if cluster.uid else whoami()
    run = OwnRun(plan, by, one_line(reason), show)
    works: dict[str, Callable[[Cluster, Plan, OwnRun], Awaitable[None]]] = {
        RECOVER: partial(recover, end_operations=partial(_end_operations, connections, plan)),
        DEFRAGMENT: make_space,
        RENEW: renew_expired,
        BACKUP: _back_up,
    }
    if (work := works.get(plan.runs_here)) is None:
        raise BadInput("the service follows that plan", "Pass it to maintain or to back_up.")
    try:
        with span(plan.runs_here):
            await work(cluster, plan, run)
    except Refused as refusal:
        run.end(State.REFUSED, str(refusal))
    except OfframpError as error:
        run.end(State.FAILED, f"{str(error).rstrip('.')}. To go on, run the command again")
    return run.status


async def _back_up(cluster: Cluster, plan: Plan, run: OwnRun) -> None:
    run.enter(BACKUP)
    taken = await take_backup(cluster, plan.backup_place or "")
    for note in taken.notes:
        run.note(note)
    run.status.warnings += taken.warnings
    run.end(State.SUCCEEDED, f"the backup is {taken.info.path}")
    with suppress(RetryableError):
        await run.store(cluster)


async def _end_operations(connections: Connections, plan: Plan) -> list[str]:
    """The cluster's own service can be reached only once the API is back."""
    ended, cluster = [], await connections.cluster_even_if_down()
    if not (cluster.uid or configured() or Embedded(plan.cluster).open_marker.exists()):
        return []
    with suppress(OfframpError, RPCError, TimeoutError):
        async with asyncio.timeout(_TEMPORAL_SECONDS):
            if not (session := await connections.session()).may_have_open_operations:
                return []
            client = await session.client()
            async for each in executions(client, await connections.cluster_name(), OPEN):
                with suppress(RPCError):
                    await client.get_workflow_handle(each.id).terminate(reason="etcd was restored")
                    ended.append(WorkflowId.parse(each.id).target)
    return ended


async def with_own_runs(
    connections: Connections,
    history: History,
    target: Target | None,
    since: timedelta | None,
    forced: bool,
) -> History:
    """Adds what commands have done themselves, if the API answers."""
    stored = None
    with suppress(OfframpError, TimeoutError):
        async with asyncio.timeout(_TEMPORAL_SECONDS / 4):
            stored = await OWN_RUNS.read((await connections.cluster()).kube, "own")
    own = [
        run
        for run in (stored.value.runs if stored else ())
        if (target is None or run.target == str(target))
        and not (since and run.finished_at and datetime.now(UTC) - run.finished_at > since)
        and (not forced or any(each.is_forced for each in run.overrides))
    ]
    return history.but(runs=sorted([*history.runs, *own], key=lambda run: run.started_at))
