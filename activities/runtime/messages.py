"""The input and the result that every activity shares.

Being blocked is a result, not an error. An activity keeps trying, and returns only when it is
done or when its blockers differ from those that the workflow already shows. So the history
records changes, and a wait of weeks in which nothing changes adds no event.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import Field

from offramp.model.base import Json, Model
from offramp.model.blocker import Blocker
from offramp.model.claim import DrainState
from offramp.model.duration import Duration
from offramp.model.grant import releasing
from offramp.model.node import Victim
from offramp.model.status import InvolvedObject


class Event(Model):
    """A Kubernetes Event that is yet to be published."""

    reason: str
    message: str
    warning: bool = False


class Envelope(Model):
    """The workflow adds this to the input of every activity."""

    run: str = ""
    """The ID of the workflow's first run, which continue-as-new and reset both keep."""
    known_blockers: str = ""
    """The fingerprint of the blockers that the workflow already shows."""
    report_delay: float = 0
    """How many seconds a change of blockers must last before it is reported."""
    subject: InvolvedObject | None = None
    events: list[Event] = Field(default_factory=list)
    wants_settings: bool = False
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

    def expects_outage_of(self) -> str | None:
        """The machine whose work may take the API down now, if a person has accepted that."""
        return None


class VictimInput(ActivityInput):
    operation_id: str
    victim: Victim
    released: list[str] = Field(default_factory=list)
    released_hooks: list[str] = Field(default_factory=list)
    """What a person has released. Hooks and gates are apart, because users choose their names."""

    accepts_outage: bool = False

    def expects_outage_of(self) -> str | None:
        return self.victim.name if self.accepts_outage and self.victim.control_plane else None

    def overrides(self) -> set[str]:
        return set(map(releasing, (*self.released, *self.released_hooks)))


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


class NotNeeded(Model):
    """The activities that would have nothing to do, going by what another has just read."""

    activities: list[str]
    at: datetime


class ActivityResult(Model):
    done: bool = False
    skipped: str = ""
    """If set, the reason why there was nothing to do."""
    blockers: list[Blocker] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    reversible_again: bool = False
    """The activity stopped short of the point of no return, so an abort is possible again."""
    must_ask: bool = False
    must_give_back: bool = False
    """The check before a disruption has failed, so the node waits: as it is, or in service."""
    exceptions: dict[str, str] = Field(default_factory=dict)
    """What that check has let a broken node go past, and why."""
    not_needed: NotNeeded | None = None
    settings: WorkerSettings | None = None
    heartbeat_timeout: float | None = None
    """If set, the seconds of heartbeat timeout with which the activity wants to go on waiting."""

    @property
    def is_urgent(self) -> bool:
        """Whether the workflow must act on this result, and not only show it."""
        return self.done or self.reversible_again or self.must_ask or bool(self.skipped)


@dataclass
class NotNow(Exception):
    """Ends an activity whose node may not be disrupted now."""

    gives_back: bool
    reversible: bool
    why: str

    def result(self) -> Json:
        return {
            "must_ask": True,
            "must_give_back": self.gives_back,
            "reversible_again": self.reversible,
            "notes": [f"stopped, as {self.why}"],
        }


class StartResult(ActivityResult):
    is_verified: bool = False
    """True if the cluster shows who started the operation."""


def blocked(kind: str, name: str, message: str, remedy: str) -> ActivityResult:
    return ActivityResult(blockers=[Blocker(kind=kind, name=name, message=message, remedy=remedy)])


def not_needed(*activities: str) -> NotNeeded:
    return NotNeeded(activities=list(activities), at=datetime.now(UTC))
