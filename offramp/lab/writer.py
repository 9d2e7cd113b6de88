"""A client that keeps writing to etcd, to see what a removal costs everyone else."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from offramp.etcd.direct import translated
from offramp.etcd.errors import EtcdRequestError
from offramp.lab.machine import Machine

_EVERY = 0.01
_GIVE_UP = 3.0


class Writer:
    """Starts a put every 10 ms, whether or not the last has been answered."""

    def __init__(self) -> None:
        self.prefix = f"/lab-writer/{secrets.token_hex(4)}/"
        self.acknowledged: list[str] = []
        self.longest_gap = 0.0
        self._last: float | None = None

    @asynccontextmanager
    async def through(self, machine: Machine) -> AsyncIterator["Writer"]:
        async with machine.etcd_client() as etcd_client:

            async def put(key: str) -> None:
                with suppress(EtcdRequestError), translated():
                    await etcd_client.kv.put(key, b"", timeout=_GIVE_UP)
                    self.acknowledged.append(key)
                    self._tick()

            async def write() -> None:
                async with asyncio.TaskGroup() as puts:
                    for number in range(1 << 62):
                        puts.create_task(put(f"{self.prefix}{number}"))
                        await asyncio.sleep(_EVERY)

            await put(f"{self.prefix}first")
            writing = asyncio.create_task(write())
            try:
                yield self
                self._tick()
            finally:
                writing.cancel()
                await asyncio.gather(writing, return_exceptions=True)

    def _tick(self) -> None:
        now = time.monotonic()
        self.longest_gap = max(self.longest_gap, now - (self._last or now))
        self._last = now
