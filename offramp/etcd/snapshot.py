"""Where snapshots of etcd are kept. One holds every Secret, so only its place is ever shown."""

import os
import socket
from collections.abc import AsyncIterable
from pathlib import Path

from offramp.host.folders import make_private, state_folder

SNAPSHOT_SECONDS = 900.0


def snapshot_name(cluster: str, version: str) -> str:
    return f"offramp-{cluster}-before-{version}.db"


def _local_path(name: str) -> Path:
    # No cluster name starts with an underscore, so this cannot be an embedded Temporal's folder.
    return state_folder() / "_snapshots" / name


def local_place(name: str) -> str:
    return f"{_local_path(name)} on {socket.gethostname()}"


async def save_locally(name: str, chunks: AsyncIterable[bytes]) -> None:
    """The file gets its name only once it is whole."""
    path = _local_path(name)
    with (part := make_private(path.parent) / f"{name}.part").open("wb") as file:
        async for chunk in chunks:
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    part.replace(path)
