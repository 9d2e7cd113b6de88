"""The commands that only look."""

from typing import Annotated

from offramp.cli.app import command, target_argument
from offramp.cli.options import (
    ConnectionOptions,
    FleetFlag,
    GlobalOptions,
    Output,
    TableOutput,
    option,
)
from offramp.model.errors import BadInput


@command("status")
async def status(
    connection: ConnectionOptions,
    target: Annotated[str | None, target_argument("Default: list them all.", "[TARGET]")] = None,
    watch: Annotated[bool, option("--watch", "-w", help="Keep it up to date.")] = False,
    finished: Annotated[
        int,
        option(
            "--finished", metavar="N", help="How many finished ones to list. Default 10.", min=0
        ),
    ] = 10,
    fleet: FleetFlag = None,
    output: Annotated[
        TableOutput,
        option("-o", "--output", help="Default: text. A fleet has csv too.", case_sensitive=False),
    ] = TableOutput.TEXT,
) -> int:
    """Show what is under way, and what it waits for."""
    from offramp.cli.status import show

    if fleet and target is None:
        from offramp.cli.fleet import show_overview

        connection.require_no_cluster()
        return await show_overview(fleet, output, watch)
    if output is TableOutput.CSV:
        raise BadInput("only a fleet's overview has CSV", "For runs, use: offramp history -o csv")
    options = GlobalOptions(*connection.connection_flags, Output(output))
    return await show(options, target, watch, finished)


@command("history")
async def history(
    options: ConnectionOptions,
    target: Annotated[str | None, target_argument("Default: all of them.", "[TARGET]")] = None,
    since: Annotated[str | None, option("--since", metavar="D", help="Such as 12h or 30d.")] = None,
    forced: Annotated[
        bool, option("--forced", help="Only runs that overrode a protection.")
    ] = False,
    output: Annotated[
        TableOutput, option("-o", "--output", help="Default: text.", case_sensitive=False)
    ] = TableOutput.TEXT,
) -> None:
    """Show every run: who did what, when and why."""
    from offramp.cli import history

    await history.show(options, target, since, forced, output)


@command("doctor")
async def doctor(options: GlobalOptions, fleet: FleetFlag = None) -> int:
    """Check access, rights, etcd, Temporal and providers."""
    from offramp.cli import doctor

    return await doctor.run(options, fleet)


@command("logs")
async def logs(
    options: GlobalOptions,
    node: Annotated[str, target_argument("The node's name.", "NODE")],
    follow: Annotated[bool, option("--follow", "-f", help="Go on until its work ends.")] = False,
) -> None:
    """Show what a node's latest work has printed on its host."""
    from offramp.cli import logs

    await logs.show(options, node, follow)


@command("ui")
async def ui(
    options: ConnectionOptions,
    port: Annotated[
        int, option("--port", metavar="N", help="Default: any free one.", min=0, max=65535)
    ] = 0,
    no_browser: Annotated[bool, option("--no-browser", help="Only print its address.")] = False,
) -> None:
    """Open the Temporal UI, through the API server if need be."""
    from offramp.cli import ui

    await ui.serve(options, port, not no_browser)
