"""A way to a port on a host's loopback address, through ssh."""

import asyncio
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from offramp.hosts.script import HostError
from offramp.providers.ssh.host import Host


@dataclass(frozen=True)
class Tunnel:
    path: Path
    """A Unix socket, which only this user can reach."""
    broken: asyncio.Future[HostError]


@asynccontextmanager
async def tunnel(host: Host, port: int) -> AsyncIterator[Tunnel]:
    """It carries one connection. With -L, a shared ssh connection would keep every forward."""
    loop, command = asyncio.get_running_loop(), host.command("-W", f"127.0.0.1:{port}")
    broken: asyncio.Future[HostError] = loop.create_future()

    async def carry() -> None:
        connection, _ = await loop.sock_accept(listener)
        try:
            with connection:
                end = connection.fileno()
                process = await asyncio.create_subprocess_exec(
                    *command, stdin=end, stdout=end, stderr=asyncio.subprocess.PIPE
                )
        except OSError as error:
            return broken.set_result(HostError(f"ssh could not be started: {error.strerror}"))
        try:
            broken.set_result(host.error((await process.communicate())[1], "it has ended"))
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path := Path(folder) / "s"))
        listener.listen()
        listener.setblocking(False)
        task = asyncio.create_task(carry())
        try:
            yield Tunnel(path, broken)
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
