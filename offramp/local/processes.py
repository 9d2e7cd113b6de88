"""Starting Offramp's own processes, which either die with their parent or are detached."""

import asyncio
import contextlib
import getpass
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from offramp.model.errors import OfframpError

_PORTS = range(20_000, 30_000)
_next_ports = iter(random.sample(_PORTS, 1000))

# This script asks Linux to kill it when its parent dies for any reason, then execs the program.
_DIE_WITH_PARENT = """import ctypes, os, sys
if sys.platform == "linux": ctypes.CDLL(None).prctl(1, 9)
if os.getppid() == int(sys.argv[1]): os.execv(sys.argv[2], sys.argv[2:])"""


class ChildProcess:
    """A server that cannot outlive this process. Its output goes to a log file."""

    def __init__(
        self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        wrapped = [sys.executable, "-ISc", _DIE_WITH_PARENT, str(os.getpid()), *map(str, command)]
        self._process = _start(wrapped, log, env)
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    async def stop(self, grace: float = 10) -> None:
        self.signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, grace)
        self.kill()


def start_detached(command: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
    return _start(command, log, module_environment())


def _start(
    command: Sequence[str], log: Path, env: Mapping[str, str] | None
) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )


def module_command(module: str, *arguments: object) -> list[str]:
    """-P keeps the current folder off the import path, where a worker.py could shadow ours."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def module_environment() -> dict[str, str]:
    """Returns the environment without PYTHONPATH entries that would add the current folder."""
    env = dict(os.environ)
    source_root = Path(__file__).parents[2]
    paths = [Path(entry) for entry in env.pop("PYTHONPATH", "").split(os.pathsep)]
    kept = [str(p) for p in paths if p.is_absolute() and (p != Path.cwd() or p == source_root)]
    return env | ({"PYTHONPATH": os.pathsep.join(kept)} if kept else {})


def last_lines(log: Path, count: int = 3) -> str:
    return " ".join(log.read_text(errors="replace").splitlines()[-count:])[-600:]


def free_port(address: str = "127.0.0.1", preferred: int = 0) -> int:
    """Avoids ephemeral ports, which any connection could take before the server binds them."""
    for port in itertools.chain([preferred] if 0 < preferred < _PORTS.stop else [], _next_ports):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
            return port
    raise OfframpError(f"cannot listen on any port of {address}")


def boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def this_host() -> str:
    """Returns the suffix of a Temporal client's identity. The boot ID identifies its Node."""
    return f"@{socket.gethostname()}/{boot_id()}"


def whoami() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
