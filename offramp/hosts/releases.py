"""The steps of a distribution that is one program, which an upgrade replaces and restarts."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from offramp.hosts.script import FOLDER, HostError, program
from offramp.hosts.steps import HostSteps, Invitation, Run
from offramp.model.node import Machine
from offramp.model.provider import CREATE, DESTROY, UPGRADE
from offramp.model.upgrade import HostFacts
from offramp.model.version import is_same_version


class ReleaseSteps(HostSteps):
    actions = (CREATE, DESTROY, UPGRADE)
    settings = ("mirror", "joinArgs")
    script: ClassVar[Path]

    def variables(self) -> Mapping[str, str]:
        return {}

    def etcd_keys(self) -> str:
        return self.program("etcd-keys")

    async def inspect(self, run: Run, version: str, api_server: str) -> HostFacts:
        found = await run(self.program("check-upgrade", version=self.release(version)))
        return HostFacts(cannot_install=found.reason)

    def upgrade(self, part: str, version: str, first: bool) -> str:
        return self.program(part, release := self.release(version), version=release)

    def reset(self) -> str:
        return self.program("reset")

    def release(self, version: str) -> str:
        """A version with no build, or with as much of one as a kubelet reports, means the first."""
        number, _, build = version.partition("+")
        first = self.distribution.first_build
        return f"{number}+{first if build in ('', self.distribution.name) else build}"

    def release_to_join(self, machine: Machine, invitation: Invitation) -> str:
        answer = invitation.answer
        if not (answer["token"] and answer["version"]):
            raise HostError(answer.reason or f"{invitation.through.node} printed no join token")
        is_other = machine.version and not is_same_version(machine.version, answer["version"])
        return self.release(machine.version) if is_other else answer["version"]

    def program(
        self, *words: str, version: str = "", text: str = "", more: Sequence[Path] = ()
    ) -> str:
        variables = {
            "NAME": self.distribution.name,
            "VERSION": version,
            "RELEASE": f"{self.options.mirror or self.distribution.releases}/{quote(version)}",
            "INSTALL": shlex.join(self.options.install or ()),
            **self.variables(),
        }
        parts = (FOLDER / "releases.sh", self.script, *more)
        return program(*words, text=text, parts=parts, variables=variables)
