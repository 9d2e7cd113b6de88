"""A node's hooks: the configured commands, and the annotations that hold its removal."""

from collections.abc import Collection

from activities.node.claim import (
    read_victim_machine,
    read_victim_node,
    require_claim,
    watch_victim_node,
)
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of
from offramp.model.blocker import Blocker
from offramp.model.config import Phase
from offramp.model.kubernetes import Node
from offramp.model.node import Victim
from offramp.model.reply import Reply
from offramp.rules.cluster_api import others_hooks
from offramp.rules.node.hooks import holding_annotations, release_command


class HookInput(VictimInput):
    phase: Phase
    name: str


class AnnotationsInput(VictimInput):
    phase: Phase


@define_activity("run-hook", waits_long=True, after=After.PERMISSION)
async def run_hook(cluster: Cluster, params: HookInput, loop: ActivityLoop) -> ActivityResult:
    if (await require_claim(cluster, params)).drained and params.phase is Phase.PRE_DRAIN:
        return ActivityResult(skipped="the drain is over")
    await read_victim_node(cluster, params.victim)
    await loop.confirm()
    commands = cluster.commands(params.operation_id)
    reply = await commands.run_hook(params.phase, params.name, params.victim.machine)
    if reply.done:
        return ActivityResult(done=True, notes=[reply.message])
    blocker = unfinished_hook(reply, params.victim.target, params.name, loop)
    return ActivityResult(blockers=[blocker])


def unfinished_hook(reply: Reply, target: str, name: str, loop: ActivityLoop) -> Blocker:
    loop.back_off(most=reply.retry_within)
    remedy = f"To go on without it: {release_command(target, name)}"
    return Blocker(kind="hook", name=name, message=reply.message, remedy=remedy)


@define_activity("await-hook-annotations", waits_long=True, after=After.PERMISSION)
async def await_annotations(
    cluster: Cluster, params: AnnotationsInput, loop: ActivityLoop
) -> ActivityResult:
    victim = params.victim
    if blockers := await _machine_blockers(cluster, params, loop):
        return ActivityResult(blockers=blockers)
    # A watch can lag, so only a fresh read can show that no annotation is left.
    node = await read_victim_node(cluster, victim)
    if not annotation_blockers(victim, node, params.phase, params.released_hooks):
        return ActivityResult(done=True)
    node = await watch_victim_node(cluster, victim, loop)
    if not (blockers := annotation_blockers(victim, node, params.phase, params.released_hooks)):
        loop.back_off(most=1)
    return ActivityResult(blockers=blockers)


def unless_annotated(victim: Victim, node: Node | None) -> list[str]:
    """Names the wait for annotations, if no phase has one. `node` must be freshly read."""
    is_free = node and not any(holding_annotations(node.annotations, phase) for phase in Phase)
    is_ours = node and node.uid == victim.node_uid and not victim.owner
    return [await_annotations.name] if is_free and is_ours else []


async def _machine_blockers(
    cluster: Cluster, params: AnnotationsInput, loop: ActivityLoop
) -> list[Blocker]:
    """Other controllers' pre-drain hooks on a Machine being deleted also block our drain."""
    owner = params.victim.owner
    if owner is None or params.phase is not Phase.PRE_DRAIN:
        return []
    await management_of(cluster).machine(owner, loop.watch_management)
    machine = await read_victim_machine(cluster, params.victim)
    hooks = others_hooks(machine, params.phase) if machine and machine.deletion_timestamp else {}
    return _hook_blockers(params.victim, str(machine), hooks, params.released_hooks)


def annotation_blockers(
    victim: Victim, node: Node | None, phase: Phase, released: Collection[str]
) -> list[Blocker]:
    hooks = holding_annotations(node.annotations if node else {}, phase)
    return _hook_blockers(victim, victim.name, hooks, released)


def _hook_blockers(
    victim: Victim, what: str, hooks: dict[str, str], released: Collection[str]
) -> list[Blocker]:
    return [
        Blocker(
            kind="hook",
            name=name,
            message=f"the annotation {key} holds {what}",
            remedy=f"Let its owner remove it, or: {release_command(victim.target, name)}",
        )
        for key, name in hooks.items()
        if name not in released
    ][:10]
