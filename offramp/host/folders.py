"""Where Offramp keeps things on this machine."""

import os
from pathlib import Path

from offramp.model.errors import OfframpError


def _base(variable: str, default: str) -> Path:
    given = Path(os.environ.get(variable, ""))
    return (given if given.is_absolute() else Path.home() / default) / "offramp"


def cache_folder() -> Path:
    return _base("XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    return _base("XDG_STATE_HOME", ".local/state")


def make_private(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)  # Fails unless it is ours.
    except OSError as error:
        raise OfframpError(
            f"cannot use {folder}: {error.strerror}",
            "Point XDG_STATE_HOME and XDG_CACHE_HOME at folders of your own.",
        ) from None
    return folder


def write_whole(path: Path, text: str) -> None:
    """A reader sees the old content or the new, also after a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
