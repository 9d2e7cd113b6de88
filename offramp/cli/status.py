"""`status`: one operation or all of them, once or kept up to date."""

import asyncio
import sys

from offramp.cli.follow import follow, live
from offramp.cli.options import GlobalOptions
from offramp.cli.render_status import describe_all, describe_status
from offramp.cli.text import print_json
from offramp.client import Offramp
from offramp.model.status import Status


async def show(options: GlobalOptions, target: str | None, watch: bool) -> int:
    async with Offramp.open(*options.connection_flags) as offramp:
        if target is None:
            return await _all(offramp, options, watch)
        operation = await offramp.operation(target)
        if not watch:
            _show(await operation.status(), options)
            return 0
        if not options.json:
            return (await follow([operation]))[0].state.exit_status
        async for latest in operation.follow():
            print_json(latest, compact=True)
        return latest.state.exit_status


async def _all(offramp: Offramp, options: GlobalOptions, watch: bool) -> int:
    statuses = await offramp.operations()
    if watch and sys.stdout.isatty() and not options.json:
        with live(lambda: describe_all(statuses), sys.stdout):
            while True:
                await asyncio.sleep(1)
                statuses = await offramp.operations()
    while True:
        if options.json:
            print_json(statuses, compact=watch)
        else:
            print(describe_all(statuses))
        if not watch:
            return 0
        shown = statuses
        while (statuses := await offramp.operations()) == shown:
            await asyncio.sleep(1)


def _show(status: Status, options: GlobalOptions) -> None:
    if options.json:
        print_json(status)
    else:
        print(describe_status(status))
