"""What a distribution runs on a host. A provider only carries these programs there."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from offramp.hosts.script import Answer, HostError
from offramp.model.control_plane import RECONFIGURE, RECOVER, RENEW, Reconfiguration
from offramp.model.distribution import DistributionFacts
from offramp.model.errors import Refused
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.provider import CREATE, DESTROY, UPGRADE
from offramp.model.upgrade import HostFacts

UNPROVED = "nothing on it shows which Node it is"

Run = Callable[[str], Awaitable[Answer]]
"""Runs a program on one host."""


@dataclass(frozen=True)
class Invitation:
    answer: Answer
    through: Machine
    """The control-plane machine that gave the answer."""


@dataclass(frozen=True)
class HostSteps:
    """A distribution overrides the steps that it has, and names them in `actions`."""

    distribution: DistributionFacts
    options: HostProviderConfig

    actions: ClassVar[Collection[str]] = ()
    """Which of `create`, `destroy` and `upgrade` it has steps for."""
    settings: ClassVar[Collection[str]] = ()
    """Which of a provider's keys for those steps it reads."""

    def why_it_cannot(self, actions: Collection[str]) -> Refused | None:
        name, needed = self.distribution.name, {CREATE, DESTROY, UPGRADE}.intersection(actions)
        if not self.distribution.has_shell:
            cause = f"the cluster runs {name}, whose hosts have no shell for Offramp's scripts"
            return Refused(cause, "Use a provider of type command.")
        if missing := needed - set(self.actions):
            cause = f"the cluster runs {name}, where Offramp does not {min(missing)} hosts itself"
            other = (
                self.distribution.left_to_the_cloud or "Use a provider of type command for that."
            )
            return Refused(cause, other)
        if needed and (unread := set(self.options.settings_for_steps) - set(self.settings)):
            cause = f"the provider has {min(unread)}, which does not fit a cluster that runs {name}"
            return Refused(cause, "Check that it is this cluster's provider, or take that key out.")
        return None

    async def why_another_host(self, run: Run, machine: Machine) -> str | None:
        """For a machine that no kubelet speaks for."""
        return UNPROVED

    def etcd_keys(self) -> str:
        """Prints a client's keys, for where etcd is reached through a host."""
        raise HostError(f"Offramp does not know where {self.distribution} keeps etcd's keys")

    async def inspect(self, run: Run, version: str, api_server: str) -> HostFacts | None:
        """Looks at a host before an upgrade, and changes nothing."""
        return None

    def upgrade(self, part: str, version: str, first: bool) -> str:
        """`part` is `fetch`, which disturbs nothing, `upgrade`, or `upgrade-kubelet`."""
        raise self._missing(UPGRADE)

    def upgrade_addons(self) -> str:
        raise self._missing(UPGRADE)

    async def invite(self, role: Role) -> str:
        """Returns what a control-plane host runs, so that a new machine may join."""
        raise self._missing(CREATE)

    def join(self, machine: Machine, invitation: Invitation) -> str:
        raise self._missing(CREATE)

    def reset(self) -> str:
        raise self._missing(DESTROY)

    def backup_files(self, cluster_settings: str) -> str | None:
        """Prints an archive of what a restore needs beside etcd's data."""
        return None

    def certificates(self, *words: str, text: str = "") -> str:
        """The first word is a verb of the distribution's script for certificates."""
        raise HostError(str(self.distribution.why_it_cannot(RENEW)))

    def configuration(
        self, verb: str, machine: Machine, new: Reconfiguration, old: Reconfiguration | None = None
    ) -> str:
        raise HostError(str(self.distribution.why_it_cannot(RECONFIGURE)))

    def recovery(self, *words: str, text: str = "") -> str:
        """The first word is a verb of recovery.sh here."""
        raise HostError(str(self.distribution.why_it_cannot(RECOVER)))

    def _missing(self, action: str) -> HostError:
        return HostError(str(self.why_it_cannot([action])))
