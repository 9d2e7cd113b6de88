"""The commands that take nodes out of service for a while."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from offramp.cli.app import Nodes, command, target_argument
from offramp.cli.options import (
    BatchOptions,
    Exclude,
    FleetFlag,
    GlobalOptions,
    HostOptions,
    LimitOptions,
    MaxUnavailable,
    NodeOptions,
    Reason,
    Selector,
    StartOptions,
    Yes,
    option,
)


@command("drain")
async def drain(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    which: NodeOptions,
    nodes: Nodes = None,
    duration: Annotated[
        str | None, option("--for", metavar="D", help="Report a node that is out for longer.")
    ] = None,
    max_unavailable: MaxUnavailable = None,
    reason: Reason = None,
) -> int:
    """Take nodes out of service, until `offramp return`.

    It exits 0 once they are drained.
    """
    from offramp.cli import maintenance

    given = maintenance.given(
        limits, host, which, duration=duration, max_unavailable=max_unavailable
    )
    return await maintenance.run(options, how, lambda o: o.plan_drain(nodes or (), **given), reason)


@command("return")
async def return_to_service(
    options: GlobalOptions,
    how: StartOptions,
    which: NodeOptions,
    nodes: Nodes = None,
    force: Annotated[bool, option("--force", help="Skip the proof. Needs --reason.")] = False,
    reason: Reason = None,
) -> int:
    """Put nodes that are out of service back, once proved well."""
    from offramp.cli import maintenance

    given = maintenance.given(LimitOptions(), which)
    return await maintenance.run(
        options, how, lambda o: o.plan_return(nodes or (), **given), reason, force
    )


@command("reboot")
async def reboot(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    batch: BatchOptions,
    which: NodeOptions,
    nodes: Nodes = None,
    if_needed: Annotated[bool, option("--if-needed", help="Ask the provider first.")] = False,
    fleet: FleetFlag = None,
    reason: Reason = None,
) -> int:
    """Drain, reboot, prove and put back nodes.

    Repeating it attaches, or goes on with the nodes that are not done.
    """
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, batch, which, if_needed=if_needed)
    return await maintenance.run(
        options, how, lambda o: o.plan_reboot(nodes or (), **given), reason, fleet=fleet
    )


@command("maintain")
async def maintain(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    batch: BatchOptions,
    which: NodeOptions,
    action: Annotated[str, typer.Argument(metavar="ACTION", help="Its name in offramp.yaml.")],
    nodes: Nodes = None,
    fleet: FleetFlag = None,
    reason: Reason = None,
) -> int:
    """Run an action from offramp.yaml, such as patching, on nodes."""
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, batch, which)
    return await maintenance.run(
        options,
        how,
        lambda o: o.plan_maintenance(action, nodes or (), **given),
        reason,
        fleet=fleet,
    )


@command("upgrade")
async def upgrade(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    batch: BatchOptions,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="Such as v1.34.3.")],
    selector: Selector = None,
    exclude: Exclude = None,
    via: Annotated[
        list[str] | None,
        option("--via", metavar="VERSION", help="A version of each minor on the way."),
    ] = None,
    ignore_check: Annotated[
        list[str] | None,
        option("--ignore-check", metavar="NAME", help="Go on although this check has failed."),
    ] = None,
    fleet: FleetFlag = None,
    reason: Reason = None,
) -> int:
    """Upgrade Kubernetes in place.

    The control plane goes first, and then the workers.
    Repeating it attaches, or goes on with the nodes that are not done.
    """
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, batch, selector=selector, exclude=exclude)
    given |= {"via": maintenance.split(via), "ignore_checks": maintenance.split(ignore_check)}
    return await maintenance.run(
        options, how, lambda o: o.plan_upgrade(version, **given), reason, fleet=fleet
    )


class _WithCommand(TyperCommand):
    """The parser would drop the `--` between the nodes and the command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        words = [f"--word={each}" for each in args[at + 1 :]]
        return super().parse_args(ctx, [*args[:at], *words])


@command("run", cls=_WithCommand)
async def run(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    batch: BatchOptions,
    which: NodeOptions,
    nodes: Annotated[
        list[str] | None,
        target_argument("Nodes' names. Or give -l or --all.", "[NODE]... -- COMMAND..."),
    ] = None,
    words: Annotated[list[str] | None, option("--word", help="", hidden=True)] = None,
    no_drain: Annotated[
        bool, option("--no-drain", help="Run it in service. A reboot still drains first.")
    ] = False,
    reboot: Annotated[
        str, option("--reboot", metavar="never|if-needed|always", help="Default: never.")
    ] = "never",
    reason: Reason = None,
) -> int:
    """Run any command as root on drained nodes, one at a time.

    It needs no entry in offramp.yaml. No shell reads it, so for a pipe use: sh -c '...'
    """
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, batch, which, drain=not no_drain, reboot=reboot)
    return await maintenance.run(
        options, how, lambda o: o.plan_run(words or (), nodes or (), **given), reason
    )


@command("apply")
async def apply(
    options: GlobalOptions,
    file: Annotated[Path, option("-f", "--file", help="The objects' manifest, or - for stdin.")],
    dry_run: Annotated[bool, option("--dry-run", help="Show what it would do now.")] = False,
    yes: Yes = False,
) -> int:
    """Plan a MaintenancePolicy or a NodeRequest, and apply it."""
    from offramp.cli import objects

    return await objects.apply(options, file, dry_run, yes)
