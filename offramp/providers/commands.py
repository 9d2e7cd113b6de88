"""Runs provider and hook commands. Each reads JSON, and replies with an exit status and JSON."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from offramp.files.settings import Settings
from offramp.local import error_logs
from offramp.local.jobs import Job
from offramp.local.running import ProcessResult, run
from offramp.model.base import Json
from offramp.model.config import Phase
from offramp.model.errors import RetryableError
from offramp.model.node import Machine
from offramp.model.reply import Reply
from offramp.model.wording import one_line
from offramp.providers.provider import Action
from offramp.tracing import span

_NOT_YET = 75  # EX_TEMPFAIL
_CANNOT_RUN = (126, 127)  # A shell exits with these if it cannot run or find a program.


@dataclass(frozen=True)
class Commands:
    """Runs configured commands for one operation, whose id is the same on every retry."""

    settings: Settings
    cluster: str
    operation_id: str

    async def run_hook(
        self, phase: Phase, name: str, machine: Machine | None, **more: object
    ) -> Reply:
        for hook in self.settings.config.hooks_in(phase):
            if hook.name == name:
                more |= {"action": "hook", "phase": phase, "hook": name}
                return await self.run(f"hook {name}", hook.command, hook.timeout, machine, **more)
        raise not_configured(f"{phase} hook {name}")

    async def run(
        self,
        label: str,
        command: Sequence[str],
        timeout: timedelta,
        machine: Machine | None,
        **request: object,
    ) -> Reply:
        stdin, env = self._input(machine, request)
        with span(label):
            return self._reply(label, await run(command, self.settings.folder, timeout, stdin, env))

    def start_job(self, label: str, command: Sequence[str], action: Action) -> Reply:
        """Starts a command that nothing interrupts, not even the end of this process."""
        stdin, env = self._input(
            action.machine, {"action": action.name, "bootID": action.boot_id, "first": action.first}
        )
        env |= {"OFFRAMP_BOOT_ID": action.boot_id, "OFFRAMP_FIRST": str(action.first).lower()}
        self.job(replace(action, attempt=action.attempt - 1)).delete()
        with span(label):
            self.job(action).start(command, self.settings.folder, stdin, env)
        return Reply("running", f"{label} has started")

    def poll_job(self, label: str, action: Action) -> Reply | None:
        if (job := self.job(action)).is_running:
            return Reply("running", f"{label} is running")
        return _reply(label, result) if (result := job.result()) else None

    def job(self, action: Action) -> Job:
        return Job(action.job(self.operation_id))

    def _reply(self, label: str, result: ProcessResult) -> Reply:
        reply, name = _reply(label, result), f"{self.cluster} {self.operation_id[:8]} {label}"
        has_failed = reply.outcome not in ("done", "not-yet") and result.stderr.strip()
        if has_failed and (place := error_logs.keep(name, result.stderr)):
            return replace(reply, message=f"{reply.message}; its standard error is in {place}")
        return reply

    def _input(self, machine: Machine | None, request: Json) -> tuple[bytes, dict[str, str]]:
        about = machine or Machine(node="")
        env = {
            "OFFRAMP_CLUSTER": self.cluster,
            "OFFRAMP_OPERATION_ID": self.operation_id,
            "OFFRAMP_NODE": about.node,
            "OFFRAMP_PROVIDER_ID": about.identity,
            "OFFRAMP_ROLE": about.role if machine else str(request.get("role", "")),
            "OFFRAMP_VERSION": about.version,
            "OFFRAMP_ZONE": about.zone,
        }
        request |= {"cluster": self.cluster, "operationId": self.operation_id}
        return json.dumps((machine.as_json() if machine else {}) | request).encode() + b"\n", env


def not_configured(what: str) -> RetryableError:
    remedy = "Put it back in offramp.yaml, and restart the worker."
    return RetryableError(f"{what} is not in this worker's configuration", remedy)


def _reply(label: str, result: ProcessResult) -> Reply:
    """The program's output may contain secrets, so only its `message` field is ever shown."""
    fields = _last_object(result.stdout)
    detail = f": {one_line(text)}" if isinstance(text := fields.get("message"), str) else ""
    if result.status == 0:
        return Reply("done", f"{label} is done{detail}", fields)
    if result.status == _NOT_YET:
        return Reply("not-yet", f"{label} is not done yet{detail}", fields)
    message = f"{label} {result.fault}{detail}"
    if not result.started or result.status in _CANNOT_RUN:
        return Reply("not-started", message)
    return Reply("cut-short" if result.status is None or result.status < 0 else "failed", message)


def _last_object(stdout: bytes) -> Json:
    """Returns the JSON object at the end of the output, ignoring anything before it."""
    text = stdout.decode(errors="replace")
    starts = [at for at, char in enumerate(text) if char == "{" and text[at - 1 : at] in ("", "\n")]
    for start in reversed(starts[-50:]):
        with contextlib.suppress(ValueError, RecursionError):
            return dict(json.loads(text[start:]))
    return {}
