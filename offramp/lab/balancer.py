"""The API's virtual address: a TCP proxy to whichever control-plane machines serve."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from contextlib import suppress

from offramp.lab.ground import Ground
from offramp.lab.machine import Machine


class Balancer:
    def __init__(self, ground: Ground, machines: Callable[[], Iterable[Machine]]) -> None:
        self._ground = ground
        self._machines = machines
        self._turns = itertools.count()
        self._open: dict[asyncio.StreamWriter, Machine] = {}
        self.pinned: Machine | None = None
        """Holds the address whatever its health, as a VIP does until it fails over."""

    async def run(self) -> None:
        server = await asyncio.start_server(
            self._relay, self._ground.address, self._ground.api_port
        )
        try:
            while True:
                await asyncio.sleep(0.1)
                self._cut_the_dead()
        finally:
            server.close()
            self.cut()

    def cut(self, which: Callable[[Machine], bool] = lambda _: True) -> None:
        for writer, machine in list(self._open.items()):
            if which(machine):
                writer.transport.abort()

    def _cut_the_dead(self) -> None:
        backends = self._backends()
        self.cut(lambda machine: machine not in backends)

    def _backends(self) -> list[Machine]:
        return [self.pinned] if self.pinned else [m for m in self._machines() if m.serves]

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            if backends := self._backends():
                self._open[writer] = machine = backends[next(self._turns) % len(backends)]
                answers, requests = await asyncio.open_connection(
                    machine.address, self._ground.api_port
                )
                await asyncio.gather(_pipe(reader, requests), _pipe(answers, writer))
        self._open.pop(writer, None)
        writer.close()


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
