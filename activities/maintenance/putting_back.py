"""Putting a node back into service, and watching it and its workloads for a while."""

from datetime import timedelta

from activities.maintenance.closing import unmark_machine
from activities.node.claim import require_maintenance, update_claim
from activities.node.recovery import check_recovery
from activities.runtime import (
    ActivityLoop,
    ActivityResult,
    After,
    VictimInput,
    blocked,
    define_activity,
)
from activities.runtime.messages import not_needed
from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import read_node, restore_node
from offramp.model.blocker import Need
from offramp.model.duration import format_duration
from offramp.model.kubernetes import Node
from offramp.model.maintenance import MaintenanceState
from offramp.model.names import REBOOT_ANNOTATION
from offramp.rules.node.hooks import give_up_command
from offramp.rules.node.outcome import why_work_was_not_done
from offramp.rules.node.proof import has_rebooted
from offramp.work.kinds import kind_of

_USUAL_RECOVERY = timedelta(minutes=2)


class UncordonInput(VictimInput):
    needs_no_reboot: bool = False


class UncordonResult(ActivityResult):
    not_done: str = ""


@define_activity("uncordon", after=After.PERMISSION)
async def uncordon(cluster: Cluster, params: UncordonInput, loop: ActivityLoop) -> UncordonResult:
    name, (claim, state) = params.victim.name, await require_maintenance(cluster, params)
    if state.uncordoned_at:
        return UncordonResult(done=True, not_done=state.not_done)
    node = await read_node(cluster.kube, name)
    not_done = await _why_not_done(cluster, params, state, node)
    result = UncordonResult(done=True, not_done=not_done or "")
    await loop.confirm()
    await restore_node(cluster.kube, claim, *([REBOOT_ANNOTATION] if state.must_reboot else []))
    await unmark_machine(cluster, claim)
    # The claim forgets these changes, so that nothing takes back somebody else's later cordon.
    state = state.but(labels=[], annotations=[], machine=None)
    state = state.but(uncordoned_at=cluster.kube.now(), not_done=result.not_done)
    state.rebooted = state.must_reboot and has_rebooted(state, node)
    await update_claim(
        cluster, params, maintenance=state, cordoned=False, left_load_balancers=False
    )
    is_ready = node and node.ready and not state.work.min_ready
    if is_ready and (await check_recovery(cluster, params, claim)).done:
        result.not_needed = not_needed(soak.name)
    if claim.cordoned:
        return result.but(notes=[f"uncordoned {name}"])
    if not claim.cordoned_at and not state.work.drains:
        return result
    warning = f"{name} stays cordoned, as it was before. To lift that: kubectl uncordon {name}"
    return result.but(warnings=[warning])


async def _why_not_done(
    cluster: Cluster, params: UncordonInput, state: MaintenanceState, node: Node | None
) -> str | None:
    why = why_work_was_not_done(state, node, params.needs_no_reboot)
    if node and kind_of(state.work).changes_version and not why:
        return kind_of(state.work).why_not_proved(node, await cluster.topology([node]))
    return why


@define_activity("soak", waits_long=True, after=After.PERMISSION)
async def soak(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> ActivityResult:
    name, kube = params.victim.name, cluster.kube
    claim, state = await require_maintenance(cluster, params)
    node = await read_node(kube, name)
    loop.back_off(least=0.1, most=2)
    if node is None or not node.ready:
        message = f"{name} was put back, and is no longer Ready"
        give_up = give_up_command(name, claim.batch is not None)
        return blocked("node", name, message, f"Mend it, or give up: {give_up}")
    if state.work.min_ready and state.uncordoned_at:
        left = max(state.uncordoned_at, node.ready_since) + state.work.min_ready - kube.now()
        if left.total_seconds() > 0:
            loop.again_in(left.total_seconds())
            message = f"{name} must stay Ready for {format_duration(state.work.min_ready)}"
            return blocked("settling", "minReady", message, "")
    result = await check_recovery(cluster, params, claim)
    if state.uncordoned_at and kube.now() - state.uncordoned_at < _USUAL_RECOVERY:
        result.blockers = [each.but(needs=Need.TIME) for each in result.blockers]
    return result
