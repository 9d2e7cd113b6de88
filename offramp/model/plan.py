"""What an operation would do, as shown by --dry-run and before the confirmation prompt."""

from typing import Literal

from pydantic import Field

from offramp.model.base import Model
from offramp.model.limits import AppliedLimits
from offramp.model.node import Step, Victim


class Voters(Model):
    voters: int
    healthy: int
    tolerated: int
    """How many more voters may fail. It is negative if quorum is lost."""


class EtcdPlan(Model):
    access: str
    before: Voters
    weakest: Voters
    after: Voters
    counts: list[int]
    """The current number of voters, followed by the number after each change."""
    leader: str | None = None


class Finding(Model):
    kind: str
    name: str
    message: str


class PlannedCommand(Model):
    phase: str
    name: str
    command: list[str] = Field(default_factory=list)
    """The command is empty for an annotation hook, or for a step that a user confirms."""


class PlannedRemoval(Model):
    victim: Victim
    reason: str
    resumes: bool = False
    successor: str | None = None
    """The name of the member to which leadership moves, if the victim leads now."""
    successor_ids: list[str] = Field(default_factory=list)
    """The members that could take over leadership, best first."""
    voters_after: int | None = None
    pods_unknown: bool = False
    evicted: list[str] = Field(default_factory=list)
    awaited: list[str] = Field(default_factory=list)
    skipped: dict[str, str] = Field(default_factory=dict)
    commands: list[PlannedCommand] = Field(default_factory=list)
    limits: AppliedLimits = Field(default_factory=AppliedLimits)
    point_of_no_return: Step
    warnings: list[Finding] = Field(default_factory=list)


class PlannedAddition(Model):
    zone: str
    version: str
    commands: list[PlannedCommand] = Field(default_factory=list)


class Plan(Model):
    kind: Literal["removal", "rollout"] = "removal"
    cluster: str
    cluster_uid: str
    distribution: str
    summary: str
    await_shutdown: bool | None = None
    """Whether removals wait for an API server that only a person can stop."""
    order: list[str] = Field(default_factory=list)
    removals: list[PlannedRemoval] = Field(default_factory=list)
    additions: list[PlannedAddition] = Field(default_factory=list)
    etcd: EtcdPlan | None = None
    warnings: list[Finding] = Field(default_factory=list)
    unknown: list[Finding] = Field(default_factory=list)
    refusals: list[Finding] = Field(default_factory=list)
