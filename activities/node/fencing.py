"""Releasing a dead node's pods and volumes, once its machine is known to be off.

The out-of-service taint makes Kubernetes start them elsewhere at once. If the machine still ran,
two writers could corrupt a disk. So an unknown state never counts as off.
"""

from datetime import timedelta

from activities.node.claim import read_victim_node, require_claim, update_claim
from activities.node.machine_state import MachinePoller
from activities.runtime import (
    ActivityLoop,
    ActivityResult,
    After,
    VictimInput,
    blocked,
    define_activity,
)
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import kubelet_is_alive, lift_fence, set_taint
from offramp.kube.pods import pods_on
from offramp.kube.volumes import ALL_ATTACHMENTS
from offramp.model.blocker import Blocker
from offramp.model.kubernetes import Node
from offramp.model.maintenance import FENCE
from offramp.model.names import OUT_OF_SERVICE_TAINT
from offramp.model.node import MachineState
from offramp.model.provider import POWER_OFF
from offramp.model.wording import join_some
from offramp.providers.provider import Action
from offramp.rules.drain.pods import is_daemon
from offramp.rules.node.hooks import release_command

# A volume may never detach, and a machine that is switched on early does no harm.
_STAYS_OFF_AT_MOST = timedelta(minutes=2)


async def fence_if_off(
    cluster: Cluster, params: VictimInput, node: Node | None, loop: ActivityLoop
) -> list[Blocker]:
    """For a repair's removal. Returns what to show beside any other blocker if it cannot fence."""
    if node is None or (node.ready and OUT_OF_SERVICE_TAINT not in node.taints):
        return []
    if not (claim := await require_claim(cluster, params)).is_repair or claim.is_maintenance:
        return []
    poller = loop.keep(MachinePoller, lambda: MachinePoller(cluster, params, loop))
    answer = poller.last_answer()
    if node.ready:
        await lift_fence(cluster.kube, claim)
    elif poller.is_off or FENCE in params.released:
        await _fence(cluster, params, node, loop)
    else:
        message = f"its pods and volumes are not released, as the machine may still run: {answer}"
        remedy = (
            f"If you have seen that it is off: {release_command(node.name, FENCE)} --reason <why>"
        )
        return [Blocker(kind=FENCE, name=FENCE, message=message, remedy=remedy)]
    return []


@define_activity("fence", waits_long=True, after=After.DRAIN)
async def fence(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> ActivityResult:
    """Between switching a machine off and on, this waits until its pods and volumes have left."""
    victim, name = params.victim, params.victim.name
    claim = await require_claim(cluster, params)
    if not (claim.is_repair and claim.maintenance):
        return ActivityResult(skipped="it is no repair")
    loop.back_off(least=0.5, most=5)
    provider = cluster.provider(victim.provider or "", params.operation_id)
    polled = await provider.poll(Action("destroy", victim.machine))
    if polled and polled.state is MachineState.RUNNING:
        return blocked("host-work", FENCE, f"the machine of {name} is not off yet", "")
    if (
        not (polled and polled.state.is_down)
        or (node := await read_victim_node(cluster, victim)) is None
    ):
        note = "released no pod or volume, as the provider does not say that the machine is off"
        return ActivityResult(done=True, notes=[note])
    pods = [pod for pod in await cluster.fresh(pods_on(name)) if not pod.finished]
    staying = [pod for pod in pods if pod.mirror or is_daemon(pod) or pod.tolerates_out_of_service]
    left = [pod.key for pod in pods if pod not in staying]
    if not any(pod.claims for pod in staying):
        left += [each.volume for each in await cluster.fresh(ALL_ATTACHMENTS) if each.node == name]
    switched_off = claim.maintenance.host_work[POWER_OFF]
    off_for = cluster.kube.now() - (switched_off.ended_at or switched_off.started_at)
    if left and OUT_OF_SERVICE_TAINT in node.taints and off_for > _STAYS_OFF_AT_MOST:
        note = f"{name} is switched on again, although these have not left it: {join_some(left)}"
        return ActivityResult(done=True, notes=[note])
    if left and not await kubelet_is_alive(cluster.kube, node):
        await _fence(cluster, params, node, loop)
    message = f"{name} stays off until these have left it: {join_some(left)}"
    return blocked("host-work", FENCE, message, "") if left else ActivityResult(done=True)


async def _fence(cluster: Cluster, params: VictimInput, node: Node, loop: ActivityLoop) -> None:
    if OUT_OF_SERVICE_TAINT not in node.taints:
        await update_claim(cluster, params, is_fenced=True)
        await loop.confirm()
        await set_taint(cluster.kube, node, OUT_OF_SERVICE_TAINT, True)
        note = (
            f"{node.name} is off, so it was tainted out-of-service to release its pods and volumes"
        )
        loop.notes += [note] * (note not in loop.notes)
