"""Types the manual's walkthroughs into a shell, and compares what they print with the page.

docs/development/README.md says how a page is read.
"""

import asyncio
import os
import re
import shlex
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pexpect
import pytest

from tests.harness.commands import run
from tests.harness.waiting import eventually
from tests.lab.test_upgrade import released  # noqa: F401  (a fixture)

ROOT = Path(__file__).parents[2]
FROM_RELEASE = ROOT / "docs/tasks/upgrade-offramp.md"
TASKS = sorted({*ROOT.glob("docs/tasks/*.md")} - {FROM_RELEASE})
ONLY_READS = ("offramp status", "offramp-0.1 status", "offramp history", "kubectl get")
VARIES = (
    r"\bcp-\d\b",  # Any of them may lead etcd.
    r"\b\w{3} \d{4}-\d\d-\d\d|\b\d{4}-\d\d-\d\d",
    r"\b\d\d:\d\d(?::\d\d)?",
    r"\b(?:\d+(?:\.\d+)?(?:ms|s|m|h)){1,3}\b",
    r"\b127(?:\.\d+){3}(?::\d+)?",
    r"\b(?=[a-f]*\d)[0-9a-f]{8,16}\b",
    r"(?<=web|ger)(?:-[0-9a-z]{8,10})-[0-9a-z]{5}\b",
    r"(?<=control-plane-)[0-9a-f]{6}\b",
)


@dataclass
class Command:
    text: str
    files: dict[str, str]
    """The files that the page has shown since the last command."""
    shown: list[str] = field(default_factory=list)

    @property
    def status(self):
        return int(said[1]) if (said := re.search(r"# exits (\d+)$", self.text)) else 0


def commands_of(page):
    commands, files = [], {}
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", page.read_text()):
        if language == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", block)):
            files[named[1]] = block
        for line in block.splitlines() if language == "console" else ():
            if line.startswith("$ "):
                commands.append(Command(line.removeprefix("$ "), files))
                files = {}
            else:
                commands[-1].shown.append(line)
    return commands


def steady(text):
    """As one line, and without what differs from one run to the next."""
    return " ".join(re.sub("|".join(VARIES), "*", text).split())


class Shell:
    """A terminal that cannot redraw, so that a live display prints only its last state."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "docs").symlink_to(ROOT / "docs")
        (folder / "bin").mkdir()
        self.program = folder / "bin/offramp"
        python, root = shlex.quote(sys.executable), shlex.quote(str(ROOT))
        self.program.write_text(f'#!/bin/sh\nPYTHONPATH={root} exec {python} -Pm offramp "$@"\n')
        self.program.chmod(0o755)
        foreign = ("TEMPORAL_", "ETCDCTL_", "OFFRAMP_", "KUBE", "OTEL_", "PYTHONPATH", "PROMPT_")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(foreign)} | {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "KUBECONFIG": str(folder / "no-kubeconfig"),
            "KUBECACHEDIR": str(folder / "kubectl-cache"),
            "TEMPORAL_CONFIG_FILE": str(folder / "no-profile"),
            "XDG_STATE_HOME": str(folder / "state"),
            "HISTFILE": os.devnull,
            "LOGNAME": "ops",
            "SUDO_USER": "",
            "NO_PROXY": "*",
            "no_proxy": "*",
            "TERM": "dumb",
            "TZ": "UTC",
            "PS1": "<exit $?>",
        }
        self._bash = pexpect.spawn(
            "bash",
            ["--norc", "--noprofile", "--noediting"],
            cwd=folder,
            env=self.env,
            echo=False,
            encoding="utf-8",
            dimensions=(200, 100),
            timeout=180,
        )
        self._bash.expect("<exit 0>")

    def type(self, line):
        """Answers yes to every question. Returns the exit status and the output."""
        self._bash.sendline(line)
        output = ""
        while self._bash.expect([r"<exit (\d+)>", r"\[y/N\] "]):
            output += f"{self._bash.before}[y/N] y\n"
            self._bash.sendline("y")
        return int(self._bash.match[1]), (output + self._bash.before).replace("\r", "")

    async def close(self):
        self._bash.close(force=True)  # The hangup also ends its background jobs.
        await run([self.program, "lab", "down"], self.env, self.folder)


@pytest.fixture
async def shell(no_lab, tmp_path):
    shell = Shell(tmp_path)
    yield shell
    await shell.close()


async def prints_what_is_shown(shell, command):
    status, output = await asyncio.to_thread(shell.type, command.text)
    transcript = f"$ {command.text}\n{output}"
    assert status == command.status and "Traceback" not in output, transcript
    rest = steady(output)
    for piece in (piece for line in command.shown for piece in steady(line).split("...")):
        assert piece.strip() in rest, f"the page shows {piece!r}, but:\n{transcript}"
        rest = rest[rest.index(piece.strip()) + len(piece.strip()) :]
    return transcript


async def walk_through(shell, page):
    commands = commands_of(page)
    assert commands[0].text.startswith("offramp lab up")
    for command in commands:
        for name, text in command.files.items():
            (shell.folder / name).write_text(text)
        attempt = partial(prints_what_is_shown, shell, command)
        may_repeat = command.text.startswith(ONLY_READS)
        print(await (eventually(attempt) if may_repeat else attempt()), end="")


async def test_the_readmes_rolling_reboot(shell):
    await walk_through(shell, ROOT / "README.md")


@pytest.mark.faults
@pytest.mark.parametrize("page", TASKS, ids=lambda page: page.stem)
async def test_a_walkthrough(shell, page):
    await walk_through(shell, page)


@pytest.mark.faults
async def test_the_walkthrough_from_an_earlier_release(shell, released):  # noqa: F811
    (shell.folder / "bin/offramp-0.1").symlink_to(released / "offramp")
    await walk_through(shell, FROM_RELEASE)
