"""What an operation would do, as shown by --dry-run and before the confirmation prompt."""

from typing import Literal

from pydantic import Field

from offramp.model.backup import BackupInput
from offramp.model.base import Model
from offramp.model.group import Amount
from offramp.model.limits import AppliedLimits
from offramp.model.maintenance import Work
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.node import Machine, Step, Victim
from offramp.model.recovery import RecoveryInput, RecoveryRecord
from offramp.model.rollout import AdditionRequest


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
    how: str = ""
    """For a built-in provider, what it does in place of a command."""
    digest: str = ""
    """If set, `command` has only the program, and this stands for it with its arguments."""


class PlannedDrain(Model):
    """The part of a node's plan that a removal and a maintenance share."""

    victim: Victim
    reason: str
    resumes: bool = False
    successor: str | None = None
    """The name of the member to which leadership moves, if the victim leads now."""
    successor_ids: list[str] = Field(default_factory=list)
    """The members that could take over leadership, best first."""
    pods_unknown: bool = False
    evicted: list[str] = Field(default_factory=list)
    surged: list[str] = Field(default_factory=list)
    """Those of the evicted pods whose replacement starts first."""
    awaited: list[str] = Field(default_factory=list)
    skipped: dict[str, str] = Field(default_factory=dict)
    commands: list[PlannedCommand] = Field(default_factory=list)
    limits: AppliedLimits = Field(default_factory=AppliedLimits)
    changes: list[str] = Field(default_factory=list)
    """What its work will change on the host, line by line."""
    warnings: list[Finding] = Field(default_factory=list)


class PlannedRemoval(PlannedDrain):
    voters_after: int | None = None
    point_of_no_return: Step


class PlannedBatch(Model):
    name: str
    max_unavailable: Amount
    provider: str | None = None
    restart: bool = False
    max_failures: int = 0
    done_before: list[str] | None = None
    """If it goes on from an earlier run, the UIDs of the Nodes that are left out as done."""
    nodes: dict[str, str] = Field(default_factory=dict)
    """The names of the Nodes that are still to be done, by UID."""
    together: list[list[str]] = Field(default_factory=list)
    """The nodes that are expected to be out at the same time, in order."""
    later_versions: list[str] = Field(default_factory=list)


class PlannedAddition(Model):
    zone: str
    version: str
    request: AdditionRequest | None = None
    """This is set for `offramp add`."""
    commands: list[PlannedCommand] = Field(default_factory=list)


class Plan(Model):
    kind: Literal["removal", "rollout", "maintenance", "addition", "etcd"] = "removal"
    cluster: str
    cluster_uid: str
    distribution: str
    summary: str
    await_shutdown: bool | None = None
    """True if a person is there to stop an API server, and False if nobody is to see to it."""
    max_unavailable: Amount = 1
    """How many worker nodes are removed, or drained, at once. A batch has its own."""
    surge: bool = False
    order: list[str] = Field(default_factory=list)
    removals: list[PlannedRemoval] = Field(default_factory=list)
    additions: list[PlannedAddition] = Field(default_factory=list)
    work: Work | None = None
    maintenances: list[PlannedDrain] = Field(default_factory=list)
    batch: PlannedBatch | None = None
    left_out: dict[str, str] = Field(default_factory=dict)
    """The machines that were asked for and cannot be done, each with the reason."""
    excluded: list[str] = Field(default_factory=list)
    assumed: dict[str, str] = Field(default_factory=dict)
    """If no service has answered, the restrictions in the command's own file, by their digests."""
    etcd: EtcdPlan | None = None
    snapshot: str | None = None
    """Where an upgrade saves a snapshot of etcd."""
    asked: MaintenanceInput | BackupInput | None = Field(None, exclude=True)
    """What the plan was made for, so that a fleet can have it made again."""
    backup_place: str | None = None
    recovery: RecoveryRecord | None = None
    recovery_input: RecoveryInput | None = None
    runs_here: str = ""
    """If set, the work that the command does itself, since no service could."""
    hosts: list[Machine] = Field(default_factory=list)
    """The machines of that work."""
    details: list[Finding] = Field(default_factory=list)
    """What else it has found or will do, each under its name."""
    warnings: list[Finding] = Field(default_factory=list)
    unknown: list[Finding] = Field(default_factory=list)
    refusals: list[Finding] = Field(default_factory=list)
