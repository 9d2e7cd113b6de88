"""Starting the operations that a confirmed plan shows, or joining those that are running."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from offramp.kube.groups import read_groups, save_spec
from offramp.kube.records import BATCH_RECORDS, GROUP_RECORDS, NODE_CLAIMS
from offramp.model.base import Request
from offramp.model.controls import Control, Return, checked, require_reasons
from offramp.model.errors import BadInput, Refused
from offramp.model.group import NodeGroup
from offramp.model.kinds import BATCH, MAINTENANCE, REMOVAL, ROLLOUT, Kind
from offramp.model.limits import Limits
from offramp.model.maintenance import MaintenanceRequest, Work
from offramp.model.names import Target
from offramp.model.node import Expected, NodeRequest
from offramp.model.plan import Plan, PlannedDrain
from offramp.model.policy import WINDOW
from offramp.model.rollout import Confirmation, GroupRecord, RolloutRequest
from offramp.model.wording import join_some, one_line
from offramp.operations.connections import Connections
from offramp.operations.ownership import abandoned_run
from offramp.operations.sequence import NodeSequence
from offramp.rules.node.availability import describe_claim
from offramp.rules.node.hooks import skip_command
from offramp.rules.node.request import batch_request, maintenance_request, removal_request
from offramp.temporal.handle import Operation
from offramp.temporal.operations import CHANGED, describe
from offramp.work.kinds import kind_of

Each = TypeVar("Each", bound=PlannedDrain)


@dataclass(frozen=True)
class Asked:
    """Who starts an operation and why, and the exceptions that they make for it."""

    by: str
    reason: str
    waived: dict[str, Control]

    @staticmethod
    async def of(connections: Connections, reason: str | None, ignore_window: bool) -> "Asked":
        by, reason = await connections.user(), one_line(reason or "")
        require_reasons(waived := {WINDOW: Control(by=by, reason=reason)} if ignore_window else {})
        return Asked(by, reason, waived)


async def start_removals(
    connections: Connections, plan: Plan, asked: Asked, after: Sequence[Operation] = ()
) -> list[Operation]:
    _check(plan)
    resumed = [removal.victim.target for removal in plan.removals if removal.resumes]
    abandoned, started = await _abandoned_runs(connections, REMOVAL, resumed), {}
    sequence = await _sequence(connections, plan, REMOVAL, after)
    for removal in _begun_first(plan.removals):
        request = removal_request(plan, removal, asked.by, asked.reason).but(waived=asked.waived)
        request.expected.abandoned_run = abandoned.get(request.target)
        started[request.target] = await _join_or_start(
            connections, request, removal, asked, sequence
        )
    return [started[removal.victim.target] for removal in plan.removals]


async def start_rollout(
    connections: Connections, plan: Plan, group: NodeGroup, seen: Confirmation, asked: Asked
) -> Operation:
    _check(plan)
    name, spec, kube = group.name, group.spec, (await connections.cluster()).kube
    assert spec is not None
    (abandoned,) = (await _abandoned_runs(connections, ROLLOUT, [f"group/{name}"])).values()
    existing = (await read_groups(kube)).get(name)
    is_object = bool(existing and existing.uid)
    if existing and is_object:
        await save_spec(kube, existing, spec)

    def confirm(old: GroupRecord | None) -> GroupRecord:
        record = (old or GroupRecord(name=name)).resumed(seen)
        record.await_shutdown, record.surge = plan.await_shutdown, plan.surge
        record.by, record.reason, record.waived = asked.by, asked.reason, asked.waived
        record.run = "" if record.run == abandoned else record.run
        return record if is_object else record.but(spec=spec)

    await GROUP_RECORDS.update(kube, name, confirm)
    return await _start(connections, RolloutRequest(cluster=plan.cluster, group=name), CHANGED)


async def start_maintenances(
    connections: Connections, plan: Plan, asked: Asked, force: bool
) -> list[Operation]:
    _check(plan)
    returned = None
    if plan.work and kind_of(plan.work).only_returns:
        returned = checked(Return, {"force": force, "reason": asked.reason or None, "by": asked.by})
    resumed = [each.victim.target for each in plan.maintenances if each.resumes]
    abandoned, started = await _abandoned_runs(connections, MAINTENANCE, resumed), {}
    sequence = None if returned else await _sequence(connections, plan, MAINTENANCE)
    for planned in _begun_first(plan.maintenances):
        request = maintenance_request(plan, planned, asked.by, asked.reason).but(
            returned=returned, waived=asked.waived
        )
        request.expected.abandoned_run = abandoned.get(request.target)
        if (
            returned
            and planned.resumes
            and (joined := await _join(connections, request, Limits(), asked))
        ):
            await joined.return_to_service(returned.reason, force=force)
            started[request.target] = joined
            continue
        if planned.resumes and not returned:
            await _require_same_work(connections, request)
        started[request.target] = await _join_or_start(
            connections, request, planned, asked, sequence
        )
    return [started[planned.victim.target] for planned in plan.maintenances]


async def start_batch(connections: Connections, plan: Plan, asked: Asked) -> Operation:
    request, kube = (
        batch_request(plan, asked.by, asked.reason).but(waived=asked.waived),
        (await connections.cluster()).kube,
    )
    target = f"batch/{request.name}"
    (abandoned,) = (await _abandoned_runs(connections, BATCH, [target])).values()
    stored = await BATCH_RECORDS.read(kube, request.name)
    if stored and (
        running := await _join(connections, request, Limits(), replace(asked, waived={}))
    ):
        record = stored.value
        theirs, ours = record.spec.goal, request.spec.goal
        if not _may_join(ours, theirs) or request.nodes.keys() - record.uids:
            remedy = f"Give this one a --name, or follow that one: offramp status {target} --watch"
            raise BadInput(f"{target} is running, with other nodes or other work", remedy)
        due = {*record.pending.values(), *(each.name for each in record.running.values())}
        if names := due.intersection(plan.excluded):
            cause = f"{target} is running, and still has {join_some(names)} to do"
            raise BadInput(cause, f"To leave it out: {skip_command(min(names))}")
        return await _join(connections, request, request.limits, asked) or running
    _check(plan)
    request.spec.expected.abandoned_run = abandoned
    return await _start(connections, request)


async def start_addition(connections: Connections, plan: Plan, asked: Asked) -> Operation:
    _check(plan)
    request = plan.additions[0].request
    assert request is not None
    expected = Expected(cluster_uid=plan.cluster_uid, restrictions=plan.assumed)
    request = request.but(by=asked.by, reason=asked.reason, waived=asked.waived, expected=expected)
    return await _join(connections, request, Limits(), asked) or await _start(connections, request)


def _begun_first(nodes: Sequence[Each]) -> list[Each]:
    """A node that is out already must not wait for others, which would wait for it in turn."""
    return sorted(nodes, key=lambda planned: not planned.resumes)


async def _sequence(
    connections: Connections, plan: Plan, kind: Kind, after: Sequence[Operation] = ()
) -> NodeSequence | None:
    targets = [each.victim.target for each in (*plan.removals, *plan.maintenances)]
    ids = [
        *(each.workflow_id for each in after),
        *(kind.workflow_id(plan.cluster, t) for t in targets),
    ]
    if len(ids) == 1:
        return None
    sequence = NodeSequence(
        await (await connections.session()).client(), plan.max_unavailable, len(ids)
    )
    await sequence.begin_with(ids)
    return sequence


async def _join_or_start(
    connections: Connections,
    request: NodeRequest,
    planned: PlannedDrain,
    asked: Asked,
    sequence: NodeSequence | None,
) -> Operation:
    joined = await _join(connections, request, request.limits, asked) if planned.resumes else None
    if sequence and not planned.resumes:
        request = sequence.placed(request, planned.victim.control_plane)
    operation = joined or await _start(connections, request)
    if sequence:
        await sequence.add(operation.workflow_id, planned.victim.control_plane)
    return operation


def _may_join(ours: Work, running: Work) -> bool:
    # An operation of release 0.2 does not say which command it runs.
    return (
        kind_of(ours).is_same(running.but(command=running.command or ours.command))
        and not ours.restart
    )


async def _require_same_work(connections: Connections, request: MaintenanceRequest) -> None:
    """Following a maintenance that does something else would report its result as this one's."""
    claim = await NODE_CLAIMS.read((await connections.cluster()).kube, name := request.target)
    state = claim.value.maintenance if claim else None
    if claim and state and not _may_join(request.work, state.work):
        run = await describe(await (await connections.session()).client(), request.workflow_id)
        if run and run.close_time is None:
            cause = f"{name} is taken: {describe_claim(claim.value)}"
            raise BadInput(cause, f"Let it finish, or: offramp abort {name}")


def _check(plan: Plan) -> None:
    if plan.refusals:
        raise Refused(plan.refusals[0].message)


async def _abandoned_runs(
    connections: Connections, kind: Kind, targets: list[str]
) -> dict[str, str | None]:
    client = await (await connections.session()).client(await connections.launch())
    cluster = await connections.cluster()
    runs = (abandoned_run(cluster, client, Target.parse(each), kind) for each in targets)
    return dict(zip(targets, await asyncio.gather(*runs), strict=True))


async def _join(
    connections: Connections, request: Request, limits: Limits, asked: Asked
) -> Operation | None:
    """If the operation is running, gives it these limits and exceptions, and returns it."""
    session = await connections.session()
    run = await describe(await session.client(), request.workflow_id)
    if run is None or run.close_time:
        return None
    operation = Operation(session, run.id)
    if given := limits.model_dump(exclude_none=True):
        await operation.set_timeouts(reason=asked.reason or None, **given)
    for name in asked.waived.keys() & set(connections.settings.config.waivable):
        await operation.release(name, asked.reason)
    return operation


async def _start(
    connections: Connections, request: Request, signal: str | None = None
) -> Operation:
    session = await connections.session()
    return Operation(session, await session.start(request, await connections.launch(), signal))
