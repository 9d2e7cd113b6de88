"""Commands that must outlive the Offramp service, such as a reboot or a package upgrade.

Each has a folder that only this user can read:

    lock              held for as long as the command runs
    pid               written just before the command starts
    stdin, stdout, stderr
    status            its exit status, written when it ends
"""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from offramp.local.folders import make_private, state_folder, write_whole
from offramp.local.locks import is_held, try_lock
from offramp.local.running import TAIL_BYTES, ProcessResult
from offramp.model.output import OutputWanted, Printed

_KEEP_SECONDS = 7 * 86400
# The shell only waits for the command. It gets the arguments as "$@", and never parses them.
_SUPERVISOR = """job=$1; shift; echo $$ >"$job/pid" || exit
(exec "$@") <"$job/stdin" >"$job/stdout" 2>"$job/stderr"
echo $? >"$job/.status" && mv "$job/.status" "$job/status" """


def _jobs_folder() -> Path:
    # No cluster name starts with an underscore, so this cannot be an embedded Temporal's folder.
    return make_private(state_folder() / "_jobs")


def location() -> str:
    """Identifies this jobs folder. If the folder is lost, its successor has another location."""
    path = _jobs_folder() / "location"
    if not path.exists():
        write_whole(path, f"{socket.gethostname()}/{secrets.token_hex(4)}")
    return path.read_text()


class Job:
    def __init__(self, name: str) -> None:
        self.folder = _jobs_folder() / name

    @property
    def is_running(self) -> bool:
        # A daemon that the command started may hold the lock for ever.
        return is_held(self.folder / "lock") and not (self.folder / "status").exists()

    def start(
        self, command: Sequence[str], cwd: Path, stdin: bytes, env: Mapping[str, str]
    ) -> None:
        """Does nothing if the job has been started before."""
        _delete_old_jobs()
        if (lock := try_lock(make_private(self.folder) / "lock")) is None:
            return
        with lock:
            if (self.folder / "pid").exists():
                return
            (self.folder / "stdin").write_bytes(stdin)
            subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISOR, "offramp-job", self.folder, *command],
                cwd=cwd,
                env=os.environ | dict(env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def result(self) -> ProcessResult | None:
        """Call this once the job is not running. Returns None if it never started."""
        if not (self.folder / "pid").exists():
            return None
        if not (self.folder / "status").exists():
            return ProcessResult(None, "was cut off before it ended")
        status = int((self.folder / "status").read_text())
        stdout, stderr = (_tail(self.folder / name) for name in ("stdout", "stderr"))
        return ProcessResult(status, f"exited with status {status}", stdout, stderr)

    def stop(self) -> None:
        with suppress(OSError, ValueError):
            if self.is_running:
                os.killpg(int((self.folder / "pid").read_text()), signal.SIGKILL)

    def delete(self) -> None:
        if not self.is_running:
            shutil.rmtree(self.folder, ignore_errors=True)


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - TAIL_BYTES, 0))
        return file.read()


def _delete_old_jobs() -> None:
    for status in _jobs_folder().glob("*/status"):
        with suppress(OSError):
            if time.time() - status.stat().st_mtime > _KEEP_SECONDS:
                shutil.rmtree(status.parent)


def output(wanted: OutputWanted) -> list[Printed]:
    """Only the service's own user, on the service's host, finds anything."""
    folder, prefix = state_folder(), glob.escape(wanted.operation_id)
    files = [(f"{p.parent.name} {p.name}", p) for p in folder.glob(f"_jobs/{prefix}-*/std[oe]*")]
    files += [(p.stem, p) for p in folder.glob(f"_errors/*-{prefix[:8]}-*.log")]
    found = []
    with suppress(OSError):  # The next attempt deletes the folder of the one before.
        for job, path in sorted(files, key=lambda each: each[1].stat().st_mtime):
            otherwise = max(path.stat().st_size - wanted.last_bytes, 0)
            with path.open("rb") as file:
                start = file.seek(wanted.read_up_to.get(job, otherwise))
                found += [Printed(job, start, data)] if (data := file.read(TAIL_BYTES)) else []
    return found
