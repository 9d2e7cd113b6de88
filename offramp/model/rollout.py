"""The state that a rollout stores in the cluster, and the requests for it and for additions."""

import json
from datetime import datetime
from typing import Any

from pydantic import Field

from offramp.model.base import Model, Record, Request
from offramp.model.blocker import Blocker
from offramp.model.controls import Control
from offramp.model.duration import Duration
from offramp.model.group import GroupSpec
from offramp.model.kinds import ADDITION, ROLLOUT
from offramp.model.maintenance import MaintenanceRequest
from offramp.model.node import Expected, Machine, RemovalRequest, Workload
from offramp.model.repair import RepairMemory

_MAX_RECORD_BYTES = 200_000  # Kubernetes allows 256 KiB of annotations.
_BYTES_PER_CHILD = 1500


class RolloutRequest(Request):
    """Holds only a name. The spec is read from the cluster, where Kubernetes controls access."""

    kind = ROLLOUT

    group: str

    @property
    def workflow_id(self) -> str:
        return self.kind.workflow_id(self.cluster, self.group)

    @property
    def summary(self) -> str:
        return f"Roll out group {self.group}"


class AdditionRequest(Request):
    kind = ADDITION

    group: str
    """It is empty for `offramp add`."""
    operation_id: str
    machine: Machine
    provider: str
    template: dict[str, Any] = Field(default_factory=dict)
    labels: dict[str, str] = Field(default_factory=dict)
    exact_version: bool = False
    """If true, a Node of another version fails the join. Otherwise it would be replaced forever."""
    min_ready: Duration
    join_timeout: Duration
    reason: str = ""
    host: str = ""
    by: str = ""
    expected: Expected = Field(default_factory=Expected)
    waived: dict[str, Control] = Field(default_factory=dict)
    """These four are for `offramp add`."""

    @property
    def requester(self) -> str:
        return self.by

    @property
    def abort_command(self) -> str:
        return f"offramp abort {f'group/{self.group}' if self.group else self.machine.node}"

    @property
    def workflow_id(self) -> str:
        return self.kind.workflow_id(self.cluster, self.machine.node)

    @property
    def summary(self) -> str:
        return f"Add {self.machine.node}" + (f": {self.reason}" if self.reason else "")


class RecordedNode(Model):
    """A Node that the group has adopted or created."""

    name: str
    template_hash: str = Field(alias="stamp")
    newcomer: bool = False
    """True if the Node was created since the group last matched its spec."""
    member_id: str | None = None
    machine: Machine | None = None
    """Kept for control-plane nodes, so that the machine can be removed if its Node disappears."""


class ChildEntry(Model):
    """A planned child workflow. It is stored before it starts, so a retry cannot plan another."""

    earlier_run: str = ""
    """An earlier run with the same workflow ID, which must not be mistaken for this entry's."""
    interrupted: bool = Field(False, alias="ended")
    """True if the workflow closed unfinished or is being aborted. `resume` starts it again."""
    called_off: bool = False
    """True once the group no longer wants this, and so aborts it."""


class Leaving(ChildEntry):
    request: RemovalRequest
    is_surplus: bool = False
    """True if the machine leaves only because the group was too large."""


class Rebooting(ChildEntry):
    request: MaintenanceRequest


class Joining(ChildEntry):
    request: AdditionRequest
    members_before: list[str] | None = None
    """The member IDs before the join, used to find the new member. It is None without etcd."""
    decided_at: datetime | None = None
    asked: bool = False
    """True if the provider's `create` may have been called and its result is unknown."""
    created: bool = False
    node: str
    provider_id: str = Field("", alias="providerID")
    node_uid: str | None = None
    failed: str = ""


class AdditionRecord(Record):
    """A join that no group keeps track of."""

    run: str
    joining: Joining


class Confirmation(Model):
    """The group's Nodes at the time when a user confirmed a plan or sent `resume`."""

    selector: str
    nodes: list[str]
    deleted: list[str]


class GroupRecord(Record):
    name: str
    run: str = ""
    """The first run ID of the rollout that owns the group, while it has work to do."""
    await_shutdown: bool | None = None
    surge: bool = False
    by: str = ""
    reason: str = ""
    waived: dict[str, Control] = Field(default_factory=dict)
    approved: dict[str, str] = Field(default_factory=dict)
    """These six are what people have said about this rollout, and last until the spec is met."""
    recovering: list[Workload] = Field(default_factory=list)
    """The workloads that its removals have evicted, until they have recovered."""
    spec: GroupSpec | None = None
    """The spec given to `offramp rollout`, kept until it is met. A NodeGroup overrides it."""
    object_uid: str = ""
    selector: str | None = None
    """The selector that produced `nodes`. It is None until the group has adopted its Nodes."""
    nodes: dict[str, RecordedNode] = Field(default_factory=dict, alias="fleet")
    leaving: dict[str, Leaving] = Field(default_factory=dict)
    rebooting: dict[str, Rebooting] = Field(default_factory=dict)
    """These three are keyed by Node UID."""
    joining: dict[str, Joining] = Field(default_factory=dict)
    """The key is the name that Offramp gave the machine."""
    unconfirmed: str = ""
    """Describes an outside change to the group's Nodes, which a user must confirm with `resume`."""
    stopped: str = ""
    """If set, the reason why the group starts nothing until `resume`."""
    paused: bool = False
    confirmation: Confirmation | None = None
    confirmed_deletions: list[str] = Field(default_factory=list)
    size_before: int = 0
    """The group's size when it last matched its spec."""
    hooks_due: bool = Field(False, alias="gateDue")
    """True if a machine has left since the between-nodes hooks last passed."""
    departures: int = 0
    """Counts the machines that have left, so that hooks started before the last one are ignored."""
    addons_due: bool = False
    """True from when the cluster's settings got a new version until the addons have it too."""
    repair: RepairMemory = Field(default_factory=RepairMemory)
    hook_blocker: Blocker | None = None
    released: list[str] = Field(default_factory=list)

    def children(self) -> dict[str, Leaving | Joining | Rebooting]:
        """Returns the removals, additions and reboots, keyed by workflow ID."""
        entries: list[Leaving | Joining | Rebooting] = [
            *self.leaving.values(),
            *self.joining.values(),
            *self.rebooting.values(),
        ]
        return {entry.request.workflow_id: entry for entry in entries}

    def resumed(self, seen: Confirmation) -> "GroupRecord":
        return self.but(paused=False, stopped="", confirmation=seen)

    def after_hooks_passed(self) -> "GroupRecord":
        return self.but(hooks_due=False, hook_blocker=None, released=[])

    def after_abort_of(self, target: str, why: str) -> "GroupRecord":
        own = [each for each in self.leaving.values() if each.request.target == target]
        if any(each.interrupted or each.called_off for each in own):
            return self  # The group knows of it already, and may have been resumed since.
        # A group that is doing nothing has nothing to stop.
        return self.but(stopped=why) if own or self.run else self

    def room_for(self, template: object = None) -> int:
        """Returns how many more children fit in the record. The rest are planned as these end."""
        rest = len(self.model_dump_json(exclude_none=True, exclude={"nodes", "confirmation"}))
        whole = len(self.model_dump_json(exclude_none=True))
        # A large record is stored compressed, and the lists of Nodes then leave room for children.
        free = _MAX_RECORD_BYTES - min(whole, rest + _MAX_RECORD_BYTES // 2)
        fit = free // (_BYTES_PER_CHILD + len(json.dumps(template)))
        return max(fit, 0 if self.children() else 1)
