"""Hooks: configured commands, annotations that hold a Node, and the `blocked` notification."""

import asyncio
from collections.abc import Collection

from activities.protocol import AboutVictim, Ask, Progress
from activities.record import own_machine, own_node, own_record, watch_own_node
from activities.step import step
from activities.wait import Wait
from offramp.model.cluster import Node
from offramp.model.config import Phase
from offramp.model.removal import Machine, Victim
from offramp.model.status import Blocker, Status
from offramp.providers.commands import Reply
from offramp.rules.cluster_api import others_hooks
from offramp.rules.hooks import holding_annotations, release_command
from offramp.site import Site
from offramp.survey.owners import management_of


class RunHook(AboutVictim):
    phase: Phase
    name: str


class AwaitAnnotations(AboutVictim):
    phase: Phase


class Notify(Ask):
    status: Status
    operation_id: str
    machine: Machine | None = None


@step("run-hook", long=True)
async def run_hook(site: Site, ask: RunHook, wait: Wait) -> Progress:
    if (await own_record(site, ask)).drained and ask.phase is Phase.PRE_DRAIN:
        return Progress(skipped="the drain is over")
    await own_node(site, ask.victim)
    wait.fence()
    reply = await site.commands(ask.operation_id).hook(ask.phase, ask.name, ask.victim.machine)
    if reply.done:
        return Progress(done=True, notes=[reply.message])
    return Progress(blockers=[unfinished_hook(reply, ask.victim.target, ask.name, wait)])


def unfinished_hook(reply: Reply, target: str, name: str, wait: Wait) -> Blocker:
    retry(reply, wait)
    remedy = f"To go on without it: {release_command(target, name)}"
    return Blocker(kind="hook", name=name, message=reply.message, remedy=remedy)


def retry(reply: Reply, wait: Wait) -> None:
    wait.back_off(most=5 if reply.not_yet else 30)


@step("await-hook-annotations", long=True)
async def await_annotations(site: Site, ask: AwaitAnnotations, wait: Wait) -> Progress:
    victim = ask.victim
    if blockers := await _machines_hooks(site, ask, wait):
        return Progress(blockers=blockers)
    # Read afresh before saying that nothing holds it; the watch only tells when to look.
    if not annotation_blockers(victim, await own_node(site, victim), ask.phase, ask.released):
        return Progress(done=True)
    node = await watch_own_node(site, victim, wait)
    if not (blockers := annotation_blockers(victim, node, ask.phase, ask.released)):
        wait.back_off(most=1)
    return Progress(blockers=blockers)


async def _machines_hooks(site: Site, ask: AwaitAnnotations, wait: Wait) -> list[Blocker]:
    """Others' pre-drain hooks on a dying Machine come before any drain, ours too."""
    owner = ask.victim.owner
    if owner is None or ask.phase is not Phase.PRE_DRAIN:
        return []
    await management_of(site).machine(owner.name, owner.uid, wait.watch_management)
    machine = await own_machine(site, ask.victim)
    hooks = others_hooks(machine, ask.phase) if machine and machine.deleted else {}
    return _holding(ask.victim, str(machine), hooks, ask.released)


def annotation_blockers(
    victim: Victim, node: Node | None, phase: Phase, released: Collection[str]
) -> list[Blocker]:
    hooks = holding_annotations(node.annotations if node else {}, phase)
    return _holding(victim, victim.name, hooks, released)


def _holding(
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


@step("notify-blocked", long=True)
async def notify_blocked(site: Site, ask: Notify, wait: Wait) -> Progress:
    """A notification that fails is noted. It never holds the operation."""
    commands, status = site.commands(ask.operation_id), ask.status.as_json()
    replies = await asyncio.gather(
        *(
            commands.hook(hook.phase, hook.name, ask.machine, status=status)
            for hook in site.config.hooks_in(Phase.BLOCKED)
        )
    )
    return Progress(done=True, notes=[reply.message for reply in replies])


@step("publish-events")
async def publish_events(site: Site, ask: Ask, wait: Wait) -> Progress:
    """Carries news that cannot wait for the next activity."""
    return Progress(done=True)
