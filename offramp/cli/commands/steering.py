"""The commands that act on a running operation."""

from typing import Annotated

import typer

from offramp.cli.app import Target, command, target_argument
from offramp.cli.options import (
    GlobalOptions,
    LimitOptions,
    MaxUnavailable,
    Reason,
    Yes,
    option,
)


@command("set")
async def set_limits(
    options: GlobalOptions,
    limits: LimitOptions,
    target: Target,
    max_unavailable: MaxUnavailable = None,
    reason: Reason = None,
    yes: Yes = False,
) -> int:
    """Change limits mid-flight.

    A limit counts from the start of its step. The value `clear` withdraws yours.
    """
    from offramp.cli import controls

    return await controls.set_limits(
        options, target, controls.limits(limits), max_unavailable, reason, yes
    )


@command("force")
async def force(
    options: GlobalOptions,
    node: Annotated[str, target_argument("The node that is being drained.", "NODE")],
    pod: Annotated[list[str], option("--pod", metavar="NAMESPACE/NAME", help="Once for each pod.")],
    reason: Annotated[str, option("--reason", help="Recorded with your name.")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
) -> None:
    """Delete these pods only, past their disruption budgets."""
    from offramp.cli import controls, maintenance

    await controls.force(options, node, maintenance.split([*pod, *(more or ())]), reason)


def _control(name: str, help: str) -> None:
    @command(name, help=help)
    async def control(options: GlobalOptions, target: Target, reason: Reason = None) -> None:
        from offramp.cli import controls

        await controls.control(options, name, target, reason)


_control("pause", "Stop a node where it is, or a group or a batch between nodes.")
_control("resume", "Go on after a pause, or confirm what a group waits for.")
_control("abort", "Undo and end, unless past the point of no return.")


@command("skip")
async def skip(
    options: GlobalOptions,
    node: Annotated[str, target_argument("A node of a running batch, or fleet/<name>.", "NODE")],
    reason: Annotated[str, option("--reason", help="Recorded with your name.")],
    cluster: Annotated[
        str | None, option("--cluster", metavar="NAME", help="The cluster that a fleet leaves out.")
    ] = None,
) -> None:
    """Give up on one node, and let its batch go on.

    A node that is not well stays out of service, and takes up none of that batch's
    maxUnavailable. Work that is running on its host is never stopped.
    """
    from offramp.cli import controls

    await controls.skip(options, node, reason, cluster)


@command("release")
async def release(
    options: GlobalOptions,
    target: Target,
    hook: Annotated[
        str,
        typer.Argument(metavar="HOOK", help="Its name, as status shows it.", show_default=False),
    ] = "",
    reason: Reason = None,
) -> None:
    """Go on without a hook or a gate, or confirm a manual step."""
    from offramp.cli import controls

    await controls.release(options, target, hook, reason)


@command("approve")
async def approve(
    options: GlobalOptions, target: Target, reason: Reason = None, yes: Yes = False
) -> int:
    """Show what an operation needs an approval for, and give it."""
    from offramp.cli import controls

    return await controls.approve(options, target, reason, yes)


@command("unlock")
async def unlock(
    options: GlobalOptions,
    target: Annotated[str | None, typer.Argument(hidden=True, metavar="")] = None,
) -> None:
    """Free the locks of an operation that no longer runs."""
    from offramp.cli import controls

    await controls.unlock(options, target)
