"""The protocol of providers and hooks: a JSON request in, an exit status and JSON out."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from offramp.host.running import run
from offramp.model.base import Json
from offramp.model.removal import Machine
from offramp.model.wording import one_line
from offramp.tracing import span

_NOT_YET = 75  # EX_TEMPFAIL
_CANNOT_RUN = (126, 127)  # What a shell exits with.


@dataclass(frozen=True)
class Reply:
    done: bool
    not_yet: bool
    message: str
    """Fit for status and history: our own words, and the program's printed message."""
    fields: Json = field(default_factory=dict, repr=False)
    exited: bool = True
    """False if it was cut short, so that what it did is unknown."""
    started: bool = True
    """False if it, or a program that it needs, was not found or could not be run."""


async def call(
    label: str,
    command: Sequence[str],
    folder: Path,
    timeout: timedelta,
    request: Json,
    machine: Machine | None,
) -> Reply:
    env = {"OFFRAMP_CLUSTER": request["cluster"], "OFFRAMP_OPERATION_ID": request["operationId"]}
    about = machine or Machine(node="")
    env |= {
        "OFFRAMP_NODE": about.node,
        "OFFRAMP_PROVIDER_ID": about.identity,
        "OFFRAMP_ROLE": about.role if machine else request.get("role", ""),
        "OFFRAMP_VERSION": about.version,
        "OFFRAMP_ZONE": about.zone,
    }
    stdin = json.dumps((machine.as_json() if machine else {}) | request).encode() + b"\n"
    with span(label):
        finished = await run(command, folder, timeout, stdin, env)
    fields = _last_object(finished.stdout)
    outcome = {0: "is done", _NOT_YET: "is not done yet"}.get(finished.status or 0, finished.fault)
    outcome = finished.fault if finished.status is None else outcome
    said = f": {one_line(text)}" if isinstance(text := fields.get("message"), str) else ""
    return Reply(
        finished.status == 0,
        finished.status == _NOT_YET,
        f"{label} {outcome}{said}",
        fields,
        exited=finished.status is not None and finished.status >= 0,
        started=finished.started and finished.status not in _CANNOT_RUN,
    )


def _last_object(stdout: bytes) -> Json:
    """The JSON object that the output ends with, whatever chatter came before it."""
    text = stdout.decode(errors="replace")
    starts = [at for at, char in enumerate(text) if char == "{" and text[at - 1 : at] in ("", "\n")]
    for start in reversed(starts[-50:]):
        with contextlib.suppress(ValueError, RecursionError):
            return dict(json.loads(text[start:]))
    return {}
