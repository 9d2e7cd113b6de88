"""A client that keeps writing to etcd, to measure how long an operation interrupts writes."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from offramp.etcd.direct import translated
from offramp.etcd.errors import EtcdRequestError
from offramp.lab.machine import Machine

_INTERVAL_SECONDS = 0.01
_TIMEOUT_SECONDS = 3.0


class Writer:
    """Starts a put every 10 ms, whether or not the last has been answered."""

    def __init__(self) -> None:
        self.prefix = f"/lab-writer/{secrets.token_hex(4)}/"
        self.acknowledged: list[str] = []
        self.longest_gap = 0.0
        self._last_write: float | None = None

    @asynccontextmanager
    async def through(self, machine: Machine) -> AsyncIterator["Writer"]:
        async with machine.etcd_client() as etcd_client:

            async def put(key: str) -> None:
                with suppress(EtcdRequestError), translated():
                    await etcd_client.kv.put(key, b"", timeout=_TIMEOUT_SECONDS)
                    self.acknowledged.append(key)
                    self._record_gap()

            async def write() -> None:
                async with asyncio.TaskGroup() as puts:
                    for number in itertools.count():
                        puts.create_task(put(f"{self.prefix}{number}"))
                        await asyncio.sleep(_INTERVAL_SECONDS)

            await put(f"{self.prefix}first")
            writing = asyncio.create_task(write())
            try:
                yield self
                self._record_gap()
            finally:
                writing.cancel()
                await asyncio.gather(writing, return_exceptions=True)

    @asynccontextmanager
    async def through_any(self, machines: Iterable[Machine]) -> AsyncIterator["Writer"]:
        """A write counts whichever member takes it, as for a client that knows them all."""
        async with AsyncExitStack() as clients:
            for machine in machines:
                await clients.enter_async_context(self.through(machine))
            yield self

    def _record_gap(self) -> None:
        now = time.monotonic()
        self.longest_gap = max(self.longest_gap, now - (self._last_write or now))
        self._last_write = now
