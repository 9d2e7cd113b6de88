"""The input and the result that every activity shares.

Being blocked is a result, not an error. An activity keeps trying, and returns only when it is
done or when its blockers differ from those that the workflow already shows. So the history
records changes, and a wait of weeks in which nothing changes adds no event.

The aliases are the keys under which released histories store these fields.
"""

from pydantic import Field

from offramp.model.base import Model
from offramp.model.claim import DrainState
from offramp.model.duration import Duration
from offramp.model.grant import releasing
from offramp.model.node import Victim
from offramp.model.status import Blocker, InvolvedObject


class Event(Model):
    """A Kubernetes Event that is yet to be published."""

    reason: str
    message: str
    warning: bool = False


class Envelope(Model):
    """The workflow adds this to the input of every activity."""

    run: str = ""
    """The ID of the workflow's first run, which continue-as-new and reset both keep."""
    known_blockers: str = Field("", alias="known")
    """The fingerprint of the blockers that the workflow already shows."""
    report_delay: float = Field(0, alias="patience")
    """How many seconds a change of blockers must last before it is reported."""
    subject: InvolvedObject | None = None
    events: list[Event] = Field(default_factory=list, alias="news")
    wants_settings: bool = Field(False, alias="first")
    may_ask_for_timeout: bool = False
    """Whether the workflow would start the activity again with a longer heartbeat timeout."""
    target: str = ""
    drain: DrainState | None = None
    """If set, the activity first copies this to the target's claim."""


class ActivityInput(Model):
    envelope: Envelope = Field(default_factory=Envelope)

    def overrides(self) -> set[str]:
        """Returns what in this input needs a grant, under `authorization: Cluster`."""
        return set()


class VictimInput(ActivityInput):
    operation_id: str
    victim: Victim
    released: list[str] = Field(default_factory=list)
    """The names of the blockers that a person has released."""

    def overrides(self) -> set[str]:
        return set(map(releasing, self.released))


class WorkerSettings(Model):
    """The part of the service's configuration that a workflow needs."""

    searchable: bool = False
    """Whether Offramp's search attributes are registered."""
    blocked_after: Duration | None = None
    """None if no `blocked` hook is configured."""
    slow_after: Duration | None = None
    """How long a hook or a provider may run before status shows it as a blocker."""
    waivable: list[str] = Field(default_factory=list)
    needs_grants: bool = False


class ActivityResult(Model):
    done: bool = False
    skipped: str = ""
    """If set, the reason why there was nothing to do."""
    blockers: list[Blocker] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    reversible_again: bool = Field(False, alias="withdrawn")
    """The activity stopped short of the point of no return, so an abort is possible again."""
    settings: WorkerSettings | None = Field(None, alias="setup")
    heartbeat_timeout: float | None = None
    """If set, the seconds of heartbeat timeout with which the activity wants to go on waiting."""

    @property
    def is_urgent(self) -> bool:
        """Whether the workflow must act on this result, and not only show it."""
        return self.done or self.reversible_again or bool(self.skipped)


class StartResult(ActivityResult):
    is_verified: bool = False
    """True if the cluster shows who started the operation."""


def blocked(kind: str, name: str, message: str, remedy: str) -> ActivityResult:
    return ActivityResult(blockers=[Blocker(kind=kind, name=name, message=message, remedy=remedy)])
