"""An operation's status, as the `status` query and `offramp status -o json` return it."""

from datetime import datetime, timedelta
from enum import StrEnum

from pydantic import Field

from offramp.model.base import Model
from offramp.model.blocker import ADDONS, OUT_OF_SERVICE, Blocker
from offramp.model.duration import format_duration
from offramp.model.fleet_progress import FleetProgress
from offramp.model.kinds import KINDS, KindName
from offramp.model.limits import AppliedLimits
from offramp.model.node import Machine
from offramp.model.wording import join_some


class State(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    INCOMPLETE = "incomplete"
    ABORTED = "aborted"
    REFUSED = "refused"
    FAILED = "failed"

    @property
    def is_final(self) -> bool:
        return self not in (State.RUNNING, State.WAITING, State.PAUSED)

    @property
    def exit_status(self) -> int:
        statuses = {State.FAILED: 1, State.REFUSED: 3, State.ABORTED: 4, State.INCOMPLETE: 6}
        return statuses.get(self, 0)


class StepRecord(Model):
    step: str
    started_at: datetime
    finished_at: datetime | None = None
    skipped: str = ""
    """Why the step had nothing to do."""


class Note(Model):
    at: datetime
    step: str
    text: str


def describe_user(name: str, claimed: bool) -> str:
    """Marks a name that is only the sender's word, because no grant backs it."""
    return f"{name} (claimed)" if claimed else name


class Override(Model):
    at: datetime
    what: str
    by: str
    reason: str = ""
    claimed: bool = True
    """False if a grant in the cluster shows who it was. Otherwise `by` is the sender's word."""

    @property
    def who(self) -> str:
        return describe_user(self.by, self.claimed)

    def describe(self) -> str:
        return f"{self.what}, by {self.who}" + (f": {self.reason}" if self.reason else "")

    @property
    def label(self) -> str:
        """Pausing, resuming and a plain return are recorded too, but they override nothing."""
        return "Signal" if self.what in ("pause", "resume", "return") else "Override"

    @property
    def is_forced(self) -> bool:
        """Whether it went past a protection, as opposed to steering within them."""
        return self.what.startswith(("force", "went on", "release", "return without"))


class NodeState(StrEnum):
    TO_COME = "to come"
    UNDER_WAY = "under way"
    DONE = "done"
    NOT_NEEDED = "not needed"
    SKIPPED = "skipped"
    FAILED = "failed"


class NodeRow(Model):
    """One node of a batch."""

    name: str
    state: NodeState
    started_at: datetime | None = None
    finished_at: datetime | None = None
    rebooted: bool = False
    doing: str = ""
    """While it is under way, what it was last seen doing."""


class Progress(Model):
    """How far a batch or a rollout has got."""

    done: int = 0
    not_needed: int = 0
    skipped: int = 0
    failed: int = 0
    not_done: dict[str, str] = Field(default_factory=dict)
    """Why each node was skipped or has failed, by its name. It holds a hundred at most."""
    under_way: list[str] = Field(default_factory=list)
    to_come: int = 0
    seconds_left: int | None = None
    """An estimate from this operation's own times. It is None until the first node is done."""

    rebooted: int = 0
    nodes: list[NodeRow] = Field(default_factory=list)
    """In a large batch, only the latest to have finished, those under way, and the next."""

    @property
    def finished(self) -> int:
        return self.done + self.not_needed + self.skipped + self.failed

    @property
    def total(self) -> int:
        return self.finished + len(self.under_way) + self.to_come

    @property
    def counts(self) -> "Progress":
        return self.but(nodes=[])

    def others(self) -> list[str]:
        counts = {"did not need it": self.not_needed, "skipped": self.skipped}
        return [f"{n} {what}" for what, n in (counts | {"failed": self.failed}).items() if n]

    def describe(self) -> str:
        parts = [f"{self.done} done", *self.others()]
        names = f" ({join_some(self.under_way, 4)})" if self.under_way else ""
        parts += [f"{len(self.under_way)} under way{names}", f"{self.to_come} to come"]
        left = format_duration(timedelta(seconds=self.seconds_left)) if self.seconds_left else ""
        return ", ".join(parts) + (f"; about {left} left" if left else "")


class HostRef(Model):
    """What finds the output of an operation's work. The output itself is never in a status."""

    operation_id: str
    provider: str | None = None
    machine: Machine


class Status(Model):
    workflow_id: str
    kind: KindName
    cluster: str
    target: str
    summary: str
    by: str = ""
    by_claimed: bool = True
    """These two say who started it."""
    state: State = State.RUNNING
    action: str = ""
    """For a maintenance or a batch, the word for its work, such as `reboot` or `patch`."""
    step: str = ""
    host_step: str = ""
    """Within the step `act`, what runs on the host."""
    message: str = ""
    """What the operation is doing now, or how it ended."""
    blockers: list[Blocker] = Field(default_factory=list)
    reversible: bool = True
    group: str | None = None
    request_uid: str = ""
    """If a NodeRequest object has asked for it, that object's UID."""
    limits: AppliedLimits | None = None
    started_at: datetime
    finished_at: datetime | None = None
    timeline: list[StepRecord] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list)
    overrides: list[Override] = Field(default_factory=list)
    rejected: list[Note] = Field(default_factory=list)
    """Signals that were malformed or refused, and so changed nothing."""
    warnings: list[str] = Field(default_factory=list)
    """What a person must still do, although the operation has gone on."""
    children: list[str] = Field(default_factory=list)
    """The workflow IDs of a rollout's or a batch's running operations."""
    progress: Progress | None = None
    host: HostRef | None = None
    fleet: FleetProgress | None = None

    @property
    def has_one_node(self) -> bool:
        return not KINDS[self.kind].target_prefix

    @property
    def is_out_of_service(self) -> bool:
        """True once `offramp drain` has emptied the node, and until it is returned."""
        return any(b.name == OUT_OF_SERVICE and not b.is_named_by_user for b in self.blockers)

    def releasable(self) -> list[Blocker]:
        """A group's `provider` blocker is left out, because only an edit to the spec clears it."""
        if self.has_one_node:
            return [b for b in self.blockers if b.is_releasable]
        return [b for b in self.blockers if b.kind in ("hook", "workloads", ADDONS)]

    def brief(self) -> "Status":
        """Returns the part that is kept in the memo, which can be read while no worker runs."""
        lists: dict[str, list[object]] = {"timeline": [], "notes": [], "overrides": []}
        progress = self.progress.counts if self.progress else None
        return self.but(**lists, rejected=[], children=[], progress=progress, host=None, fleet=None)


class InvolvedObject(Model):
    """The object on which an operation publishes its Events."""

    kind: str
    name: str
    uid: str
