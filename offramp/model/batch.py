"""What a batch of maintenances is asked to do, and what it stores in the cluster."""

from datetime import datetime

from pydantic import Field

from offramp.model.base import Model, Record, Request
from offramp.model.controls import Control
from offramp.model.group import Amount
from offramp.model.kinds import BATCH
from offramp.model.limits import Limits
from offramp.model.maintenance import Work
from offramp.model.node import Expected
from offramp.model.status import NodeRow
from offramp.model.wording import count

MAX_NODES = 5000


class PolicyRef(Model):
    name: str
    uid: str
    key: str
    """A digest of what the policy asked for. An edit that changes this calls its run off."""


class SharedWork(Model):
    """What another policy has due on some of a batch's nodes."""

    policy: PolicyRef
    work: Work
    nodes: list[str]


class BatchSpec(Model):
    work: Work
    provider: str | None = None
    """None means that each node uses its group's provider, or else the default."""
    expected: Expected = Field(default_factory=Expected)
    by: str = ""
    reason: str = ""
    surge: bool = False
    later_versions: list[str] = Field(default_factory=list)
    """The versions that an upgrade goes on to, each once all nodes have reached the one before."""
    max_failures: int = 0
    left_out: dict[str, str] = Field(default_factory=dict)
    """The machines that were asked for and cannot be done, each with the reason."""
    policy: PolicyRef | None = None
    shared: list[SharedWork] = Field(default_factory=list)
    only_finishes: bool = False
    """True if a policy takes up nodes that a lost run had begun. Nothing calls that off."""

    def work_for(self, node: str) -> Work:
        work = self.work
        for each in self.shared:
            work = work.sharing(each.work) if node in each.nodes else work
        return work

    @property
    def policies(self) -> list[PolicyRef]:
        return [self.policy, *(each.policy for each in self.shared)] if self.policy else []

    @property
    def goal(self) -> Work:
        return self.work.but(version=[self.work.version, *self.later_versions][-1])


class BatchRequest(Request):
    kind = BATCH

    name: str
    spec: BatchSpec
    nodes: dict[str, str]
    """The Nodes' names by UID, in the plan's order."""
    max_unavailable: Amount = 1
    limits: Limits = Limits()
    restart: bool = False
    done_before: list[str] | None = None
    """If it goes on from an earlier run, the UIDs of the Nodes that the plan left out as done."""
    waived: dict[str, Control] = Field(default_factory=dict)

    @property
    def requester(self) -> str:
        return self.spec.by

    @property
    def workflow_id(self) -> str:
        return self.kind.workflow_id(self.cluster, self.name)

    @property
    def summary(self) -> str:
        what, reason = self.spec.goal.describe(count(len(self.nodes), "node")), self.spec.reason
        return f"{what}: {reason}" if reason else what


class RunningNode(Model):
    """A node whose maintenance is stored before it starts, so a retry cannot choose another."""

    name: str
    started_at: datetime
    control_plane: bool = False
    in_trouble: bool = False
    """True from when it was overdue or its action failed, until it is proved back."""
    failure: str = ""
    """Why its work has failed for good. The node may take long yet to be put back."""
    stood_back: bool = False
    """True if its maintenance has ended before it began, to let a repair have the node."""
    rebooted: bool = False
    earlier_run: str = ""
    """An earlier run with the same workflow ID, which must not be mistaken for this node's."""


class Timing(Model):
    nodes: int = 0
    seconds: float = 0


class Missed(Model):
    """A node on which the work was due, and was not done."""

    name: str
    why: str
    failed: bool = False
    control_plane: bool = False
    is_given_up: bool = False
    """True if the batch has stopped waiting for it, and so aborts its maintenance."""
    is_excused: bool = False
    """True once a person has skipped it. It then takes up none of this batch's maxUnavailable."""


class BatchRecord(Record):
    """A node is in one of `pending`, `done` and `skipped`, or in `running` until it has ended."""

    name: str
    run: str = ""
    """The first run ID of the workflow that owns the batch."""
    spec: BatchSpec
    started_at: datetime
    ended_at: datetime | None = None
    max_unavailable: int | None = None
    """The limit under which `running` was chosen. Release 0.2 stored none."""
    pending: dict[str, str] = Field(default_factory=dict)
    running: dict[str, RunningNode] = Field(default_factory=dict)
    done: list[str] = Field(default_factory=list)
    skipped: list[str] = Field(default_factory=list)
    """All four hold Nodes' UIDs."""
    missed: dict[str, Missed] = Field(default_factory=dict)
    """Those of `skipped` that needed the work."""
    troubled: list[str] = Field(default_factory=list)
    """The Nodes that did not finish the last time that they were tried. They go last."""
    blocked: list[str] | None = None
    """The UIDs of the Nodes that budgets blocked at the start. None until that has been checked."""
    fetched: str = ""
    """For an upgrade, the version that all hosts have been asked to download."""
    control_plane_timing: Timing = Field(default_factory=Timing)
    worker_timing: Timing = Field(default_factory=Timing)
    latest: list[NodeRow] = Field(default_factory=list)
    """The last few nodes to have finished."""
    rebooted: int = 0
    stopped: str = ""
    """If set, the reason why no other node may start."""
    is_called_off: bool = False
    """True if that reason is no failure, but its policy's pause, edit or closed window."""
    approved: dict[str, str] = Field(default_factory=dict)
    """Who has approved the whole batch, by the digest of what they were shown."""

    @property
    def uids(self) -> set[str]:
        return {*self.pending, *self.running, *self.done, *self.skipped}

    @property
    def limit(self) -> int:
        return self.max_unavailable or max(len(self.running), 1)

    @property
    def excused(self) -> set[str]:
        return {each.name for each in self.missed.values() if each.is_excused}

    def uid_to_skip(self, name: str) -> str | None:
        names = self.pending | {uid: each.name for uid, each in self.missed.items()}
        names |= {uid: each.name for uid, each in self.running.items() if uid not in self.done}
        return next((uid for uid, each in names.items() if each == name), None)

    def finish(self, uid: str, was_done: bool, missed: Missed | None = None) -> None:
        """A node that was neither done nor missed did not need the work."""
        if uid in (*self.done, *self.skipped):
            return
        if self.pending.pop(uid, "") or uid in self.running:
            (self.done if was_done else self.skipped).append(uid)
            self.missed |= {uid: missed} if missed else {}
            self.note_trouble(uid, bool(missed and (uid in self.running or missed.is_excused)))

    def note_trouble(self, uid: str, had_trouble: bool = True) -> None:
        self.troubled = [each for each in self.troubled if each != uid] + [uid] * had_trouble
