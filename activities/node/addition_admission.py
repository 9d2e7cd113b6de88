"""The start of `offramp add`, which has no group to decide whether the machine may join."""

from pydantic import Field
from temporalio import activity

from activities.node.admission import require_same_service
from activities.runtime import ActivityInput, ActivityLoop, define_activity
from activities.runtime.definition import CONTEXT
from activities.runtime.messages import StartResult
from activities.runtime.runs import is_closed
from activities.runtime.starts import require_start
from offramp.cluster.cluster import Cluster
from offramp.cluster.gates import why_gate_is_closed
from offramp.kube.records import ADDITION_RECORDS
from offramp.model.blocker import Blocker, Need
from offramp.model.claim import Holder
from offramp.model.controls import Approve
from offramp.model.grant import approving, releasing
from offramp.model.kubernetes import Role
from offramp.model.policy import WINDOW
from offramp.model.rollout import AdditionRecord, AdditionRequest, Joining
from offramp.operations.ownership import refuse_if_owned
from offramp.rules.etcd.quorum import why_none_may_join
from offramp.rules.node.hooks import release_command
from offramp.rules.node.joining import why_not_added
from offramp.rules.policy.approvals import approval_per, for_addition, why_approval_is_refused
from offramp.rules.policy.windows import why_closed
from offramp.rules.topology import Topology


class AdmitAdditionInput(ActivityInput):
    request: AdditionRequest
    released: list[str] = Field(default_factory=list)
    approval: Approve | None = None

    def overrides(self) -> set[str]:
        return {*map(releasing, self.released), *map(approving, filter(None, [self.approval]))}


@define_activity("admit-addition", waits_long=True)
async def admit_addition(
    cluster: Cluster, params: AdmitAdditionInput, loop: ActivityLoop
) -> StartResult:
    request, run, name = params.request, params.envelope.run, params.request.machine.node
    await require_same_service(cluster, request.expected, ())
    is_verified = await require_start(cluster, request, run)
    stored, topology = await ADDITION_RECORDS.read(cluster.kube, name), await cluster.topology()
    earlier = stored.value if stored else None
    if earlier and earlier.run == run:
        return StartResult(done=True, is_verified=is_verified)
    if earlier:
        by = earlier.joining.request.by
        await refuse_if_owned(cluster, activity.client(), request.workflow_id, earlier.run, by)
    is_shared = CONTEXT.get().is_shared
    if refusal := why_not_added(request, earlier, topology, cluster.config, is_shared):
        raise refusal
    loop.back_off(least=1, most=10)
    blockers = [] if earlier else await _restrictions(cluster, params)
    if not blockers and request.machine.role is Role.CONTROL_PLANE:
        topology = await cluster.with_etcd(topology)
        blockers += filter(None, [await _take_turn(cluster, params, topology, bool(earlier))])
    if blockers:
        await cluster.control_plane_lock.release(run)
        return StartResult(blockers=blockers)
    members = [member.id for member in topology.etcd.members] if topology.etcd else None
    new = Joining(request=request, node=name, members_before=members, decided_at=cluster.kube.now())
    record = AdditionRecord(
        run=run, joining=earlier.joining.but(request=request) if earlier else new
    )
    await loop.confirm()
    written = await ADDITION_RECORDS.write(cluster.kube, name, record, stored)
    return StartResult(done=written is not None, is_verified=is_verified)


async def _restrictions(cluster: Cluster, params: AdmitAdditionInput) -> list[Blocker]:
    config, request, name = cluster.config, params.request, params.request.machine.node
    blockers = []
    if approval_per(config.approvals, request.machine.role):
        proposal, given = for_addition(request), params.approval
        if not given or why_approval_is_refused(given.by, [request.by]):
            blockers.append(proposal.blocker(name, request.by))
    if WINDOW not in params.released:
        blockers += filter(
            None, [why_closed(config.windows, config.freezes, cluster.kube.now(), name)]
        )
    for gate in (each for each in config.gates if each.name not in params.released):
        if why := await why_gate_is_closed(cluster.kube, gate):
            remedy = f"To go on without it: {release_command(name, gate.name)} --reason <why>"
            message = f"gate {gate.name} is closed: {why}"
            blockers.append(Blocker(kind="gate", name=gate.name, message=message, remedy=remedy))
    return blockers


async def _take_turn(
    cluster: Cluster, params: AdmitAdditionInput, topology: Topology, has_begun: bool
) -> Blocker | None:
    lock, request = cluster.control_plane_lock, params.request
    if topology.etcd_error:
        raise topology.etcd_error
    if blocker := await lock.obstacle(params.envelope.run, is_closed):
        return blocker.but(kind="turn", needs=Need.TIME)
    if topology.etcd and not has_begun and (why := why_none_may_join(topology.etcd)):
        return Blocker(kind="etcd", name="join", message=why, remedy="See: offramp doctor")
    me = Holder(
        server=CONTEXT.get().temporal_address,
        workflow_id=activity.info().workflow_id or "",
        run=params.envelope.run,
        operation_id=request.operation_id,
        target=request.machine.node,
    )
    if await lock.take(me) is None:
        return Blocker(kind="turn", name=lock.name, message="another operation has the turn")
    return None
