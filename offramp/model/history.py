"""The runs that Temporal remembers, as `offramp history` gives them."""

from datetime import datetime

from offramp.model.base import Model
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
