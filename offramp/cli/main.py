"""The entry point of the `offramp` command."""

import sys

from offramp.cli.app import app
from offramp.cli.commands import control_plane, lab, looking, machines, nodes, setup, steering
from offramp.local.memory import collect_seldom
from offramp.model.errors import OfframpError

# Importing each of these adds its commands to the app.
__all__ = [
    "app",
    "control_plane",
    "lab",
    "looking",
    "machines",
    "main",
    "nodes",
    "setup",
    "steering",
]


def main() -> None:
    collect_seldom()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    try:
        app(prog_name="offramp")
    except OfframpError as error:
        print(f"offramp: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        from offramp.local.folders import DiskFull, is_disk_full, state_folder

        if not is_disk_full(error):
            raise
        sys.exit(f"offramp: {DiskFull(error.filename or state_folder())}")
