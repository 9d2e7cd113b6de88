"""The standard error of commands that failed. It may hold secrets, so only its place is shown."""

import re
import socket
import time
from contextlib import suppress

from offramp.local.folders import make_private, state_folder
from offramp.model.errors import OfframpError

_KEEP_SECONDS = 7 * 86400


def keep(name: str, stderr: bytes) -> str | None:
    """Replaces the file of that name. Returns its place, or None if it cannot be written."""
    with suppress(OSError, OfframpError):
        # No cluster name starts with an underscore, so this is no embedded Temporal's folder.
        folder = make_private(state_folder() / "_errors")
        path = folder / f"{re.sub(r'[^A-Za-z0-9.]+', '-', name)}.log"
        path.touch(0o600)
        path.write_bytes(stderr)
        for old in folder.iterdir():
            if time.time() - old.stat().st_mtime > _KEEP_SECONDS:
                old.unlink(missing_ok=True)
        return f"{path} on {socket.gethostname()}"
    return None
