"""`status`: one operation or all of them, once or kept up to date."""

import asyncio
import sys

from offramp.cli.follow import follow, live
from offramp.cli.statuses import describe_all, describe_status
from offramp.cli.text import print_json
from offramp.cli.where import Where
from offramp.client import Offramp
from offramp.model.status import Status


async def show(where: Where, target: str | None, watch: bool) -> int:
    async with Offramp.open(*where.cluster) as offramp:
        if target is None:
            return await _all(offramp, where, watch)
        operation = await offramp.operation(target)
        if not watch:
            _show(await operation.status(), where)
            return 0
        if not where.json:
            return (await follow([operation]))[0].state.exit_status
        async for latest in operation.follow():
            print_json(latest, compact=True)
        return latest.state.exit_status


async def _all(offramp: Offramp, where: Where, watch: bool) -> int:
    statuses = await offramp.operations()
    if watch and sys.stdout.isatty() and not where.json:
        with live(lambda: describe_all(statuses), sys.stdout):
            while True:
                await asyncio.sleep(1)
                statuses = await offramp.operations()
    while True:
        if where.json:
            print_json(statuses, compact=watch)
        else:
            print(describe_all(statuses))
        if not watch:
            return 0
        shown = statuses
        while (statuses := await offramp.operations()) == shown:
            await asyncio.sleep(1)


def _show(status: Status, where: Where) -> None:
    if where.json:
        print_json(status)
    else:
        print(describe_status(status))
