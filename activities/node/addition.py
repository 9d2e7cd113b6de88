"""Creating a machine for a group, waiting for it to join, and rolling back if it does not."""

from datetime import timedelta

from activities.group.join_version import restore_join_version, set_join_version
from activities.node.claim import require_group
from activities.node.joining import close_own_addition, update_joining
from activities.runtime import ActivityInput, ActivityLoop, ActivityResult, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import read_node, set_metadata
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.model.base import Json, digest
from offramp.model.blocker import Blocker, Need
from offramp.model.claim import Claim
from offramp.model.duration import format_duration
from offramp.model.errors import Refused, RetryableError, Superseded
from offramp.model.grant import releasing
from offramp.model.kubernetes import Node, Role
from offramp.model.names import ZONE_LABEL, is_object_name
from offramp.model.node import MachineState, RemovalRequest
from offramp.model.provider import CREATE
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, RecordedNode
from offramp.model.status import InvolvedObject
from offramp.providers.provider import Action, Provider
from offramp.rules.node.hooks import release_command
from offramp.rules.node.joining import (
    belongs_to_another_machine,
    rollback_victim,
    why_api_server_differs,
    why_join_failed,
    why_not_joined,
)

_USUAL_JOIN = timedelta(minutes=10)


class AdditionInput(ActivityInput):
    request: AdditionRequest
    timed_out: bool = False
    """The join timed out. One more check is made, since the Offramp service may have been down."""


class CreateInput(AdditionInput):
    confirmed: bool = False
    """A person has confirmed that the machine exists."""

    def overrides(self) -> set[str]:
        return {releasing(CREATE)} if self.confirmed else set()


class JoinInput(AdditionInput):
    soaking: bool = False


class RollbackInput(AdditionInput):
    why: str


class JoinResult(ActivityResult):
    failed: str = ""
    subject: InvolvedObject | None = None
    rollback: RemovalRequest | None = None

    @property
    def is_urgent(self) -> bool:
        return super().is_urgent or bool(self.failed)


@define_activity("create-machine", waits_long=True)
async def create_machine(cluster: Cluster, params: CreateInput, loop: ActivityLoop) -> JoinResult:
    request, machine = params.request, params.request.machine
    provider = cluster.provider(request.provider, request.operation_id)
    details = {"template": request.template, "labels": request.labels, "group": request.group}
    action = Action(
        "create", machine, details=details | ({"host": request.host} if request.host else {})
    )
    joining = await update_joining(cluster, request)
    if joining.created or joining.failed:
        return JoinResult(done=True, failed=joining.failed)
    await loop.watch_node(machine.node)
    if params.confirmed:
        return await _record_creation(cluster, request, {})
    if joining.asked or params.timed_out:
        printed = await _find_existing(cluster, provider, action)
        if printed is not None:
            return await _record_creation(cluster, request, printed)
    if params.timed_out:
        return _timed_out(request, "it was never created")
    await set_join_version(cluster, request, loop)
    await update_joining(cluster, request, asked=True)
    await loop.confirm()
    reply = await provider.start(action)
    if reply.done:
        return await _record_creation(cluster, request, reply.fields)
    if reply.fields.get("final") is True:
        return JoinResult(failed=reply.message)
    await update_joining(cluster, request, asked=reply.outcome in ("cut-short", "needs-a-person"))
    loop.back_off(most=reply.retry_within)
    if reply.outcome == "not-yet":
        blocker = Blocker(kind="provider", name=CREATE, needs=Need.TIME, message=reply.message)
        return JoinResult(blockers=[blocker])
    remedy = f"Mend that, or roll it back: {request.abort_command}"
    if reply.outcome == "needs-a-person":
        remedy = f"Join it under that name, or: {release_command(machine.node, CREATE)}"
    blocker = Blocker(kind="provider", name=CREATE, message=reply.message, remedy=remedy)
    return JoinResult(blockers=[blocker])


async def _find_existing(cluster: Cluster, provider: Provider, action: Action) -> Json | None:
    """Returns the provider's fields if the machine exists although no create call succeeded."""
    polled = await provider.poll(action)
    exists = polled and polled.state in (MachineState.RUNNING, MachineState.OFF)
    if exists or await read_node(cluster.kube, action.machine.node):
        return polled.fields if polled else {}
    return None


async def _record_creation(cluster: Cluster, request: AdditionRequest, printed: Json) -> JoinResult:
    node = str(printed.get("node") or request.machine.node)
    provider_id = str(printed.get("providerID") or "")[:500]
    if not is_object_name(node):
        return JoinResult(failed="the provider printed a node that is not a Node's name")
    await update_joining(cluster, request, created=True, node=node, provider_id=provider_id)
    return JoinResult(done=True, notes=[f"provider {request.provider} created {node}"])


