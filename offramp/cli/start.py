"""`add`, `remove` and `rollout`: plan, ask, start, follow."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from offramp.cli.controls import show_changes
from offramp.cli.dialogue import agreed_to, check_flags, follow_or_detach, review, say
from offramp.cli.options import GlobalOptions, StartOptions
from offramp.cli.text import print_json
from offramp.client import NodeGroup, Offramp, Plan, Status
from offramp.model.base import Json
from offramp.model.errors import BadInput, NoSuchTarget, RetryableError
from offramp.model.kinds import WorkflowId
from offramp.model.names import Target
from offramp.model.policy import WINDOW
from offramp.model.status import State
from offramp.tracing import exporting


def _awaits_shutdown(how: StartOptions) -> bool | None:
    """Only a person who has read the plan knows that they may have to stop an API server."""
    return True if sys.stdin.isatty() and not how.yes else None


async def remove(
    options: GlobalOptions,
    how: StartOptions,
    given: Sequence[str],
    selector: str | None,
    provider: str | None,
    limits: Json,
    reason: str,
    surge: bool,
    max_unavailable: str | None,
) -> int:
    check_flags(how, reason)
    if bool(given) == (selector is not None):
        raise BadInput("give the nodes in one way: by name, or with -l SELECTOR")
    for target in given:
        Target.parse(target).must_be_a_machine()
    async with Offramp.open(*options.connection_flags) as offramp:
        targets = [str(Target.parse(each)) for each in given] or await offramp.nodes(selector or "")
        with exporting("offramp", root="offramp remove"):
            running = {} if how.dry_run else {t: await offramp.running(t) for t in targets}
            joined = [operation for operation in running.values() if operation]
            if joined and provider is not None:  # This refuses a change of provider.
                await offramp.plan_removal([t for t in running if running[t]], provider)
            attached = [target for target in running if running[target]]
            changes = await show_changes(offramp, options, how, attached, limits)
            waits = _awaits_shutdown(how)
            plan, finished = await _plan_unfinished(
                offramp,
                [target for target in targets if not running.get(target)],
                partial(
                    offramp.plan_removal,
                    provider=provider,
                    await_shutdown=waits,
                    surge=surge,
                    max_unavailable=max_unavailable,
                    **limits,
                ),
            )
            for status in finished:
                say(
                    f"{status.target} was already removed ({status.finished_at:%F %H:%M} UTC).",
                    options,
                )
            started, planned = [], []
            if plan:
                if (exit_status := review(plan, options, how)) is not None:
                    return exit_status
                started = await offramp.remove(
                    plan, reason, ignore_window=how.ignore_window, after=joined
                )
                planned = [removal.victim.target for removal in plan.removals]
            elif not joined:
                if options.json:
                    print_json(finished[0] if len(finished) == 1 else finished)
                return 0
            elif (changes or not sys.stdin.isatty()) and not (
                how.yes or agreed_to("Go ahead?", options)
            ):
                return State.ABORTED.exit_status
            for operation in joined:
                say(f"Attaching to {operation.workflow_id}", options)
                if limits:
                    await operation.set_timeouts(reason=reason or None, **limits)
                if how.ignore_window:
                    await operation.release(WINDOW, reason)
        followed = [target for target in targets if running.get(target)] + planned
        done = [await offramp.operation(each.target) for each in finished if options.json]
        return await follow_or_detach(offramp, done + joined + started, followed, options, how)


async def _plan_unfinished(
    offramp: Offramp, targets: list[str], plan: Callable[[list[str]], Awaitable[Plan]]
) -> tuple[Plan | None, list[Status]]:
    """A target that is gone is no error if its removal succeeded, so that a script can retry."""
    finished: list[Status] = []
    while targets:
        try:
            return await plan(targets), finished
        except NoSuchTarget as error:
            removal = None
            with suppress(RetryableError):  # A plan needs no Temporal.
                removal = await offramp.finished_removal(error.target)
            if removal is None:
                raise
            finished.append(await removal.status())
            targets = [target for target in targets if target != error.target]
    return None, finished


async def rollout(
    options: GlobalOptions, how: StartOptions, group: NodeGroup, surge: bool, reason: str | None
) -> int:
    check_flags(how, reason)
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp rollout"):
            if not how.dry_run:
                await offramp.running(f"group/{group.name}")  # An unreachable Temporal fails early.
            planned = await offramp.plan_rollout(
                group, await_shutdown=_awaits_shutdown(how), surge=surge
            )
            if (status := review(planned.plan, options, how)) is not None:
                return status
            operation = await offramp.rollout(
                planned, reason=reason, ignore_window=how.ignore_window
            )
        return await follow_or_detach(offramp, [operation], [f"group/{group.name}"], options, how)


async def add(
    options: GlobalOptions,
    how: StartOptions,
    host: str,
    role: str,
    name: str | None,
    provider: str | None,
    reason: str | None,
) -> int:
    check_flags(how, reason)
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp add"):
            plan = await offramp.plan_addition(host, role, name=name, provider=provider)
            if (status := review(plan, options, how)) is not None:
                return status
            operation = await offramp.add(plan, reason, ignore_window=how.ignore_window)
        target = WorkflowId.parse(operation.workflow_id).target
        return await follow_or_detach(offramp, [operation], [target], options, how)
