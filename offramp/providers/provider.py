"""What Offramp asks of whatever creates, reboots and destroys machines."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from offramp.hosts.script import Answer, program
from offramp.hosts.steps import HostSteps
from offramp.model.base import Json
from offramp.model.control_plane import RENEW, Reconfiguration
from offramp.model.errors import Refused
from offramp.model.host_provider import HostProviderConfig
from offramp.model.node import Machine, MachineRef, MachineState
from offramp.model.provider import REBOOT
from offramp.model.reply import Reply
from offramp.model.upgrade import HostFacts

# Reading offramp.yaml imports this module, and these are slow to import.
if TYPE_CHECKING:
    from offramp.kube.api import Kube
    from offramp.providers.cluster_api.management import ManagementCluster
    from offramp.providers.commands import Commands

PLAN = "plan"
"""The operation ID under which a plan asks a provider, which must then change nothing."""


@dataclass(frozen=True)
class Action:
    name: str
    machine: Machine
    owner: MachineRef | None = None
    details: Json = field(default_factory=dict)
    """For `create`, the group's name, template and labels, or the host of `offramp add`."""
    boot_id: str = ""
    """For work on a host, its boot ID before that work."""
    attempt: int = 0
    """For work on a host, a number above zero. Each attempt is started at most once."""
    first: bool = False
    """For an upgrade, true on the control-plane node that also upgrades the cluster itself."""
    on_host: Sequence[str] = ()
    """For one of the user's actions, its command. `name` is then theirs, and means nothing."""
    configuration: Reconfiguration | None = None
    owning_lease: str = ""
    """What the work leaves in the cluster goes with this Lease, or else with the node's claim."""

    def job(self, operation_id: str) -> str:
        return f"{operation_id}-{self.name}-{self.attempt}"

    def program(self, steps: HostSteps) -> str:
        """Returns what a host runs for this work."""
        if self.on_host:
            return program("run", *self.on_host)
        if self.name == REBOOT:
            return program("reboot", self.boot_id)
        if self.name == RENEW:
            return steps.certificates("renew")
        if self.configuration:
            return steps.configuration("reconfigure", self.machine, self.configuration)
        return steps.upgrade(self.name, self.machine.version, self.first)

    def reply(self, answer: Answer, label: str) -> Reply | None:
        """Returns None if its job has not been started."""
        is_reboot = self.name == REBOOT and not self.on_host
        return answer.reboot_reply(label) if is_reboot else answer.job_reply(label)


@dataclass(frozen=True)
class ProviderContext:
    """What a provider is built with. It is built anew for each call."""

    name: str
    """Its name in offramp.yaml."""
    operation_id: str
    """This is the same on every retry, or else `PLAN`."""
    kube: "Kube"
    commands: "Commands"
    host_steps: Callable[[HostProviderConfig], Awaitable[HostSteps]]
    """Gives what the cluster's distribution runs on a host."""
    memory: dict[str, str]
    """This lasts as long as the process, so it may only save work."""
    management: "ManagementCluster | None" = None


@dataclass(frozen=True)
class ProviderCheck:
    refusal: Refused | None = None
    warning: str = ""
    state: MachineState = MachineState.UNKNOWN


class Provider(Protocol):
    """An activity starts an action and then polls it. Either call may be repeated at any time."""

    @property
    def location(self) -> str:
        """If set, only an Offramp service with the same location can poll work on a host."""
        return ""

    @property
    def ends_in_start(self) -> bool:
        """If true, `start` returns the result of work on a host, and there is nothing to poll."""
        return False

    async def start(self, action: Action) -> Reply: ...

    async def poll(self, action: Action) -> Reply | None:
        """Changes nothing. Returns None if it cannot poll, or if host work has not begun."""
        return None

    async def stop(self, action: Action) -> None:
        """Ends a reboot command that is still running although the machine has rebooted."""
        return

    async def needs_reboot(self, machine: Machine) -> Reply:
        """If the answer is known, the reply is done and has the boolean field `needed`."""
        return Reply("needs-a-person", f"a person must say whether {machine.node} needs a reboot")

    async def boot_id(self, machine: Machine) -> str | None:
        """For a machine with no kubelet. It is empty if unknown now, and None if it never is."""
        return None

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        """Finds out, before anything changes, whether these actions could be started."""
        return ProviderCheck()

    async def inspect(self, machine: Machine, version: str, api_server: str) -> HostFacts | None:
        """Looks at a host before an upgrade, and changes nothing. Returns None if it cannot."""
        return None

    async def ask(self, machine: Machine, script: str, may_start_pod: bool) -> Answer | None:
        """Runs a program that changes nothing. Returns None if it has no way to a host."""
        return None

    async def name_of_new_host(self, host: str) -> str:
        """For `offramp add`. Raises if the host cannot join."""
        return host

    async def upgrade_addons(self, machine: Machine) -> Reply | None:
        """At the end of a rollout, on a control-plane machine. Returns None if it cannot."""
        return None
