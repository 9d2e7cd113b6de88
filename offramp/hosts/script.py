"""Making a program for a host out of the shell scripts here, and reading what it answers."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from offramp.model.errors import RetryableError
from offramp.model.reply import Reply
from offramp.model.wording import one_line

_SECRETS = (
    r"(?<=://)[^/\s]+(?=@)",  # A user and a password in an address.
    r"(?<=[?&])[\w-]+=[^\s&'\"]+",
    r"\bK10\S+|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|\b[0-9a-f]{64}\b",  # Join tokens, and keys.
)

FOLDER = Path(__file__).parent
_COMMON = [FOLDER / f"{name}.sh" for name in ("common", "facts", "jobs", "reboot")]
_RUN_VERB = 'verb=$1\nshift\n"do_$(echo "$verb" | tr - _)" "$@" </dev/null\n'


class HostError(RetryableError):
    kind = "provider"
    subject = "ssh"


@cache
def _read(script: Path) -> str:
    return script.read_text()


def script_with(scripts: Sequence[Path], variables: Mapping[str, str], *words: str) -> str:
    assignments = [f"{key}={shlex.quote(value)}" for key, value in variables.items()]
    return "\n".join([*assignments, f"set -- {shlex.join(words)}", *map(_read, scripts)])


def program(
    *words: str, text: str = "", parts: Sequence[Path] = (), variables: Mapping[str, str] = {}
) -> str:
    """The first word names a function, `do_WORD`, in the common scripts or in `parts`."""
    return script_with([*_COMMON, *parts], {**variables, "INPUT": text}, *words) + _RUN_VERB


@dataclass(frozen=True)
class Answer:
    """The script's lines by their key. They may hold secrets, which `reason` leaves out."""

    lines: dict[str, list[str]] = field(repr=False)

    @staticmethod
    def read(output: str) -> "Answer":
        lines: dict[str, list[str]] = {}
        for key, value in re.findall(r"(?m)^offramp (\w+) (.*?)\r?$", output):
            lines.setdefault(key, []).append(value)
        return Answer(lines)

    def __getitem__(self, key: str) -> str:
        return "\n".join(self.lines.get(key, ()))

    @property
    def reason(self) -> str:
        text = self["reason"]
        with suppress(ValueError, LookupError, TypeError):
            text = text or str(json.loads(self["printed"])["message"])
        return one_line(re.sub("|".join(_SECRETS), "<secret>", text), 600)

    def reboot_reply(self, label: str) -> Reply | None:
        """The shutdown ends the job that asked for it, with any status or with none."""
        if self["host"]:
            return Reply("done", "it has rebooted" if self["host"] == "rebooted" else "")
        return self.job_reply(label)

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
                return Reply("failed", f"{label} failed{why}")

    def needs_reboot_reply(self, label: str) -> Reply:
        if self["needed"] in ("true", "false"):
            return Reply("done", fields={"needed": self["needed"] == "true"})
        return Reply("failed", f"{label}: {self.reason or 'the host did not say'}")
