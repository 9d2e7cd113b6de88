"""The load balancer in front of the lab's API servers: a TCP proxy that behaves like HAProxy.

An API server that has lost etcd gets new connections until its health checks fail, and keeps its
open ones. The lab's own clients use a second address, which closes such connections at once. That
replaces the leader election that would move a real controller manager and scheduler.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from offramp.lab.infrastructure import Infrastructure
from offramp.lab.machine import Machine
from offramp.local.relay import pipe

_HEALTH_CHECK_SECONDS = 3.0


class Balancer:
    def __init__(self, infra: Infrastructure, machines: Callable[[], Iterable[Machine]]) -> None:
        self._infra = infra
        self._machines = machines
        self._round_robin = itertools.count()
        self._connections: dict[asyncio.StreamWriter, tuple[Machine, str]] = {}
        self._last_healthy: dict[Machine, float] = {}
        self.pinned: Machine | None = None
        """This machine gets all connections even if unhealthy, like a VIP before it fails over."""

    async def run(self) -> None:
        infra = self._infra
        servers = [
            await asyncio.start_server(partial(self._relay, address), address, infra.api_port)
            for address in (infra.address, infra.own_address)
        ]
        try:
            while True:
                await asyncio.sleep(0.1)
                self._check_health()
        finally:
            for server in servers:
                server.close()
            self.cut()

    def cut(self, which: Callable[[Machine], bool] = lambda _: True) -> None:
        for writer, (machine, _) in list(self._connections.items()):
            if which(machine):
                writer.transport.abort()

    def _check_health(self) -> None:
        healthy = self._backends(self._infra.own_address)
        self._last_healthy |= dict.fromkeys(healthy, time.monotonic())
        for writer, (machine, address) in list(self._connections.items()):
            if address == self._infra.own_address and machine not in healthy:
                writer.transport.abort()

    def _backends(self, address: str) -> list[Machine]:
        if address == self._infra.own_address:
            return [machine for machine in self._machines() if machine.serves]
        if self.pinned:
            return [self.pinned]
        since = time.monotonic() - _HEALTH_CHECK_SECONDS
        return [m for m in self._machines() if m.serves or self._last_healthy.get(m, 0) > since]

    async def _relay(
        self, address: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, asyncio.CancelledError):
            if backends := self._backends(address):
                machine = backends[next(self._round_robin) % len(backends)]
                self._connections[writer] = machine, address
                port = self._infra.api_port
                responses, requests = await asyncio.open_connection(machine.address, port)
                await asyncio.gather(pipe(reader, requests), pipe(responses, writer))
        self._connections.pop(writer, None)
        writer.close()
