"""What Offramp asks of whatever creates and destroys machines."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from offramp.model.base import Json
from offramp.model.errors import Refused
from offramp.model.node import Machine, MachineRef, MachineState


@dataclass(frozen=True)
class Action:
    name: Literal["create", "destroy"]
    machine: Machine
    owner: MachineRef | None = None
    details: Json = field(default_factory=dict)
    """For `create`, the group's name, template and labels."""


@dataclass(frozen=True)
class Reply:
    """A provider's or a hook's answer."""

    outcome: Literal["done", "not-yet", "needs-a-person", "failed", "not-started", "cut-short"]
    """After "cut-short", it is unknown what the command did."""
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

    async def start(self, action: Action) -> Reply: ...

    async def poll(self, action: Action) -> Reply | None:
        """Reports the machine's state and changes nothing. Returns None if it cannot poll."""
        return None

    async def check(self, machine: Machine | None, creates: bool = False) -> ProviderCheck:
        """Finds out, before anything changes, whether its actions could be started."""
        return ProviderCheck()


class ManualProvider(Provider):
    """A person does the work, and then confirms it with `offramp release`."""

    async def start(self, action: Action) -> Reply:
        machine = action.machine
        which = f"({machine.identity or 'no provider ID'})"
        if action.name == "create":
            zone = f" in zone {machine.zone}" if machine.zone else ""
            which = f"({machine.role} {machine.version}){zone}"
        return Reply("needs-a-person", f"a person must {action.name} {machine.node} {which}")
