"""`--fleet`: planning, asking, starting and following a run, and the clusters at a glance."""

import asyncio
import csv
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from offramp.cli.dialogue import agreed_to, follow_or_detach, say
from offramp.cli.options import GlobalOptions, StartOptions, TableOutput
from offramp.cli.render_fleet import describe_fleet_plan, describe_overview
from offramp.cli.text import as_cell, print_json
from offramp.client import Fleet, Offramp
from offramp.files.settings import Settings
from offramp.model.config import Config
from offramp.model.errors import Refused
from offramp.model.fleet import FleetPlan
from offramp.model.overview import Overview
from offramp.model.plan import Plan
from offramp.model.status import State
from offramp.model.wording import join_some
from offramp.operations.connections import Connections
from offramp.tracing import exporting

_WATCH_SECONDS = 10


async def run_through(
    file: Path,
    options: GlobalOptions,
    how: StartOptions,
    make_plan: Callable[[Offramp], Awaitable[Plan]],
    reason: str | None,
) -> int:
    options.require_no_cluster()
    async with Fleet.open(file) as fleet, AsyncExitStack() as cleanup:
        with exporting("offramp", root="offramp fleet"):
            plan = await fleet.plan(make_plan)
            if plan.is_running and not how.dry_run:
                say(f"Attaching to fleet/{plan.name}, which keeps its own limits", options)
            elif (exit_status := _review(plan, options, how)) is not None:
                return exit_status
            operation = await fleet.start(plan, reason, ignore_window=how.ignore_window)
        nowhere = Offramp(Connections(Settings(Config()), cleanup))
        return await follow_or_detach(nowhere, [operation], [operation.workflow_id], options, how)


def _review(plan: FleetPlan, options: GlobalOptions, how: StartOptions) -> int | None:
    if options.json and (how.dry_run or plan.refusals):
        print_json(plan)
    else:
        say("\n".join([*describe_fleet_plan(plan), ""]), options)
    if how.dry_run:
        return Refused.exit_status if plan.refusals else 0
    if plan.refusals:
        names = join_some(each.file for each in plan.refusals)
        raise Refused(f"refused, for {names}", "No cluster was touched.")
    return None if how.yes or agreed_to("Go ahead?", options) else State.ABORTED.exit_status


async def show_overview(file: Path, output: TableOutput, watch: bool) -> int:
    async with Fleet.open(file) as fleet:
        while True:
            rows = await fleet.overview()
            if output is TableOutput.JSON:
                print_json(rows, compact=watch)
            elif output is TableOutput.CSV:
                writer = csv.writer(sys.stdout)
                writer.writerow(Overview.model_fields)
                for row in rows:
                    cells = (" ".join(v) if isinstance(v, list) else v for _, v in row)
                    writer.writerow(map(as_cell, cells))
            else:
                print("\n".join(describe_overview(rows)))
            if not watch:
                return 0
            await asyncio.sleep(_WATCH_SECONDS)
