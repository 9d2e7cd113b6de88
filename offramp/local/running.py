"""Runs a configured program with a time limit and without a shell."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

from offramp.model.duration import format_duration

TAIL_BYTES = 1 << 16
_GRACE = 2.0


@dataclass(frozen=True)
class ProcessResult:
    """The output may contain secrets, so it is left out of the repr and therefore out of logs."""

    status: int | None
    fault: str = ""
    stdout: bytes = field(default=b"", repr=False)
    stderr: bytes = field(default=b"", repr=False)
    started: bool = True


class _Tail(asyncio.SubprocessProtocol):
    """Keeps the end of each stream, however much is printed."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.output = {1: b"", 2: b""}
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self.output[fd] = (self.output[fd] + data)[-self._most :]

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run(
    command: Sequence[str],
    folder: Path,
    timeout: timedelta,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    most: int = TAIL_BYTES,
) -> ProcessResult:
    try:
        transport, tail = await asyncio.get_running_loop().subprocess_exec(
            partial(_Tail, most),
            *command,
            cwd=folder,
            env=os.environ | dict(env or {}),
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", "invalid arguments")
        return ProcessResult(None, f"could not be started ({command[0]}: {why})", started=False)
    try:
        pipe = transport.get_pipe_transport(0)
        assert isinstance(pipe, asyncio.WriteTransport)
        pipe.write(stdin)
        pipe.close()
        if not await _wait_for(tail.exited, timeout.total_seconds()):
            fault = f"did not finish within {format_duration(timeout)}"
            return ProcessResult(None, fault, stderr=tail.output[2])
        await _wait_for(tail.drained, 0.5)  # A daemon that it started may hold the pipes for ever.
        status = transport.get_returncode()
        return ProcessResult(status, f"exited with status {status}", tail.output[1], tail.output[2])
    finally:
        if not tail.exited.is_set():
            try:
                _signal_group(transport.get_pid(), signal.SIGTERM)
                await _wait_for(tail.exited, _GRACE)
            finally:
                _signal_group(transport.get_pid(), signal.SIGKILL)
        transport.close()


async def _wait_for(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()


def _signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)
