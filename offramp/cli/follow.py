"""Showing operations as they run: a live page on a terminal, plain lines elsewhere."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TextIO

from offramp.cli.render_batch import describe_batch
from offramp.cli.render_events import ProgressLog
from offramp.cli.render_fleet import describe_fleet
from offramp.cli.render_status import describe_all, describe_status, failures
from offramp.client import Operation
from offramp.model.provider import UPGRADE
from offramp.model.status import State, Status
from offramp.operations.watching import Seen, Watcher

_MAX_PAGES = 2


def page_of(status: Status, seen: Seen, height: int | None = None) -> str:
    if status.kind == "fleet":
        return "\n".join(describe_fleet(status, height))
    if status.kind == "batch":
        return "\n".join(describe_batch(status, seen, datetime.now(UTC), height))
    return describe_status(status, seen.only(status.target))


async def _repeat(look: Callable[[], Awaitable[object]], every: float) -> None:
    """What is slow to read is read less often."""
    while True:
        began = time.monotonic()
        await look()
        await asyncio.sleep(max(every, min(3 * (time.monotonic() - began), 10 * every)))


async def follow(
    watcher: Watcher,
    operations: Sequence[Operation],
    stream: TextIO | None = None,
    until: Callable[[Status], bool] = lambda _: False,
) -> list[Status]:
    """Returns their final statuses, or the first for which `until` holds."""
    stream, seen = stream or sys.stdout, watcher.seen
    latest: dict[str, Status] = {}
    logs = {operation.workflow_id: ProgressLog() for operation in operations}
    told: set[str] = set()

    def tell() -> None:
        for key, status in () if stream.isatty() else latest.items():
            for line in logs[key].new_lines(status, seen):
                print(line, file=stream)

    async def track(operation: Operation) -> None:
        async for status in operation.follow():
            latest[operation.workflow_id] = status
            if status.has_one_node:
                await watcher.look_at_nodes(status)
            tell()
            if until(status):
                return

    async def look_at_nodes() -> None:
        for status in list(latest.values()):
            await watcher.look_at_nodes(status)
        tell()

    async def look_at_etcd() -> None:
        if any(status.kind == "batch" for status in latest.values()):
            await watcher.look_at_etcd()

    async def read_output() -> None:
        is_upgrade = any(status.action == UPGRADE for status in latest.values())
        if stream.isatty() or is_upgrade:
            await watcher.read_output()
        if new := {n for n, s in seen.nodes.items() if s.state is State.FAILED} - told:
            told.update(new)
            await watcher.read_failures(may_start_pod=False)

    def page(height: int | None) -> str:
        statuses = list(latest.values())
        if len(operations) > _MAX_PAGES:
            warnings = [f"Warning: {each}" for status in statuses for each in status.warnings]
            return "\n".join([describe_all(statuses), *failures(seen), *warnings])
        return "\n\n".join(page_of(status, seen, height) for status in statuses)

    looks = [(look_at_nodes, 0.5), (read_output, 1.5), *[(look_at_etcd, 4)] * stream.isatty()]
    with ExitStack() as showing:
        if stream.isatty():
            from offramp.cli.live import live

            showing.enter_context(live(page, stream))
        beside = [asyncio.create_task(_repeat(*each)) for each in looks]
        try:
            await asyncio.gather(*map(track, operations))
        finally:
            for task in beside:
                task.cancel()
            await asyncio.gather(*beside, return_exceptions=True)
        await look_at_nodes()
        await watcher.read_failures(may_start_pod=True)
    if not stream.isatty():
        batches = [status for status in latest.values() if status.kind in ("batch", "fleet")]
        for text in ["\n" + page_of(each, seen) for each in batches] or failures(seen):
            print(text, file=stream)
    return [latest[operation.workflow_id] for operation in operations]
