"""Running commands, and keeping the bed's processes in namespaces and cgroups of their own."""

import os
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


class BedError(Exception):
    pass


def run(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        output = done.stdout[-2000:] + done.stderr[-2000:]
        shown = " ".join(words).rpartition(" confined ")[2]  # Without the way onto a machine.
        raise BedError(f"{shown} exited with status {done.returncode}\n{output}")
    return done.stdout


def until(what, condition, seconds=120):
    deadline, why = time.monotonic() + seconds, ""
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except (BedError, OSError) as error:
            why = error
        time.sleep(0.5)
    raise BedError(f"gave up waiting for {what} after {seconds} s. {why}")


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


class Namespace:
    """A PID namespace. One signal to its PID 1 ends everything in it."""

    def __init__(self, folder):
        self._folder = folder

    @property
    def pid(self):
        """None if it is not running. The start time guards against a reused PID."""
        with suppress(OSError):
            pid, started = (self._folder / "pid").read_text().split()
            if _start_time(pid) == started:
                return int(pid)
        return None

    def start(self, *command):
        """`command` must fork the namespace's PID 1 as its only child."""
        with (self._folder / "console.log").open("a") as log:
            parent = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": PATH},
                start_new_session=True,
            )
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
        pid = until(f"the start of {self._folder.name}", lambda: children.read_text().strip(), 10)
        (self._folder / "pid").write_text(f"{pid} {_start_time(pid)}")
        return int(pid)


def _start_time(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return None if fields[0] == "Z" else fields[19]


def own_cgroups():
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return dict(line.split(":", 2)[1:] for line in lines)


class Cgroups:
    """One cgroup in each cgroup v1 hierarchy."""

    def __init__(self, paths):
        self.paths = list(paths)

    @classmethod
    def below_ours(cls):
        """Below this process's own, so that its limits still hold.

        With them comes the v2 hierarchy that a host may have beside them, which systemd uses.
        """
        unified = Path("/sys/fs/cgroup/unified/cgroup.procs").exists()
        name = f"offramp-bed-{uuid.uuid4().hex[:8]}"
        return cls(
            Path(f"/sys/fs/cgroup/{kind.removeprefix('name=') or 'unified'}{path}") / name
            for kind, path in own_cgroups().items()
            if kind or unified
        )

    def child(self, name):
        return Cgroups(path / name for path in self.paths)

    def create(self):
        for path in self.paths:
            path.mkdir(exist_ok=True)
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if (path / setting).exists():
                    (path / setting).write_text((path.parent / setting).read_text())

    def set(self, setting, value):
        for path in self.paths:
            if (path / setting).exists():
                (path / setting).write_text(value)

    def remove(self):
        def removed():
            for top in self.paths:
                for path, _, _ in os.walk(top, topdown=False):
                    os.rmdir(path)
            return True

        until("the removal of the bed's cgroups", removed, 60)

    def prefix(self):
        """The start of a command that runs in these cgroups."""
        enter = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done'
        return ["sh", "-c", f'{enter}; shift; exec "$@"', "sh", *self.paths, "--"]
