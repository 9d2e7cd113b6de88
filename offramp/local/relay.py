"""Passing each loopback connection on to a server that depends on whose connection it is."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from offramp.local.peers import Peers

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Connect = Callable[[], Awaitable[Stream]]


def listen(port: int) -> socket.socket:
    return socket.create_server(("127.0.0.1", port))


async def relay(
    listener: socket.socket, peers: Peers, for_owner: Connect, for_others: Connect | None = None
) -> asyncio.Server:
    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            is_owner = all(ends) and await asyncio.to_thread(peers.is_owner, *ends)
            if connect := for_owner if is_owner else for_others:
                from_server, to_server = await connect()
                await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    return await asyncio.start_server(accept, sock=listener)


async def pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
