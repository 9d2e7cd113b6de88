"""Handing a drained machine over to Cluster API, and waiting until its Machine is deleted."""

from activities.node.claim import read_victim_machine, read_victim_node, require_claim, update_claim
from activities.node.permission import require_permission
from activities.runtime import ActivityLoop, ActivityResult, VictimInput, blocked, define_activity
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.model.cluster_api import PRE_DRAIN_HOOK
from offramp.providers.cluster_api.provider import ClusterApiProvider
from offramp.providers.provider import Action, Provider
from offramp.rules.cluster_api import provider_removes_member, we_are_last


async def _commit(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> None:
    """Passes the point of no return, unless removing the etcd member already did."""
    if not (claim := await require_claim(cluster, params)).committed:
        await require_permission(cluster, params, claim, loop)
        await read_victim_node(cluster, params.victim)
        await update_claim(cluster, params, committed=True)


class _Deletion:
    is_started = False


async def _delete_and_poll(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop, provider: Provider
) -> ActivityResult:
    victim, deletion = params.victim, loop.keep(_Deletion, _Deletion)
    action = Action("destroy", victim.machine, victim.owner)
    assert victim.owner is not None
    if not deletion.is_started:
        await _commit(cluster, params, loop)
        await loop.confirm()
        loop.notes += filter(None, [(await provider.start(action)).message])
        deletion.is_started = True
    await management_of(cluster).machine(victim.owner, loop.watch_management)
    reply = await provider.poll(action)
    assert reply is not None
    if reply.done:
        return ActivityResult(done=True, notes=[reply.message])
    name = victim.owner.name
    remedy = f"In the management cluster: kubectl describe machine {name}"
    return blocked("cluster-api", name, reply.message, remedy)


@define_activity("await-cluster-api", waits_long=True)
async def await_last_hook(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    """The etcd member may be removed only after Cluster API's own drain and every other hook."""
    provider = ClusterApiProvider(management_of(cluster), hooks=[PRE_DRAIN_HOOK])
    result = await _delete_and_poll(cluster, params, loop, provider)
    machine = await read_victim_machine(cluster, params.victim)
    if machine and provider_removes_member(machine):
        return ActivityResult(skipped="its control plane provider removes the member")
    return ActivityResult(done=True) if machine is None or we_are_last(machine) else result


@define_activity("delete-machine", waits_long=True)
async def delete_machine(
    cluster: Cluster, params: VictimInput, loop: ActivityLoop
) -> ActivityResult:
    return await _delete_and_poll(cluster, params, loop, ClusterApiProvider(management_of(cluster)))
