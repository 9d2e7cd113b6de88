"""What workflows and activities say to each other.

Being blocked is an answer, not an error. An activity keeps trying, and returns when it is
done or when its blockers differ from those the workflow knows. So history records changes,
and a wait of weeks in which nothing changes adds none.
"""

from pydantic import Field

from offramp.model.base import Model
from offramp.model.duration import Duration
from offramp.model.removal import DrainState, Victim
from offramp.model.status import Blocker, Subject


class News(Model):
    reason: str
    message: str
    warning: bool = False


class Envelope(Model):
    """Filled in by the workflow for every activity."""

    run: str = ""
    """The workflow's first run, which continue-as-new and reset both keep."""
    known: str = ""
    """The fingerprint of the blockers that it already shows."""
    patience: float = 0
    """Seconds to sit on a change before reporting it."""
    subject: Subject | None = None
    news: list[News] = Field(default_factory=list)
    """To be published as Events on the subject."""
    first: bool = False
    target: str = ""
    drain: DrainState | None = None
    """To be copied to the target's record before anything else."""


class Ask(Model):
    envelope: Envelope = Field(default_factory=Envelope)


class AboutVictim(Ask):
    operation_id: str
    victim: Victim
    released: list[str] = Field(default_factory=list)
    """The blockers that a person has released."""


class Setup(Model):
    """What a workflow needs to know of the worker's configuration."""

    searchable: bool = False
    blocked_after: Duration | None = None
    """None if no `blocked` hook is configured."""
    slow_after: Duration | None = None
    """How long a hook or a provider may run before status shows it as a blocker."""


class Progress(Model):
    done: bool = False
    skipped: str = ""
    """Why there was nothing to do."""
    blockers: list[Blocker] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    withdrawn: bool = False
    """It stopped short of the point of no return, so abort is possible again."""
    setup: Setup | None = None

    @property
    def urgent(self) -> bool:
        """Whether the workflow must hear of it at once."""
        return self.done or self.withdrawn or bool(self.skipped)
