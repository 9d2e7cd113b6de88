"""Making a program for a host out of host.sh, and reading what it answers."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from offramp.model.config import ProviderConfig
from offramp.model.maintenance import REBOOT, UPGRADE, UPGRADE_KUBELET
from offramp.model.wording import one_line
from offramp.providers.provider import Action, Reply

_SECRET = re.compile(r"\b([a-z0-9]{6}\.[a-z0-9]{16}|[0-9a-f]{64})\b")  # A token, or a key.


@cache
def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def script_with(name: str, variables: Mapping[str, str], *words: str) -> str:
    assignments = [f"{key}={shlex.quote(value)}" for key, value in variables.items()]
    return "\n".join([*assignments, f"set -- {shlex.join(words)}", _script(name)])


def program(
    *words: str, install: Sequence[str] = (), kubeadm_args: Sequence[str] = (), text: str = ""
) -> str:
    variables = {"INSTALL": shlex.join(install), "KUBEADM_ARGS": shlex.join(kubeadm_args)}
    return script_with("host.sh", variables | {"INPUT": text}, *words)


def work_program(action: Action, config: ProviderConfig) -> str:
    """Returns the program for a reboot, for one part of an upgrade, or for an `onHost` action."""
    version, install = action.machine.version, config.install or ()
    if action.on_host:
        return program("run", *action.on_host)
    if action.name == REBOOT:
        return program("reboot", action.boot_id)
    if action.name == UPGRADE_KUBELET:
        return program(UPGRADE_KUBELET, version, install=install)
    assert action.name == UPGRADE
    how, args = "apply" if action.first else "node", config.kubeadm_args.upgrade
    return program(UPGRADE, version, how, install=install, kubeadm_args=args)


def job_name(operation_id: str, action: Action) -> str:
    return f"{operation_id}-{action.name}-{action.attempt}"


@dataclass(frozen=True)
class Answer:
    """The script's lines by their key. They may hold secrets, which `reason` leaves out."""

    lines: dict[str, list[str]] = field(repr=False)

    @staticmethod
    def read(output: str) -> "Answer":
        lines: dict[str, list[str]] = {}
        for key, value in re.findall(r"(?m)^offramp (\w+) (.*)$", output):
            lines.setdefault(key, []).append(value)
        return Answer(lines)

    def __getitem__(self, key: str) -> str:
        return "\n".join(self.lines.get(key, ()))

    @property
    def reason(self) -> str:
        text = self["reason"]
        with suppress(ValueError, LookupError, TypeError):
            text = text or str(json.loads(self["printed"])["message"])
        return one_line(_SECRET.sub("<secret>", text), 400)

    def job_reply(self, label: str) -> Reply | None:
        """Returns None if the job has not been started."""
        detail = f": {self.reason}" if self.reason else ""
        match self["job"]:
            case "":
                return Reply("not-started", f"{label} could not start{detail}") if detail else None
            case "running":
                return Reply("running", f"{label} is running")
            case "lost":
                return Reply("failed", f"{label} was cut off before it ended")
            case "0":
                return Reply("done", f"{label} is done{detail}")
            case "75":
                return Reply("not-yet", f"{label} is not done yet{detail}")
            case status:
                why = detail or f" with status {one_line(status, 5)}"
                log = one_line(self["log"])
                return Reply("failed", f"{label} failed{why} (its output is in {log} there)")

    def needs_reboot_reply(self, label: str) -> Reply:
        if self["needed"] in ("true", "false"):
            return Reply("done", fields={"needed": self["needed"] == "true"})
        return Reply("failed", f"{label}: {self.reason or 'the host did not say'}")
