"""A group's between-nodes hooks. They run in the background, so a hung one blocks no repair."""

import asyncio
from contextlib import suppress

from activities.node.hooks import unfinished_hook
from activities.runtime import ActivityInput, ActivityLoop, ActivityResult, define_activity
from activities.runtime.definition import SLOW_COMMAND
from offramp.cluster.cluster import Cluster
from offramp.kube.records import GROUP_RECORDS
from offramp.model.blocker import Blocker
from offramp.model.config import Phase
from offramp.model.errors import OfframpError, Superseded
from offramp.model.rollout import GroupRecord
from offramp.rules.node.hooks import still_running


class BetweenNodesInput(ActivityInput):
    group: str
    role: str
    departures: int
    released: list[str]


@define_activity("run-between-nodes-hooks", waits_long=True, reports=False)
async def run_between_nodes_hooks(
    cluster: Cluster, params: BetweenNodesInput, loop: ActivityLoop
) -> ActivityResult:
    """All hooks must pass in one attempt. The rollout reads the outcome from the group's record."""
    target, commands = f"group/{params.group}", cluster.commands(params.envelope.run)

    async def record(blocker: Blocker | None, replaces: bool = True) -> None:
        def change(old: GroupRecord | None) -> GroupRecord:
            if old is None or old.run != params.envelope.run:
                raise Superseded(f"this run no longer owns {target}")
            shown = old.hook_blocker
            if not old.hooks_due or old.departures != params.departures:
                return old
            if blocker is None:
                return old.after_hooks_passed()
            # A hook that is slow to fail would otherwise alternate between running and failed.
            keep = not replaces and shown and shown.name == blocker.name
            return old if keep else old.but(hook_blocker=blocker)

        await GROUP_RECORDS.update(cluster.kube, params.group, change)

    async def show_if_slow(name: str) -> None:
        await asyncio.sleep(SLOW_COMMAND.total_seconds())
        with suppress(OfframpError):
            await record(still_running("hook", name, target), replaces=False)

    for hook in cluster.config.hooks_in(Phase.BETWEEN_NODES):
        if hook.name in params.released:
            continue
        await loop.confirm()
        slow = asyncio.create_task(show_if_slow(hook.name))
        try:
            reply = await commands.run_hook(
                hook.phase, hook.name, None, group=params.group, role=params.role
            )
        finally:
            slow.cancel()
        if not reply.done:
            await record(unfinished_hook(reply, target, hook.name, loop))
            return ActivityResult()
    await record(None)
    return ActivityResult(done=True)
