"""Showing operations as they run: a live page on a terminal, plain lines elsewhere."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from offramp.cli.render_status import ProgressLog, describe_all, describe_status
from offramp.client import Operation
from offramp.model.status import Status

_MAX_PAGES = 2


@contextmanager
def live(page: Callable[[], str], stream: TextIO) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def render() -> Text:
        text = Text(page())
        for pattern, style in (
            (r"(?m)^\S.* — .*$", "bold"),
            (r"(?m)^  (✓|Succeeded)", "green"),
            (r"(?m)^  (● \S+|Waits for|Paused|Warning|Incomplete|Not done)", "bold yellow"),
            (r"(?m)^  (✗|Failed|Refused|Aborted|Rejected)", "red"),
            (r"(?m)^  - .*$", "dim"),
            (r"(?<=: )offramp .*", "cyan"),
        ):
            text.highlight_regex(pattern, style)
        return text

    with Live(console=Console(file=stream), get_renderable=render, refresh_per_second=5):
        yield


async def follow(
    operations: Sequence[Operation],
    stream: TextIO | None = None,
    until: Callable[[Status], bool] = lambda _: False,
) -> list[Status]:
    """Returns their final statuses, or the first for which `until` holds."""
    stream = stream or sys.stdout
    latest: dict[str, Status] = {}

    async def track(operation: Operation) -> None:
        log = ProgressLog()
        async for status in operation.follow():
            latest[operation.workflow_id] = status
            for line in () if stream.isatty() else log.new_lines(status):
                print(line, file=stream)
            if until(status):
                return

    def page() -> str:
        statuses = list(latest.values())
        if len(operations) > _MAX_PAGES:
            warnings = [f"Warning: {each}" for status in statuses for each in status.warnings]
            return "\n".join([describe_all(statuses), *warnings])
        return "\n\n".join(map(describe_status, statuses))

    if stream.isatty():
        with live(page, stream):
            await asyncio.gather(*map(track, operations))
    else:
        await asyncio.gather(*map(track, operations))
    return [latest[operation.workflow_id] for operation in operations]
