"""What every operation remembers, and its clock."""

from datetime import datetime, timedelta

from pydantic import Field
from temporalio import workflow

from activities.runtime.messages import WorkerSettings
from offramp.model.base import Model
from offramp.model.controls import Control
from offramp.model.node import Machine
from offramp.model.status import InvolvedObject
from workflows.runtime.status_log import StatusLog


class OperationState(Model):
    """One run hands this, and nothing else, to the next when it continues as new."""

    log: StatusLog
    settings: WorkerSettings | None = None
    subject: InvolvedObject | None = None
    operation_id: str = ""
    machine: Machine | None = None
    paused_at: datetime | None = None
    timeout_start: datetime | None = None
    """When the current step's limit began to count. Each pause moves this later."""
    abort: Control | None = None
    applied_controls: list[str] = Field(default_factory=list)
    """The ids of the latest controls, so that none is applied twice."""
    requesters: list[str] = Field(default_factory=list)
    """These users asked for the operation, and so cannot approve it."""
    notified: bool = False
    notified_of: list[str] = Field(default_factory=list)

    def pause(self) -> None:
        self.paused_at = self.paused_at or workflow.now()

    def resume(self) -> None:
        if self.paused_at and self.timeout_start:
            self.timeout_start += workflow.now() - max(self.paused_at, self.timeout_start)
        self.paused_at = None

    def deadline(self, limit: timedelta) -> datetime | None:
        """A limit of zero means no limit."""
        return self.timeout_start + limit if self.timeout_start and limit else None

    def has_exceeded(self, limit: timedelta) -> bool:
        deadline = self.deadline(limit)
        return deadline is not None and (self.paused_at or workflow.now()) >= deadline
