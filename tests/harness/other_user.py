"""Connections that the kernel takes for those of another user of this host."""

import asyncio
import os
import socket
from contextlib import closing, suppress

import pytest

NOBODY = 65534


def their_socket():
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    os.seteuid(NOBODY)
    try:
        return socket.socket()
    finally:
        os.seteuid(0)


async def as_another_user(stack, port):
    """Returns an address that leads to this port, through that user's sockets."""
    their_socket().close()

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def accept(reader, writer):
        (theirs := their_socket()).connect(("127.0.0.1", port))
        answers, requests = await asyncio.open_connection(sock=theirs)
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    stack.callback(server.close)
    return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
