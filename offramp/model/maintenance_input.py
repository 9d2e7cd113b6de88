"""What a person may say about a maintenance, on the command line or from Python."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from offramp.model.base import Json, UserInput
from offramp.model.config import ActionConfig, Config, RebootPolicy
from offramp.model.control_plane import DEFRAGMENT, RECONFIGURE, RENEW
from offramp.model.duration import Duration
from offramp.model.errors import BadInput
from offramp.model.group import Amount
from offramp.model.limits import GivenLimits, Limits
from offramp.model.maintenance import DRAIN, RETURN, Work
from offramp.model.names import PLAIN_NAME
from offramp.model.provider import REBOOT, UPGRADE
from offramp.model.upgrade import UpgradeCheck
from offramp.model.version import VersionText

_RETRIES = 2
_LONGEST_COMMAND = 4000


class MaintenanceOptions(GivenLimits, total=False):
    selector: str | None
    all_nodes: bool
    exclude: Sequence[str]
    provider: str | None
    max_unavailable: int | str | None
    min_ready: timedelta | str | int | None
    accept_outage: bool
    name: str | None
    restart: bool
    go_on: bool
    retries: int | None
    max_failures: int | None
    surge: bool


class NodesAtOnce(UserInput):
    max_unavailable: Amount | None = None

    @model_validator(mode="after")
    def _above_zero(self) -> Self:
        if self.max_unavailable is not None and not int(str(self.max_unavailable).rstrip("%")):
            raise ValueError("--max-unavailable must be above zero, or no node could start")
        return self


class MaintenanceInput(Limits, NodesAtOnce):
    action: str
    nodes: list[str] = Field(default_factory=list)
    selector: str | None = None
    all_nodes: bool = False
    exclude: list[str] = Field(default_factory=list)
    provider: str | None = None
    min_ready: Duration | None = None
    accept_outage: bool = False
    name: str | None = None
    restart: bool = False
    go_on: bool = False
    retries: int | None = Field(None, ge=0, le=1000)
    max_failures: int | None = Field(None, ge=0)
    surge: bool = False
    if_needed: bool = False
    command: list[str] | None = None
    reboot: RebootPolicy = RebootPolicy.NEVER
    drain: bool = True
    """These three are for `offramp run`."""
    is_built_in: bool = False
    documents: dict[str, Json] = Field(default_factory=dict)
    """For a reconfiguration, kubeadm's documents by their kind."""
    duration: Duration | None = None
    version: VersionText | None = None
    via: list[VersionText] = Field(default_factory=list, max_length=10)
    ignore_checks: list[UpgradeCheck] = Field(default_factory=list)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum([bool(self.nodes), self.selector is not None, self.all_nodes]) != 1:
            raise ValueError("give the nodes in one way: by name, with -l SELECTOR, or with --all")
        if self.name is not None and not re.fullmatch(PLAIN_NAME, self.name):
            raise ValueError("--name takes up to 63 letters, digits, dots, dashes and underscores")
        if self.restart and self.go_on:
            raise ValueError("--restart and --continue contradict each other; give one")
        if self.command is not None and not "".join(self.command[:1]):
            raise ValueError("give the command after --, such as: offramp run --all -- uptime")
        if len(text := " ".join(self.command or ())) > _LONGEST_COMMAND or "\0" in text:
            raise ValueError(f"a command is up to {_LONGEST_COMMAND} characters of text")
        return self

    @property
    def versions(self) -> list[str]:
        return [*self.via, self.version] if self.version else []

    @property
    def batch_name(self) -> str | None:
        """Drained nodes stay out together until a person returns them, so they form no batch."""
        is_one_node = len(set(self.nodes)) == 1 and self.name is None and not self.version
        return None if is_one_node or self.action in (DRAIN, RETURN) else self.name or self.action

    def work(self, config: Config) -> Work:
        if self.is_built_in:
            return self._built_in_work()
        policy, action = RebootPolicy.NEVER, None
        if self.command:
            action = ActionConfig(on_host=self.command, reboot=self.reboot, drain=self.drain)
        elif self.action == REBOOT:
            policy = RebootPolicy.IF_NEEDED if self.if_needed else RebootPolicy.ALWAYS
        elif self.action not in (DRAIN, RETURN, UPGRADE):
            action = config.action(self.action)
        return Work(
            action=self.action,
            reboot=action.reboot if action else policy,
            accept_outage=self.accept_outage,
            min_ready=self.min_ready or timedelta(0),
            duration=self.duration or timedelta(0),
            on_host=bool(action and action.on_host),
            version=self.version or "",
            command=action.digest if action else "",
            host_command=self.command or [],
            drains=action.drain if action else True,
            retries=_RETRIES if self.retries is None else self.retries,
            ignored_checks=sorted(set(self.ignore_checks)),
            restart=self.restart,
        )

    def _built_in_work(self) -> Work:
        """It stops at the first failure, since the next machine would most likely fail too."""
        if self.action not in (DEFRAGMENT, RENEW, RECONFIGURE):
            raise BadInput(f"Offramp has no work of its own named {self.action[:80]!r}")
        return Work(
            action=self.action,
            is_built_in=True,
            accept_outage=self.accept_outage,
            min_ready=self.min_ready or timedelta(0),
            drains=False,
            retries=0,
            ignored_checks=sorted(set(self.ignore_checks)),
            restart=self.restart,
        )
