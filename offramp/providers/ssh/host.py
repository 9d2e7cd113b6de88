"""Running the host script with the system's ssh, on a host that is proved to be the Node's."""

import asyncio
import re
import shlex
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from offramp.hosts.script import Answer, HostError, program
from offramp.hosts.steps import UNPROVED
from offramp.local.running import run
from offramp.model.node import Machine

# BatchMode makes an unknown host key an error. Nothing here changes how keys are checked.
_SSH = (
    *("ssh", "-aT", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=10"),
    "-oRemoteCommand=none",  # One in ssh_config, such as tmux, would make ssh refuse ours.
)
# The program arrives on standard input, so no secret in it shows in `ps` or in sudo's log.
_AS_ROOT = 'if [ "$(id -u)" = 0 ]; then exec sh "$@"; fi; exec env LC_ALL=C sudo -n sh "$@"'
_MOST_BYTES = 8 << 20
_TIMEOUT = timedelta(minutes=3)
# Only these are quoted, because a login script may print anything.
_KNOWN_ERRORS = {
    "Host key verification failed": "its host key is unknown or has changed",
    "Permission denied": "the login was refused",
    "Could not resolve hostname": "its name does not resolve",
    "Connection refused": "the connection was refused",
    "timed out": "it does not answer",
    "No route to host": "it does not answer",
    "password is required": "sudo asks for a password",
    "not in the sudoers": "sudo refuses this user",
    "is not allowed to": "sudo does not let this user run sh",
    "must have a tty": "sudo wants a terminal, so add `Defaults:USER !requiretty` to sudoers",
    "terminal is required": "sudo asks for a password",
    "'sudo': No such file": "the user is not root, and the host has no sudo",
    "No user exists for uid": "ssh needs an entry in /etc/passwd for Offramp's own user",
    "forwarding failed": "nothing listens on that port there, or sshd allows no TCP forwarding",
}


@dataclass(frozen=True)
class Host:
    destination: str
    user: str | None

    def command(self, *options: str) -> list[str]:
        # A kubelet chooses its own addresses, and ssh_config may hand this to a shell.
        if not re.fullmatch(r"\w[\w.:@-]*", self.destination):
            raise HostError("the Node has an address that is not safe to give to ssh")
        return [*_SSH, *options, *self._login, "--", self.destination]

    async def run(self, text: str, timeout: timedelta = _TIMEOUT) -> Answer:
        command = [*self.command(), shlex.join(["sh", "-c", _AS_ROOT])]
        result = await run(command, Path("/"), timeout, text.encode(), most=_MOST_BYTES)
        answer = Answer.read(result.stdout.decode(errors="replace"))
        if result.status == 0 or (answer.lines and result.status not in (None, 255)):
            return answer
        raise self.error(result.stderr, result.fault)

    @asynccontextmanager
    async def feeding(self, script: str) -> AsyncIterator[asyncio.subprocess.Process]:
        """Runs a script that holds no secret as root, and leaves its standard input open."""
        remote, pipe = shlex.join(["sh", "-c", _AS_ROOT, "sh", "-c", script]), subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self.command(), remote, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    def error(self, stderr: bytes, otherwise: str) -> HostError:
        printed = stderr.decode(errors="replace")
        why = next((why for text, why in _KNOWN_ERRORS.items() if text in printed), otherwise)
        by_hand = shlex.join(["ssh", *self._login, self.destination, "sudo", "-n", "true"])
        return HostError(f"ssh to {self.destination} failed: {why}", f"Try it yourself: {by_hand}")

    @property
    def _login(self) -> list[str]:
        return ["-l", self.user] if self.user else []

    async def facts(self, job: str = "") -> Answer:
        if not (facts := await self.run(program("facts", job)))["boot"]:
            raise HostError(f"{self.destination} did not run Offramp's script")
        return facts


def why_another_host(machine: Machine, facts: Answer, is_recorded: bool = False) -> str | None:
    """Cloned machines may share a UUID, so the kubelet's certificate must agree too.

    `is_recorded` is true if Offramp itself chose this host for the machine.
    """
    uuids = {uuid.strip().lower() for uuid in facts.lines.get("uuid", ())}
    name = kubelet_name(facts["certificate"])
    if machine.system_uuid and machine.system_uuid.lower() not in uuids:
        return "its system UUID is another"
    if name not in (None, machine.node):
        return "its kubelet's certificate is for another Node"
    return None if machine.system_uuid or name or is_recorded else UNPROVED


def kubelet_name(certificate: str) -> str | None:
    from cryptography import x509

    with suppress(ValueError, IndexError):
        subject = x509.load_pem_x509_certificate(certificate.encode()).subject
        name = subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value
        return str(name).removeprefix("system:node:")
    return None
