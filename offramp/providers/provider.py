"""What Offramp asks of whatever creates, reboots and destroys machines."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from offramp.model.base import Json
from offramp.model.errors import Refused
from offramp.model.node import Machine, MachineRef, MachineState
from offramp.model.upgrade import HostFacts

PLAN = "plan"
"""The operation ID under which a plan asks a provider, which must then change nothing."""


@dataclass(frozen=True)
class Action:
    name: str
    machine: Machine
    owner: MachineRef | None = None
    details: Json = field(default_factory=dict)
    """For `create`, the group's name, template and labels."""
    boot_id: str = ""
    """For work on a host, its boot ID before that work."""
    attempt: int = 0
    """For work on a host, a number above zero. Each attempt is started at most once."""
    first: bool = False
    """For an upgrade, true on the node that runs `kubeadm upgrade apply`."""
    on_host: Sequence[str] = ()


@dataclass(frozen=True)
class Reply:
    """A provider's or a hook's answer."""

    outcome: Literal[
        "done",
        "running",
        "not-yet",
        "needs-a-person",
        "failed",
        "not-started",
        "cut-short",
        "unreachable",
    ]
    """After "cut-short" or "unreachable", it is unknown what the command did."""
    message: str = ""
    """This goes into status and history, so it must hold no secret."""
    fields: Json = field(default_factory=dict, repr=False)
    state: MachineState = MachineState.UNKNOWN
    """What a poll found."""

    @property
    def done(self) -> bool:
        return self.outcome == "done"

    @property
    def retry_within(self) -> float:
        return {"not-yet": 5, "needs-a-person": 3600}.get(self.outcome, 30)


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

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        """Finds out, before anything changes, whether these actions could be started."""
        return ProviderCheck()

    async def inspect(self, machine: Machine, version: str, api_server: str) -> HostFacts | None:
        """Looks at a host before an upgrade, and changes nothing. Returns None if it cannot."""
        return None


class ManualProvider(Provider):
    """A person does the work. A reboot is proved; the rest is confirmed by `offramp release`."""

    async def start(self, action: Action) -> Reply:
        machine = action.machine
        which = f"({machine.identity or 'no provider ID'})"
        if action.name == "upgrade":
            which = f"to {machine.version}" + (", as the first of the control plane" * action.first)
        if action.name == "create":
            zone = f" in zone {machine.zone}" if machine.zone else ""
            which = f"({machine.role} {machine.version}){zone}"
        return Reply("needs-a-person", f"a person must {action.name} {machine.node} {which}")
