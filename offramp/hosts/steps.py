"""What a distribution runs on a host. A provider only carries these programs there."""

from collections.abc import Awaitable, Callable, Collection

from offramp.hosts.script import Answer, HostError
from offramp.model.errors import Refused
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.provider import CREATE, DESTROY, UPGRADE
from offramp.model.upgrade import HostFacts

Run = Callable[[str], Awaitable[Answer]]
"""Runs a program on one host."""


class HostSteps:
    """A distribution overrides the steps that it has, and names them in `actions`."""

    actions: Collection[str] = ()
    """Which of `create`, `destroy` and `upgrade` it has steps for."""

    def why_it_cannot(self, actions: Collection[str]) -> Refused | None:
        if missing := {CREATE, DESTROY, UPGRADE}.intersection(actions) - set(self.actions):
            cause = f"Offramp has no steps of its own to {min(missing)} a host of this distribution"
            return Refused(cause, "Use a provider of type command for that.")
        return None

    def upgrade(self, part: str, version: str, first: bool) -> str:
        raise self._missing(UPGRADE)

    async def inspect(self, run: Run, version: str, api_server: str) -> HostFacts | None:
        """Looks at a host before an upgrade, and changes nothing."""
        return None

    def upgrade_addons(self) -> str:
        raise self._missing(UPGRADE)

    async def invite(self, role: Role) -> str:
        """Returns what a control-plane host runs, so that a new machine may join."""
        raise self._missing(CREATE)

    def join(self, machine: Machine, invitation: Answer) -> str:
        raise self._missing(CREATE)

    def reset(self) -> str:
        raise self._missing(DESTROY)

    def _missing(self, action: str) -> HostError:
        return HostError(str(self.why_it_cannot([action])))
