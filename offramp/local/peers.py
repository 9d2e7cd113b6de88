"""Whether the other end of a loopback connection is this user's, as the kernel knows it."""

import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

Address = tuple[str, int]
_ESTABLISHED = "01"
_READS = 3  # The kernel can skip a line while other connections come and go.


class Peers:
    def __init__(self) -> None:
        # An open table stays with this network and these user IDs, even if the process leaves.
        tables = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
        self._tables = [table.open() for table in tables if table.exists()]
        self._owners = {"0", str(os.getuid())}  # Root can read this user's files anyway.
        self._reading = threading.Lock()

    def is_owner(self, peer: Address, own: Address) -> bool:
        if not self._tables:
            return held_by_own_process(peer, own)
        with self._reading:
            users = (self._user(peer, own) for _ in range(_READS))
            return next(filter(None, users), None) in self._owners

    def _user(self, peer: Address, own: Address) -> str | None:
        for table, prefix in zip(self._tables, ("", "::ffff:"), strict=False):
            wanted = [_as_listed(prefix, peer), _as_listed(prefix, own), _ESTABLISHED]
            table.seek(0)
            for line in table.read().splitlines():
                fields = line.split()
                # A socket that has been closed has no inode, and is listed as root's.
                if fields[1:4] == wanted and fields[9] != "0":
                    return fields[7]
        return None


def _as_listed(prefix: str, address: Address) -> str:
    packed = socket.inet_pton(socket.AF_INET6 if prefix else socket.AF_INET, prefix + address[0])
    words = (int.from_bytes(packed[i : i + 4], sys.byteorder) for i in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"


def held_by_own_process(peer: Address, own: Address) -> bool:
    """For systems without /proc, where a user can list only their own processes' sockets."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective != os.getuid():
                continue
            for each in process.net_connections("tcp"):
                ends = [(end[0].removeprefix("::ffff:"), end[1]) for end in each[3:5] if end]
                if ends == [peer, own]:
                    return True
    return False
