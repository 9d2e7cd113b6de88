"""`status`: one operation or all of them, once or kept up to date."""

import asyncio
import sys
from contextlib import suppress

from offramp.cli.dialogue import say
from offramp.cli.follow import follow, page_of
from offramp.cli.objects import describe_policy, show_policy
from offramp.cli.options import GlobalOptions
from offramp.cli.render_status import describe_all
from offramp.cli.text import print_json
from offramp.client import Offramp
from offramp.model.errors import OfframpError
from offramp.model.names import policy_named
from offramp.model.status import Status
from offramp.operations.watching import Watcher


async def show(options: GlobalOptions, target: str | None, watch: bool, finished: int) -> int:
    async with Offramp.open(*options.connection_flags) as offramp:
        if target is None:
            return await _all(offramp, options, watch, finished)
        if policy := policy_named(target):
            return await show_policy(offramp, options, policy, watch)
        operation = await offramp.operation(target)
        if not watch:
            await _show(offramp.watcher, await operation.status(), options)
        if not options.json and (link := await operation.link()):
            print(f"  {'Temporal UI':<12}{link}")
        if not watch:
            return 0
        if not options.json:
            return (await follow(offramp.watcher, [operation]))[0].state.exit_status
        async for latest in operation.follow():
            print_json(latest, compact=True)
        return latest.state.exit_status


async def _all(offramp: Offramp, options: GlobalOptions, watch: bool, finished: int) -> int:
    async def read() -> tuple[list[Status], bool]:
        """Also returns whether older operations are left out."""
        found = await offramp.operations(finished + 1, full=options.json)
        has_more = sum(status.state.is_final for status in found) > finished
        return found[:-1] if has_more else found, has_more

    statuses, has_more = await read()
    if watch and sys.stdout.isatty() and not options.json:
        from offramp.cli.live import live

        with live(
            lambda height: "\n".join(describe_all(statuses).splitlines()[:height]), sys.stdout
        ):
            while True:
                await asyncio.sleep(1)
                statuses, _ = await read()
    while True:
        if options.json:
            print_json(statuses, compact=watch)
        else:
            print(describe_all(statuses))
        if not watch:
            break
        shown = statuses
        while (statuses := (await read())[0]) == shown:
            await asyncio.sleep(1)
    if offramp.has_own_service and not options.json:
        with suppress(OfframpError):
            for policy in await offramp.policies():
                print(f"\n{describe_policy(policy)}")
    if has_more:
        say(
            f"Only the latest {finished} that have finished are listed. For more: --finished N",
            options,
        )
    if (
        not options.json
        and any(not each.state.is_final for each in statuses)
        and (ui := await offramp.ui())
    ):
        print(f"Temporal UI: {ui}")
    return 0


async def _show(watcher: Watcher, status: Status, options: GlobalOptions) -> None:
    if options.json:
        return print_json(status)
    await watcher.look_at_nodes(status)
    await watcher.read_failures(may_start_pod=False)
    return print(page_of(status, watcher.seen))
