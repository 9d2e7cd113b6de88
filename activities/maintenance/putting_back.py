"""Putting a node back into service, and watching it and its workloads for a while."""

from activities.node.claim import require_maintenance, update_claim
from activities.node.closing import unmark_machine
from activities.node.recovery import check_recovery
from activities.runtime import ActivityLoop, ActivityResult, VictimInput, blocked, define_activity
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import read_node, restore_node
from offramp.model.duration import format_duration
from offramp.model.names import REBOOT_ANNOTATION


@define_activity("uncordon")
async def uncordon(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> ActivityResult:
    name, (claim, state) = params.victim.name, await require_maintenance(cluster, params)
    if state.uncordoned_at:
        return ActivityResult(done=True)
    loop.fence()
    await restore_node(cluster.kube, claim, *([REBOOT_ANNOTATION] if state.must_reboot else []))
    await unmark_machine(cluster, claim)
    # The claim forgets these changes, so that nothing takes back somebody else's later cordon.
    state = state.but(uncordoned_at=cluster.kube.now(), labels=[], annotations=[], machine=None)
    await update_claim(
        cluster, params, maintenance=state, cordoned=False, left_load_balancers=False
    )
    if claim.cordoned:
        return ActivityResult(done=True, notes=[f"uncordoned {name}"])
    warning = f"{name} stays cordoned, as it was before. To lift that: kubectl uncordon {name}"
    return ActivityResult(done=True, warnings=[warning])


@define_activity("soak", waits_long=True)
async def soak(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> ActivityResult:
    name, kube = params.victim.name, cluster.kube
    claim, state = await require_maintenance(cluster, params)
    node = await read_node(kube, name)
    loop.back_off(least=0.1, most=2)
    if node is None or not node.ready:
        message = f"{name} was put back, and is no longer Ready"
        return blocked("node", name, message, f"Mend it, or stop waiting: offramp abort {name}")
    if state.work.min_ready and state.uncordoned_at:
        left = max(state.uncordoned_at, node.ready_since) + state.work.min_ready - kube.now()
        if left.total_seconds() > 0:
            loop.again_in(left.total_seconds())
            message = f"{name} must stay Ready for {format_duration(state.work.min_ready)}"
            return blocked("settling", "minReady", message, "")
    return await check_recovery(cluster, params, claim)
