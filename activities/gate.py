"""A group's between-nodes hooks. They run beside the rollout, so one that hangs holds no repair."""

import asyncio
from contextlib import suppress

from activities.hooks import unfinished_hook
from activities.protocol import Ask, Progress
from activities.step import SLOW_COMMAND, step
from activities.wait import Wait
from offramp.kube.records import GROUP_RECORDS
from offramp.model.config import Phase
from offramp.model.errors import OfframpError, Superseded
from offramp.model.rollout import GroupRecord
from offramp.model.status import Blocker
from offramp.rules.hooks import still_running
from offramp.site import Site


class Gate(Ask):
    group: str
    role: str
    departures: int
    released: list[str]


@step("run-between-nodes-hooks", long=True, reports=False)
async def run_gate(site: Site, ask: Gate, wait: Wait) -> Progress:
    """All must pass in one round. The rollout reads the outcome from the group's record."""
    target, commands = f"group/{ask.group}", site.commands(ask.envelope.run)

    async def record(blocker: Blocker | None, replaces: bool = True) -> None:
        def change(old: GroupRecord | None) -> GroupRecord:
            if old is None or old.run != ask.envelope.run:
                raise Superseded(f"this run no longer owns {target}")
            shown = old.gate_blocker
            if not old.gate_due or old.departures != ask.departures:
                return old
            if blocker is None:
                return old.past_gate()
            # A hook that is slow to fail would otherwise show as running and failed by turns.
            keep = not replaces and shown and shown.name == blocker.name
            return old if keep else old.but(gate_blocker=blocker)

        await GROUP_RECORDS.update(site.kube, ask.group, change)

    async def show_if_slow(name: str) -> None:
        await asyncio.sleep(SLOW_COMMAND.total_seconds())
        with suppress(OfframpError):
            await record(still_running("hook", name, target), replaces=False)

    for hook in site.config.hooks_in(Phase.BETWEEN_NODES):
        if hook.name in ask.released:
            continue
        wait.fence()
        slow = asyncio.create_task(show_if_slow(hook.name))
        try:
            reply = await commands.hook(hook.phase, hook.name, None, group=ask.group, role=ask.role)
        finally:
            slow.cancel()
        if not reply.done:
            await record(unfinished_hook(reply, target, hook.name, wait))
            return Progress()
    await record(None)
    return Progress(done=True)
