"""`remove` and `rollout`: plan, ask, start, follow."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import TextIO

from offramp.cli.follow import follow
from offramp.cli.options import GlobalOptions, StartOptions
from offramp.cli.render_plan import describe_plan
from offramp.cli.text import print_json
from offramp.client import NodeGroup, Offramp, Operation
from offramp.model.base import Json
from offramp.model.errors import BadInput, Refused
from offramp.model.names import Target
from offramp.model.plan import Plan
from offramp.model.status import State
from offramp.model.wording import join_some
from offramp.tracing import exporting

_INTERRUPTED = 130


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
) -> int:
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
                _say(f"Running already, and to be given these limits: {names}", options)
            started, planned = [], []
            if fresh := [target for target in targets if not running.get(target)]:
                plan = await offramp.plan_removal(
                    fresh, provider, await_shutdown=_awaits_shutdown(how), **limits
                )
                if (status := _review(plan, options, how)) is not None:
                    return status
                started = await offramp.remove(plan, reason)
                planned = [removal.victim.target for removal in plan.removals]
            elif (limits or not sys.stdin.isatty()) and not (
                how.yes or _agreed("It is running already. Apply these limits to it?", options)
            ):
                return State.ABORTED.exit_status
            for operation in joined:
                _say(f"Attaching to {operation.workflow_id}", options)
                if limits:
                    await operation.set_timeouts(reason=reason or None, **limits)
        followed = [target for target in targets if running.get(target)] + planned
        return await _follow(offramp, joined + started, followed, options, how)


async def rollout(options: GlobalOptions, how: StartOptions, group: NodeGroup) -> int:
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp rollout"):
            if not how.dry_run:
                await offramp.running(f"group/{group.name}")  # An unreachable Temporal fails early.
            planned = await offramp.plan_rollout(group, await_shutdown=_awaits_shutdown(how))
            if (status := _review(planned.plan, options, how)) is not None:
                return status
            operation = await offramp.rollout(planned)
        return await _follow(offramp, [operation], [f"group/{group.name}"], options, how)


def _text_stream(options: GlobalOptions) -> TextIO:
    return sys.stderr if options.json else sys.stdout


def _say(text: str, options: GlobalOptions) -> None:
    print(text, file=_text_stream(options))


def _review(plan: Plan, options: GlobalOptions, how: StartOptions) -> int | None:
    """Shows the plan and asks. Returns an exit status if the command is to end here."""
    if options.json and (how.dry_run or plan.refusals):
        print_json(plan)
    else:
        _say(describe_plan(plan if how.dry_run else plan.but(refusals=[])), options)
    if how.dry_run:
        return Refused.exit_status if plan.refusals else 0
    if plan.refusals:
        raise Refused("refused: " + " ".join(refusal.message for refusal in plan.refusals))
    _say("", options)
    return None if how.yes or _agreed("Go ahead?", options) else State.ABORTED.exit_status


def _agreed(question: str, options: GlobalOptions) -> bool:
    if not sys.stdin.isatty():
        raise BadInput("there is no terminal to ask on, so nothing was changed", "Pass --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # asyncio's own handler would hold back a Ctrl-C until the line had been read.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        agreed = sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        agreed = False
    finally:
        signal.signal(signal.SIGINT, previous)
    if not agreed:
        _say("Nothing was changed.", options)
    return agreed


async def _follow(
    offramp: Offramp,
    operations: Sequence[Operation],
    targets: Sequence[str],
    options: GlobalOptions,
    how: StartOptions,
) -> int:
    def print_next_commands() -> None:
        for target in targets:
            commands = {"follow": ["status", target, "--watch"], "undo": ["abort", target]}
            for purpose, words in commands.items():
                command = shlex.join(["offramp", *words, *options.flags()])
                _say(f"  To {purpose} it: {command}", options)

    if ui := await offramp.ui():
        _say(f"Temporal UI: {ui}", options)
    if how.detach:
        _say("Started. It goes on in the background.", options)
        print_next_commands()
        statuses = [await operation.status() for operation in operations] if options.json else []
    else:
        try:
            statuses = await follow(operations, _text_stream(options))
        except asyncio.CancelledError:
            _say("\nDetached. It goes on in the background.", options)
            print_next_commands()
            return _INTERRUPTED
    if options.json:
        print_json(statuses[0] if len(statuses) == 1 else statuses)
    return next((s.state.exit_status for s in statuses if s.state.exit_status), 0)
