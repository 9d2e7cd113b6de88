"""`remove` and `rollout`: plan, ask, start, follow."""

import sys
from collections.abc import Sequence

from offramp.cli.dialogue import agreed_to, follow_or_detach, review, say, time_limit
from offramp.cli.options import GlobalOptions, StartOptions
from offramp.client import NodeGroup, Offramp
from offramp.model.base import Json
from offramp.model.names import Target
from offramp.model.status import State
from offramp.model.wording import join_some
from offramp.tracing import exporting


def _awaits_shutdown(how: StartOptions) -> bool | None:
    """With --yes, the next command may be the one that stops the machine, even in a terminal."""
    return True if sys.stdin.isatty() and not how.yes else None


async def remove(
    options: GlobalOptions,
    how: StartOptions,
    targets: Sequence[str],
    provider: str | None,
    limits: Json,
    reason: str,
    surge: bool,
) -> int:
    time_limit(how)
    for target in targets:
        Target.parse(target).must_be_a_machine()
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp remove"):
            running = {} if how.dry_run else {t: await offramp.running(t) for t in targets}
            joined = [operation for operation in running.values() if operation]
            if joined and provider is not None:  # This refuses a change of provider.
                await offramp.plan_removal([t for t in running if running[t]], provider)
            if joined and limits:
                names = join_some(target for target in running if running[target])
                say(f"Running already, and to be given these limits: {names}", options)
            started, planned = [], []
            if fresh := [target for target in targets if not running.get(target)]:
                plan = await offramp.plan_removal(
                    fresh, provider, await_shutdown=_awaits_shutdown(how), surge=surge, **limits
                )
                if (status := review(plan, options, how)) is not None:
                    return status
                started = await offramp.remove(plan, reason)
                planned = [removal.victim.target for removal in plan.removals]
            elif (limits or not sys.stdin.isatty()) and not (
                how.yes or agreed_to("It is running already. Apply these limits to it?", options)
            ):
                return State.ABORTED.exit_status
            for operation in joined:
                say(f"Attaching to {operation.workflow_id}", options)
                if limits:
                    await operation.set_timeouts(reason=reason or None, **limits)
        followed = [target for target in targets if running.get(target)] + planned
        return await follow_or_detach(offramp, joined + started, followed, options, how)


async def rollout(options: GlobalOptions, how: StartOptions, group: NodeGroup, surge: bool) -> int:
    time_limit(how)
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp rollout"):
            if not how.dry_run:
                await offramp.running(f"group/{group.name}")  # An unreachable Temporal fails early.
            planned = await offramp.plan_rollout(
                group, await_shutdown=_awaits_shutdown(how), surge=surge
            )
            if (status := review(planned.plan, options, how)) is not None:
                return status
            operation = await offramp.rollout(planned)
        return await follow_or_detach(offramp, [operation], [f"group/{group.name}"], options, how)
