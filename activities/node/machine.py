"""Destroying the machine, and deleting its Node."""

from activities.node.claim import require_claim, update_claim
from activities.node.cordon import changes_since_drain
from activities.node.permission import require_permission
from activities.runtime import ActivityLoop, ActivityResult, VictimInput, blocked, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube import nodes
from offramp.model.node import MachineState
from offramp.model.provider import DESTROY
from offramp.providers.provider import Action
from offramp.rules.node.hooks import release_command
from offramp.rules.node.last_checks import machine_is_gone, rejoined
from offramp.rules.node.shutdown import left_running


async def _commit_if_unchanged(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult | None:
    """Checks again what earlier steps established. Returns None if it is safe to go on."""
    victim, claim = params.victim, await require_claim(cluster, params)
    await require_permission(cluster, params, claim, loop)
    blockers = await changes_since_drain(cluster, params, claim, loop)
    if claim.committed:  # A hook can no longer block the removal, but a new pod still does.
        blockers = [blocker for blocker in blockers if blocker.kind != "hook"]
    if claim.member_gone and not victim.owner:
        topology = await cluster.topology()
        if topology.distribution.rejoins:
            blockers += filter(None, [rejoined(victim, await cluster.with_etcd(topology))])
    if blockers:
        loop.back_off(most=5)
        return ActivityResult(blockers=blockers, reversible_again=not claim.committed)
    if not claim.committed:
        await update_claim(cluster, params, committed=True)
    return None


@define_activity("destroy-machine", waits_long=True)
async def destroy_machine(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    victim = params.victim
    provider = cluster.provider(victim.provider or "", params.operation_id)
    action, release = Action("destroy", victim.machine), release_command(victim.target, DESTROY)
    if obstacle := await _commit_if_unchanged(cluster, params, loop):
        return obstacle
    node = await nodes.read_node(cluster.kube, victim.name)
    if node and node.uid != victim.node_uid:
        # A provider may find the machine by name, and would then destroy the new one.
        if (polled := await provider.poll(action)) and polled.state is MachineState.ABSENT:
            return ActivityResult(done=True)
        loop.back_off(most=30)
        message = f"another Node now has the name {victim.name}, so the provider is not called"
        remedy = f"Destroy the old machine by hand, then: {release}"
        return blocked("provider", DESTROY, message, remedy)
    await loop.confirm()
    reply = await provider.start(action)
    polled = reply if reply.state is MachineState.ABSENT else await provider.poll(action)
    alive = node is not None and not reply.done and await nodes.kubelet_is_alive(cluster.kube, node)
    if machine_is_gone(reply.done, polled.state if polled else None, alive):
        note = f"provider {victim.provider} destroyed {victim.name}"
        warnings = [reply.message] if reply.fields.get("warn") is True else []
        return ActivityResult(done=True, notes=[note], warnings=warnings)
    loop.back_off(most=reply.retry_within)
    message = reply.message + (f"; its status is {polled.state}" if polled else "")
    if reply.outcome != "needs-a-person":
        return blocked("provider", DESTROY, message, f"If it is gone: {release}")
    if victim.member_id:
        topology = await cluster.topology()
        message += f"; be quick, for {left_running(victim, topology.distribution)}"
    return blocked("provider", DESTROY, message, f"When it is gone: {release}")


@define_activity("delete-node")
async def delete_node(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> ActivityResult:
    victim = params.victim
    assert victim.node_uid is not None
    if victim.provider:  # The machine is already destroyed, so nothing more can be lost.
        await update_claim(cluster, params, committed=True)
    elif obstacle := await _commit_if_unchanged(cluster, params, loop):
        return obstacle
    await loop.confirm()
    if node := await nodes.delete_node(cluster.kube, victim.name, victim.node_uid):
        message = f"Node {victim.name} is held by the finalizer {', '.join(node.finalizers)}"
        remedy = "Let its owner finish, or remove it with kubectl edit node."
        await loop.watch_node(victim.name)
        loop.back_off(most=60)
        return blocked("finalizer", victim.name, message, remedy)
    return ActivityResult(done=True, notes=[f"deleted Node {victim.name}"])
