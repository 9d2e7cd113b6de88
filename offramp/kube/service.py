"""Finding the service that the chart has installed, and reaching it through the API server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    suppress,
)
from typing import Any

import aiohttp

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.records import UnreadableRecord
from offramp.kube.resources import LEASES, PODS, SYSTEM
from offramp.kube.streams import carry, port_channel
from offramp.kube.watch import Scope
from offramp.local.peers import Peers
from offramp.local.relay import listen
from offramp.model.errors import OfframpError, Refused, RetryableError
from offramp.model.service import InstalledService

_LEASE, _KEY = "offramp-service", "offramp.dev/service"


async def read_service(kube: Kube) -> InstalledService | None:
    try:
        raw = await kube.get(LEASES, _LEASE, SYSTEM)
    except ApiError as error:
        if error.status != 403:  # Without Leases, an embedded service could do nothing either.
            raise
        return None
    try:
        return (
            InstalledService.model_validate_json(raw["metadata"]["annotations"][_KEY])
            if raw
            else None
        )
    except (KeyError, ValueError):
        raise UnreadableRecord(_LEASE) from None


class ServiceRelay:
    """A loopback port that leads to one in the service's pod. Only this user can connect."""

    def __init__(self, kube: Kube, service: InstalledService, remote_port: int) -> None:
        self._kube = kube
        self._service = service
        self._remote_port = remote_port
        self._connections: set[asyncio.Task[Any]] = set()
        self.port = 0

    @asynccontextmanager
    async def open(self, port: int = 0) -> AsyncIterator[None]:
        """Raises at once if the service cannot be reached, since a client would not say why."""
        with _naming_the_role(self._service.namespace):
            async with await self._forward():
                pass
        peers = Peers()

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
            task = asyncio.current_task()
            assert task is not None
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)
            with closing(writer), suppress(OSError, OfframpError, asyncio.CancelledError):
                if all(ends) and peers.is_owner(*ends):
                    async with await self._forward() as socket:
                        await carry(socket, reader, writer)

        server = await asyncio.start_server(accept, sock=listen(port))
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            await self.cut()

    async def cut(self) -> None:
        """A connection through an API server that has lost its power would hang for minutes."""
        for task in (tasks := list(self._connections)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _forward(self) -> AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse]:
        namespace = self._service.namespace
        pods = await Scope(PODS, parse.pod, namespace, labels=self._service.selector).fetch(
            self._kube
        )
        running = [pod for pod in pods if pod.phase == "Running" and not pod.deletion_timestamp]
        if not running:
            cause = "the cluster has its own Offramp service, and no pod of that is running"
            raise RetryableError(cause, f"See: kubectl --namespace {namespace} get pods")
        pod = max(running, key=lambda each: each.ready)
        return port_channel(self._kube, pod.name, self._remote_port, namespace)


@contextmanager
def _naming_the_role(namespace: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise
        cause = "the cluster has its own Offramp service, and you may not connect to it"
        raise Refused(
            cause, f"That needs the Role offramp-connect in the namespace {namespace}."
        ) from None
