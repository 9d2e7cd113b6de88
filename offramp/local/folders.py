"""Offramp's cache and state folders on the local machine."""

import errno
import os
import tempfile
from pathlib import Path

from offramp.model.errors import OfframpError, RetryableError

_TEST_WRITE_BYTES = 1 << 20


class DiskFull(RetryableError):
    kind = "disk"
    subject = "disk"

    def __init__(self, path: object) -> None:
        remedy = "Free some space there. Operations keep their place, and then go on."
        super().__init__(f"the disk that holds {path} is full", remedy)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def has_room(folder: Path) -> bool:
    """Tries a write, which also detects an exhausted quota or a lack of inodes."""
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    try:
        with tempfile.TemporaryFile(dir=existing) as probe:
            probe.write(bytes(_TEST_WRITE_BYTES))
    except OSError as error:
        return not is_disk_full(error)
    return True


def require_room(folder: Path) -> None:
    if not has_room(folder):
        raise DiskFull(folder)


def _xdg_folder(variable: str, default: str) -> Path:
    given = Path(os.environ.get(variable, ""))
    return (given if given.is_absolute() else Path.home() / default) / "offramp"


def cache_folder() -> Path:
    return _xdg_folder("XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    return _xdg_folder("XDG_STATE_HOME", ".local/state")


def make_private(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)  # This fails if another user owns the folder.
    except OSError as error:
        if is_disk_full(error):
            raise DiskFull(folder) from None
        remedy = "Point XDG_STATE_HOME and XDG_CACHE_HOME at folders of your own."
        raise OfframpError(f"cannot use {folder}: {error.strerror}", remedy) from None
    return folder


def write_whole(path: Path, text: str) -> None:
    """Writes atomically, so a reader sees the old content or the new, even after a power loss."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    with temporary.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
