"""Checks whether a configured command can be started, without running it."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

_SCRIPTS = (".sh", ".py", ".rb", ".pl", ".js")


def why_it_cannot_start(command: Sequence[str], folder: Path) -> str | None:
    program, *arguments = command
    path = folder / program if os.sep in program else Path(shutil.which(program) or "")
    if not path.is_file():
        return f"{program} {'does not exist' if os.sep in program else 'is not on PATH'}"
    if not os.access(path, os.X_OK):
        return f"{program} is not executable"
    if why := _why_no_interpreter(path):
        return f"{program} {why}"
    # With a command like [python3, ./machines.py], a missing script makes it fail at once.
    script = arguments[0] if arguments and arguments[0].endswith(_SCRIPTS) else None
    if script and not script.startswith("-") and not (folder / script).exists():
        return f"{script} does not exist"
    return None


def _why_no_interpreter(path: Path) -> str | None:
    if not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        start = file.read(256)
    if not start.startswith(b"#!"):
        return None if b"\0" in start else "is a script with no #! at its very start"
    line = os.fsdecode(start[2:].partition(b"\n")[0])
    if line.endswith("\r"):
        return "has Windows line endings"
    interpreter, *arguments = line.split() or [""]
    if Path(interpreter).name == "env" and len(arguments) == 1:
        interpreter = arguments[0]
    return None if shutil.which(interpreter) else f"needs {interpreter}, which is not installed"
