"""Pod exec and port-forward over the API server's WebSocket channels."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

import aiohttp

from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import PODS, SYSTEM
from offramp.model.wording import one_line

# Each frame starts with its channel's number.
_PROTOCOL = "v4.channel.k8s.io"
_STDOUT, _STDERR, _STATUS = 1, 2, 3
_DATA = 0


@asynccontextmanager
async def _channel(
    kube: Kube,
    pod: str,
    subresource: str,
    query: Sequence[tuple[str, str]],
    namespace: str = SYSTEM,
) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    path = PODS.path(pod, namespace, subresource)
    async with AsyncExitStack() as stack:
        try:
            socket = await stack.enter_async_context(_socket(kube, path, query))
        except ApiError as error:
            if error.status != 401:
                raise
            # Nothing has run, and the credentials are loaded again after a 401.
            socket = await stack.enter_async_context(_socket(kube, path, query))
        yield socket


@asynccontextmanager
async def _socket(
    kube: Kube, path: str, query: Sequence[tuple[str, str]]
) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    async with kube.connection({}) as (session, server, access):
        url = server + path
        async with asyncio.timeout(5):
            socket = await session.ws_connect(url, params=query, protocols=[_PROTOCOL], **access)
        try:
            yield socket
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(socket.close(), 0.5)


async def execute(
    kube: Kube, pod: str, container: str, command: Sequence[str]
) -> tuple[bool, bytes, bytes]:
    """Runs a program in a kube-system pod, without a shell. Returns (success, stdout, stderr)."""
    query = [("container", container), ("stdout", "true"), ("stderr", "true")]
    output = {_STDOUT: b"", _STDERR: b"", _STATUS: b""}
    async with _channel(kube, pod, "exec", query + [("command", w) for w in command]) as socket:
        async for frame in socket:
            if frame.type is aiohttp.WSMsgType.BINARY and frame.data and frame.data[0] in output:
                output[frame.data[0]] += frame.data[1:]
    try:
        status = json.loads(output[_STATUS])
    except ValueError:
        raise ApiError(0, f"the connection to pod {pod} broke") from None
    if status.get("reason") == "InternalError":  # The container runtime failed, not the program.
        why = one_line(status.get("message", ""))
        raise ApiError(500, f"pod {pod} cannot run {command[0]}: {why}")
    stderr = output[_STDERR] or status.get("message", "").encode()
    return status.get("status") == "Success", output[_STDOUT], stderr


@asynccontextmanager
async def forward(kube: Kube, pod: str, port: int) -> AsyncIterator[int]:
    """Yields a loopback port whose first connection is forwarded to a kube-system pod."""
    async with port_channel(kube, pod, port) as socket:
        accepted: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            server.close()
            accepted.put_nowait((reader, writer))

        async def relay() -> None:
            await carry(socket, *await accepted.get())

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        relaying = asyncio.create_task(relay())
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            relaying.cancel()
            await asyncio.gather(relaying, return_exceptions=True)


def port_channel(
    kube: Kube, pod: str, port: int, namespace: str = SYSTEM
) -> AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse]:
    return _channel(kube, pod, "portforward", [("ports", str(port))], namespace)


async def carry(
    socket: aiohttp.ClientWebSocketResponse,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Passes one connection through a port's channel, until either end closes."""
    ways = [asyncio.create_task(each) for each in (_send(reader, socket), _receive(socket, writer))]
    try:
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        writer.close()
        for each in ways:
            each.cancel()
        await asyncio.gather(*ways, return_exceptions=True)


async def _send(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    while data := await reader.read(1 << 15):
        await socket.send_bytes(bytes([_DATA]) + data)


async def _receive(socket: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    header = 2  # The first two bytes on each channel are the port number.
    async for frame in socket:
        if frame.type is aiohttp.WSMsgType.BINARY and frame.data[:1] == bytes([_DATA]):
            writer.write(frame.data[1 + header :])
            header = max(header - len(frame.data[1:]), 0)
    writer.close()
