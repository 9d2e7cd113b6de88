"""How far a fleet's run has got, as its status shows it."""

from datetime import datetime, timedelta
from enum import StrEnum

from pydantic import Field

from offramp.model.base import Model
from offramp.model.blocker import Blocker
from offramp.model.duration import Duration


class ClusterState(StrEnum):
    TO_COME = "to come"
    UNDER_WAY = "under way"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"


class Baseline(Model):
    """Which Nodes were Ready before: those that existed then, but for these."""

    at: datetime
    not_ready: list[str] = Field(default_factory=list)


class ClusterRow(Model):
    name: str
    uid: str
    stage: str
    state: ClusterState = ClusterState.TO_COME
    message: str = ""
    waits: Blocker | None = None
    operation: str = ""
    run: str = ""
    """The workflow ID of its batch, and that batch's first run."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    versions_before: list[str] = Field(default_factory=list)
    versions_after: list[str] = Field(default_factory=list)
    baseline: Baseline | None = None
    well_since: datetime | None = None
    """During a soak, since when it has been seen to be well without a break."""


class StageRow(Model):
    name: str
    soak: Duration = timedelta(0)
    max_parallel: int = 1
    needs_approval: bool = False
    approved_by: str = ""
    started_at: datetime | None = None
    soaked_at: datetime | None = None


class FleetProgress(Model):
    work: str
    """A digest of what was asked for, by which a repeated command knows the same work."""
    stages: list[StageRow]
    clusters: list[ClusterRow]

    def named(self, name: str) -> ClusterRow | None:
        return next((each for each in self.clusters if each.name == name), None)

    def of_stage(self, stage: StageRow) -> list[ClusterRow]:
        return [each for each in self.clusters if each.stage == stage.name]

    def having(self, *states: ClusterState) -> list[ClusterRow]:
        return [each for each in self.clusters if each.state in states]