@define_activity("await-join", waits_long=True)
async def await_join(cluster: Cluster, params: JoinInput, loop: ActivityLoop) -> JoinResult:
    """Waits until the node has joined. With `soaking`, checks that it stays healthy."""
    request = params.request
    joining = await update_joining(cluster, request)
    # The watch only triggers a check. A failed join destroys the machine, so the read is fresh.
    await loop.watch_node(joining.node)
    node = await read_node(cluster.kube, joining.node)
    if node is None:
        why: str | None = f"Node {joining.node} has not registered"
    elif failed := await _why_failed(cluster, joining, node):
        return JoinResult(failed=failed)
    else:
        await _adopt_node(cluster, joining, node)
        topology = None
        if request.machine.role is Role.CONTROL_PLANE:
            loop.again_in(0.5)
            topology = await cluster.with_etcd(await cluster.topology())
            if topology.etcd_error:
                raise topology.etcd_error
            if failed := why_api_server_differs(request, node, topology):
                return JoinResult(failed=failed)
        why = why_not_joined(node, topology, stacked=joining.members_before is not None)
    if why is None:
        assert node is not None
        subject = InvolvedObject(kind="Node", name=node.name, uid=node.uid)
        return JoinResult(done=not params.soaking, subject=subject)
    if params.soaking:
        return JoinResult(failed=f"{why}, within minReady of joining")
    if params.timed_out:
        return _timed_out(request, why)
    blocker = Blocker(kind="join", name=joining.node, message=why)
    if joining.decided_at and cluster.kube.now() - joining.decided_at > _USUAL_JOIN:
        remedy = f"Look at the machine, or roll it back: {request.abort_command}"
        blocker = blocker.but(needs=Need.ATTENTION, remedy=remedy)
    return JoinResult(blockers=[blocker])


def _timed_out(request: AdditionRequest, why: str) -> JoinResult:
    timeout = format_duration(request.join_timeout)
    return JoinResult(failed=f"it did not join within {timeout} ({why})")


async def _why_failed(cluster: Cluster, joining: Joining, node: Node) -> str | None:
    if joining.node_uid is None:
        records = await GROUP_RECORDS.all(cluster.kube)
        if belongs_to_another_machine(joining, node, records):
            return f"the provider named Node {node.name}, which is another machine's"
    return why_join_failed(joining.request, joining.provider_id, node)


async def _adopt_node(cluster: Cluster, joining: Joining, node: Node) -> None:
    request = joining.request
    if joining.node_uid != node.uid:
        await update_joining(cluster, request, node_uid=node.uid)
    labels = dict(request.labels)
    if request.machine.zone and not node.zone:
        labels[ZONE_LABEL] = request.machine.zone
    if any(node.labels.get(key) != value for key, value in labels.items()):
        await set_metadata(cluster.kube, node, labels=labels)


@define_activity("enrol")
async def close_addition(
    cluster: Cluster, params: AdditionInput, loop: ActivityLoop
) -> ActivityResult:
    """Moves the node from `joining` to `nodes` in one write, so it always counts exactly once."""
    if not params.request.group:
        return await close_own_addition(cluster, params.request, params.envelope.run)

    def change(record: GroupRecord | None) -> GroupRecord:
        if record is None:
            raise Superseded(f"group {params.request.group} is gone")
        joining = record.joining.pop(params.request.machine.node, None)
        if joining and joining.node_uid and not joining.failed:
            template_hash = digest(params.request.template)
            record.nodes[joining.node_uid] = RecordedNode(
                name=joining.node, template_hash=template_hash, newcomer=True
            )
        return record

    if stored := await GROUP_RECORDS.read(cluster.kube, params.request.group):
        await require_group(cluster, stored.value)
    await GROUP_RECORDS.update(cluster.kube, params.request.group, change)
    return ActivityResult(done=True)


@define_activity("give-up-on-join")
async def prepare_rollback(
    cluster: Cluster, params: RollbackInput, loop: ActivityLoop
) -> JoinResult:
    """Stops the group, and writes a claim so that an ordinary removal cleans up the machine."""
    request = params.request
    joining = await update_joining(cluster, request, failed=params.why)

    def stop(record: GroupRecord | None) -> GroupRecord:
        assert record is not None
        return record.but(stopped=record.stopped or f"{joining.node} failed to join: {params.why}")

    if not request.group:
        await cluster.control_plane_lock.release(params.envelope.run)  # The removal needs it.
    elif not joining.interrupted:  # Otherwise it was already stopped, and may have been resumed.
        await GROUP_RECORDS.update(cluster.kube, request.group, stop)
    topology = await cluster.topology()
    if joining.members_before is not None:
        topology = await cluster.with_etcd(topology)
        if topology.etcd_error:
            raise topology.etcd_error
    try:
        victim = rollback_victim(joining, topology, await GROUP_RECORDS.all(cluster.kube))
    except Refused as refusal:
        raise RetryableError(refusal.cause, refusal.remedy) from None
    await restore_join_version(cluster, request, victim.name, loop)
    claim = Claim(operation_id=request.operation_id, victim=victim, is_rollback=True)
    await NODE_CLAIMS.update(cluster.kube, victim.target, lambda old: old or claim)
    reason = "it failed to join"
    rollback = RemovalRequest(
        cluster=request.cluster, target=victim.target, group=request.group or None, reason=reason
    )
    return JoinResult(done=True, rollback=rollback)
