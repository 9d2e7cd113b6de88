"""Where snapshots of etcd are kept. One holds every Secret, so only its place is ever shown."""

import os
import socket
from datetime import datetime
from pathlib import Path

from offramp.local.folders import state_folder

ANY_NAME = "{name}"
"""Stands for the file's name in a place, which holds for each version of an upgrade."""


def snapshot_name(cluster: str, before: str, now: datetime | None = None) -> str:
    """The time keeps a second attempt from replacing the first one's snapshot."""
    return f"offramp-{cluster}-before-{before}-{f'{now:%Y%m%dT%H%M%SZ}' if now else 'TIME'}.db"


def local_folder() -> Path:
    # No cluster name starts with an underscore, so this cannot be an embedded Temporal's folder.
    return state_folder() / "_snapshots"


def local_place(name: str) -> str:
    return f"{local_folder() / name} on {socket.gethostname()}"


def has_lasting_disk() -> bool:
    """An upgrade drains the node of a service that runs in a pod, and memory ends with a host."""
    import psutil

    folder = state_folder().resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return "KUBERNETES_SERVICE_HOST" not in os.environ and kind not in ("tmpfs", "ramfs")
