"""What a provider, a hook or a host answers."""

from dataclasses import dataclass, field
from typing import Literal

from offramp.model.base import Json
from offramp.model.node import MachineState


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
