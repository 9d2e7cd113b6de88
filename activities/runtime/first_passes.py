"""Counts the activities that have only just started, so that the service can stop taking more."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class FirstPasses:
    """An activity does most of its work in its first pass, and costs little while it waits.

    If a thousand started at once, all would miss their heartbeats and start again, for ever.
    """

    def __init__(self, most: int = 16, seconds: float = 5.0) -> None:
        """A pass stops counting after `seconds`, so that slow commands cannot hold up a repair."""
        self._most, self._seconds = most, seconds
        self._running: set[object] = set()
        self._ended = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return len(self._running) < self._most

    async def wait_for_room(self) -> None:
        while not self.has_room:
            self._ended.clear()
            await self._ended.wait()

    @contextmanager
    def count(self) -> Iterator[None]:
        self._running.add(one := object())
        expiry = asyncio.get_running_loop().call_later(self._seconds, self._end, one)
        try:
            yield
        finally:
            expiry.cancel()
            self._end(one)

    def _end(self, one: object) -> None:
        self._running.discard(one)
        self._ended.set()
