"""What every command that starts something does: show the plan, ask, and follow."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

from offramp.cli.follow import follow
from offramp.cli.options import GlobalOptions, StartOptions
from offramp.cli.render_plan import describe_plan
from offramp.cli.text import print_json
from offramp.client import Offramp, Operation
from offramp.model.duration import parse_duration
from offramp.model.errors import BadInput, Refused
from offramp.model.plan import Plan
from offramp.model.policy import WINDOW
from offramp.model.status import State, Status

_TIMED_OUT, INTERRUPTED = 5, 130


def _text_stream(options: GlobalOptions) -> TextIO:
    return sys.stderr if options.json else sys.stdout


def say(text: str, options: GlobalOptions) -> None:
    print(text, file=_text_stream(options))


def check_flags(how: StartOptions, reason: str | None) -> None:
    """Call this first, so that a mistyped flag changes nothing."""
    _time_limit(how)
    if how.ignore_window and not (reason or "").strip():
        raise BadInput("--ignore-window is recorded as an exception", "Say why, with --reason.")


def _time_limit(how: StartOptions) -> float | None:
    try:
        return parse_duration(how.timeout or 0).total_seconds() or None
    except ValueError as error:
        raise BadInput(f"--timeout: {error}") from None


def review(plan: Plan, options: GlobalOptions, how: StartOptions) -> int | None:
    """Shows the plan and asks. Returns an exit status if the command is to end here."""
    for warning in plan.warnings if how.ignore_window else ():
        if warning.kind == WINDOW:
            warning.message = "this goes ahead outside the windows, and that is recorded"
    if options.json and (how.dry_run or plan.refusals):
        print_json(plan)
    else:
        say(describe_plan(plan if how.dry_run else plan.but(refusals=[])), options)
    if how.dry_run:
        return Refused.exit_status if plan.refusals else exit_status_of(plan)
    if plan.refusals:
        raise Refused("refused: " + " ".join(refusal.message for refusal in plan.refusals))
    say("", options)
    return None if how.yes or agreed_to("Go ahead?", options) else State.ABORTED.exit_status


def exit_status_of(plan: Plan) -> int:
    """What the command exits with, if all that the plan shows goes well."""
    return (State.INCOMPLETE if plan.left_out else State.SUCCEEDED).exit_status


def agreed_to(question: str, options: GlobalOptions) -> bool:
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
        say("Nothing was changed.", options)
    return agreed


async def follow_or_detach(
    offramp: Offramp,
    operations: Sequence[Operation],
    targets: Sequence[str],
    options: GlobalOptions,
    how: StartOptions,
    until: Callable[[Status], bool] = lambda _: False,
) -> int:
    def print_next_commands() -> None:
        for target in targets:
            commands = {"follow": ["status", target, "--watch"], "abort": ["abort", target]}
            for purpose, words in commands.items():
                command = shlex.join(["offramp", *words, *options.flags()])
                say(f"  To {purpose} it: {command}", options)

    timed_out = False
    if ui := operations[0].ui if operations else None:
        say(f"Temporal UI: {ui}", options)
    if how.detach:
        say("Started. It goes on in the background.", options)
        print_next_commands()
        statuses = [await operation.status() for operation in operations] if options.json else []
    else:
        try:
            async with asyncio.timeout(_time_limit(how)):
                statuses = await follow(offramp.watcher, operations, _text_stream(options), until)
        except TimeoutError:
            say("\nStill running at --timeout. It goes on in the background.", options)
            print_next_commands()
            statuses = [await each.status() for each in operations] if options.json else []
            timed_out = True
        except asyncio.CancelledError:
            say("\nDetached. It goes on in the background.", options)
            print_next_commands()
            return INTERRUPTED
    if options.json:
        print_json(statuses[0] if len(statuses) == 1 else statuses)
    exits = (status.state.exit_status for status in statuses)
    return _TIMED_OUT if timed_out else next(filter(None, exits), 0)
