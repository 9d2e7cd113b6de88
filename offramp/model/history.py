"""The runs that Temporal remembers, as `offramp history` gives them."""

from datetime import datetime

from pydantic import Field

from offramp.model.base import Model, Record
from offramp.model.duration import Duration
from offramp.model.status import Status


class Run(Status):
    run_id: str
    parent: str | None = None
    """The workflow ID of the batch or the rollout that started it."""
    incomplete: bool = False
    """True if its steps and overrides could not be read, as that needs a worker."""


class History(Model):
    runs: list[Run]
    """The oldest is first."""
    retention: Duration | None = None
    """How long Temporal keeps a finished run. It is None if Temporal does not say."""
    complete_since: datetime | None = None
    """If set, the time that was asked for goes further back, and Temporal may have deleted runs."""


class OwnRuns(Record):
    """The latest runs that a command has done itself, and that Temporal knows nothing of."""

    runs: list[Run] = Field(default_factory=list)
