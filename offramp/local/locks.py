"""File locks. The kernel frees them when their holder dies, so they also show if it is alive."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO


def try_lock(path: Path, shared: bool = False) -> IO[str] | None:
    """Returns a file that holds the lock until it is closed, or None if the lock is taken."""
    file = path.open("a")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    if file := try_lock(path, shared=True):
        file.close()
    return file is None


@asynccontextmanager
async def locked(path: Path, shared: bool = False) -> AsyncIterator[None]:
    while (file := try_lock(path, shared)) is None:
        await asyncio.sleep(0.05)
    with file:
        yield
