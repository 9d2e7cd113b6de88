"""`remove` and `rollout`: plan, ask, start, follow."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from offramp.cli.follow import follow
from offramp.cli.options import GlobalOptions
from offramp.cli.render_plan import describe_plan
from offramp.cli.text import print_json
from offramp.client import Offramp, Operation
from offramp.files.manifests import load_group
from offramp.model.base import Json
from offramp.model.errors import BadInput, Refused
from offramp.model.names import Target
from offramp.model.plan import Plan
from offramp.model.status import State
from offramp.model.wording import join_some
from offramp.tracing import exporting

_INTERRUPTED = 130


@dataclass(frozen=True)
class StartOptions:
    dry_run: bool
    yes: bool
    detach: bool

    @property
    def await_shutdown(self) -> bool | None:
        """With --yes the next command may be the one that stops the machine, even in a terminal."""
        return True if sys.stdin.isatty() and not self.yes else None


async def remove(
    options: GlobalOptions,
    start_options: StartOptions,
    targets: Sequence[str],
    provider: str | None,
    limits: Json,
    reason: str,
) -> int:
    for target in targets:
        Target.parse(target).must_be_a_machine()
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp remove"):
            running = (
                {} if start_options.dry_run else {t: await offramp.running(t) for t in targets}
            )
            joined = [operation for operation in running.values() if operation]
            if joined and provider is not None:  # It must be the one that they began with.
                await offramp.plan_removal([t for t in running if running[t]], provider)
            if joined and limits:
                names = join_some(target for target in running if running[target])
                print(
                    f"Running already, and to be given these limits: {names}", file=_prose(options)
                )
            started, planned = [], []
            if fresh := [target for target in targets if not running.get(target)]:
                plan = await offramp.plan_removal(
                    fresh, provider, await_shutdown=start_options.await_shutdown, **limits
                )
                if (status := _review(plan, options, start_options)) is not None:
                    return status
                started = await offramp.remove(plan, reason)
                planned = [removal.victim.target for removal in plan.removals]
            elif (limits or not sys.stdin.isatty()) and not (
                start_options.yes
                or _agreed("It is running already. Apply these limits to it?", options)
            ):
                return State.ABORTED.exit_status
            for operation in joined:
                print(f"Attaching to {operation.workflow_id}", file=_prose(options))
                if limits:
                    await operation.set_timeouts(reason=reason or None, **limits)
        followed = [target for target in targets if running.get(target)] + planned
        return await _follow(offramp, joined + started, followed, options, start_options)


async def rollout(
    options: GlobalOptions,
    start_options: StartOptions,
    file: Path,
    name: str | None,
    replicas: int | None,
    version: str | None,
) -> int:
    group = load_group(file, name, replicas, version)
    async with Offramp.open(*options.connection_flags) as offramp:
        with exporting("offramp", root="offramp rollout"):
            if not start_options.dry_run:
                await offramp.running(f"group/{group.name}")  # Fail before asking, if we will.
            planned = await offramp.plan_rollout(group, await_shutdown=start_options.await_shutdown)
            if (status := _review(planned.plan, options, start_options)) is not None:
                return status
            operation = await offramp.rollout(planned)
        return await _follow(offramp, [operation], [f"group/{group.name}"], options, start_options)


def _prose(options: GlobalOptions) -> TextIO:
    return sys.stderr if options.json else sys.stdout


def _review(plan: Plan, options: GlobalOptions, start_options: StartOptions) -> int | None:
    """An exit status if the command ends with the plan."""
    if options.json and (start_options.dry_run or plan.refusals):
        print_json(plan)
    else:
        print(
            describe_plan(plan if start_options.dry_run else plan.but(refusals=[])),
            file=_prose(options),
        )
    if start_options.dry_run:
        return Refused.exit_status if plan.refusals else 0
    if plan.refusals:
        raise Refused("refused: " + " ".join(refusal.message for refusal in plan.refusals))
    print(file=_prose(options))
    return None if start_options.yes or _agreed("Go ahead?", options) else State.ABORTED.exit_status


def _agreed(question: str, options: GlobalOptions) -> bool:
    if not sys.stdin.isatty():
        raise BadInput("there is no terminal to ask on, so nothing was changed", "Pass --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # asyncio's own handler would sit on a Ctrl-C until the line had been read.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        agreed = sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        agreed = False
    finally:
        signal.signal(signal.SIGINT, previous)
    if not agreed:
        print("Nothing was changed.", file=_prose(options))
    return agreed


async def _follow(
    offramp: Offramp,
    operations: Sequence[Operation],
    targets: Sequence[str],
    options: GlobalOptions,
    start_options: StartOptions,
) -> int:
    def way_back() -> None:
        for target in targets:
            for purpose, words in (
                ("follow", ["status", target, "--watch"]),
                ("undo", ["abort", target]),
            ):
                command = shlex.join(["offramp", *words, *options.flags()])
                print(f"  To {purpose} it: {command}", file=_prose(options))

    if ui := await offramp.ui():
        print(f"Temporal UI: {ui}", file=_prose(options))
    if start_options.detach:
        print("Started. It goes on in the background.", file=_prose(options))
        way_back()
        statuses = [await operation.status() for operation in operations] if options.json else []
    else:
        try:
            statuses = await follow(operations, _prose(options))
        except asyncio.CancelledError:
            print("\nDetached. It goes on in the background.", file=_prose(options))
            way_back()
            return _INTERRUPTED
    if options.json:
        print_json(statuses[0] if len(statuses) == 1 else statuses)
    return next((s.state.exit_status for s in statuses if s.state.exit_status), 0)
