"""Runs a server in a network of its own, where only this user can reach it, on the given ports.

    python -m offramp.local.private_network PORT,PORT PROGRAM ARGUMENT...

Where the kernel does not allow that, the server listens on the host's loopback as it is.
"""

import asyncio
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from functools import partial
from pathlib import Path

from offramp.local.peers import Peers
from offramp.local.relay import listen, relay

_NEW_NETWORK, _NEW_USERS = 0x40000000, 0x10000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SET_PARENT_DEATH_SIGNAL = 1


def is_allowed() -> bool:
    """Tries it in a child, since a failure can come halfway, and there is no way back."""
    if sys.platform != "linux":
        return False
    if (child := os.fork()) == 0:
        try:
            _enter()
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def _enter() -> None:
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()
    if libc.unshare(_NEW_NETWORK) != 0:
        if libc.unshare(_NEW_NETWORK | _NEW_USERS) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


async def _relay_forever(listeners: dict[int, socket.socket], peers: Peers) -> None:
    servers = [
        await relay(listener, peers, partial(asyncio.open_connection, "127.0.0.1", port))
        for port, listener in listeners.items()
    ]
    await asyncio.gather(*(server.serve_forever() for server in servers))


def main(ports: str, *command: str) -> None:
    if is_allowed():
        # These stay in the host's network.
        listeners, peers = {int(port): listen(int(port)) for port in ports.split(",")}, Peers()
        _enter()
        server = os.getpid()
        if os.fork() == 0:
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            if os.getppid() == server:
                asyncio.run(_relay_forever(listeners, peers))
            return
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
