"""A rollout's memory in the cluster, and the requests for its children."""

import json
from datetime import datetime
from typing import Any

from pydantic import Field

from offramp.model.base import Model, Record, Request
from offramp.model.duration import Duration
from offramp.model.group import GroupSpec
from offramp.model.kinds import ADDITION, ROLLOUT
from offramp.model.node import Machine, RemovalRequest
from offramp.model.status import Blocker

_RECORD_BYTES = 200_000  # Kubernetes allows 256 KiB of annotations.
_DECISION_BYTES = 1500


class RolloutRequest(Request):
    """Only a name: the spec is read from the cluster, where Kubernetes guards it."""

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
    operation_id: str
    machine: Machine
    provider: str
    template: dict[str, Any] = Field(default_factory=dict)
    labels: dict[str, str] = Field(default_factory=dict)
    exact_version: bool = False
    """A Node of another version is a failed join, or it would be replaced for ever."""
    min_ready: Duration
    join_timeout: Duration
    reason: str = ""

    @property
    def workflow_id(self) -> str:
        return self.kind.workflow_id(self.cluster, self.machine.node)

    @property
    def summary(self) -> str:
        return f"Add {self.machine.node}: {self.reason}"


class RecordedNode(Model):
    """A Node that the group has adopted or made."""

    name: str
    template_hash: str = Field(alias="stamp")
    newcomer: bool = False
    """Made since the group was last at rest."""
    member_id: str | None = None
    machine: Machine | None = None
    """Kept for control planes, to clear up after a Node that vanishes."""


class ChildEntry(Model):
    """A decision, written down before its workflow starts so that no retry makes another."""

    earlier_run: str = ""
    """The run that had the workflow's id before, which must not be taken for ours."""
    ended: bool = False
    """Its workflow closed with the work undone, or was told to. `resume` starts it again."""


class Leaving(ChildEntry):
    request: RemovalRequest


class Joining(ChildEntry):
    request: AdditionRequest
    members_before: list[str] | None = None
    """etcd's members before the join, to tell which one it added. None without etcd."""
    decided_at: datetime | None = None
    asked: bool = False
    """A call to create may have been made whose answer is unknown."""
    created: bool = False
    node: str
    provider_id: str = Field("", alias="providerID")
    node_uid: str | None = None
    failed: str = ""


class Confirmation(Model):
    """What a person saw, or could have seen, on confirming a plan or sending `resume`."""

    selector: str
    nodes: list[str]
    deleted: list[str]


class GroupRecord(Record):
    name: str
    run: str = ""
    """The first run ID of the rollout that owns the group, while it has work to do."""
    await_shutdown: bool | None = None
    spec: GroupSpec | None = None
    """Given to `offramp rollout`, and kept until it is met. A NodeGroup object wins over it."""
    object_uid: str = ""
    selector: str | None = None
    """The selector under which `nodes` was gathered. None before adoption."""
    nodes: dict[str, RecordedNode] = Field(default_factory=dict, alias="fleet")
    """By Node UID."""
    leaving: dict[str, Leaving] = Field(default_factory=dict)
    """By Node UID."""
    joining: dict[str, Joining] = Field(default_factory=dict)
    """By the name that Offramp gave."""
    unconfirmed: str = ""
    """What changed the group's Nodes from outside. Acting on that needs `resume`."""
    stopped: str = ""
    """Why nothing starts until `resume`."""
    paused: bool = False
    confirmation: Confirmation | None = None
    confirmed_deletions: list[str] = Field(default_factory=list)
    size_before: int = 0
    """The group's size when it was last at rest."""
    hooks_due: bool = Field(False, alias="gateDue")
    """A machine has left since the between-nodes hooks last passed."""
    departures: int = 0
    """How many machines have left. Hooks that began before the last one left prove nothing."""
    hook_blocker: Blocker | None = None
    released: list[str] = Field(default_factory=list)

    def children(self) -> dict[str, Leaving | Joining]:
        """By the id of the workflow that carries each out."""
        entry: list[Leaving | Joining] = [*self.leaving.values(), *self.joining.values()]
        return {each.request.workflow_id: each for each in entry}

    def resumed(self, seen: Confirmation) -> "GroupRecord":
        return self.but(paused=False, stopped="", confirmation=seen)

    def after_hooks_passed(self) -> "GroupRecord":
        return self.but(hooks_due=False, hook_blocker=None, released=[])

    def after_abort_of(self, target: str, why: str) -> "GroupRecord":
        if any(each.ended for each in self.leaving.values() if each.request.target == target):
            return self  # The group has stopped for it already, and may have been resumed since.
        return self.but(stopped=why)

    def room_for(self, template: object = None) -> int:
        """How many more decisions it can hold. The rest are made as these finish."""
        free = _RECORD_BYTES - len(self.model_dump_json(exclude_none=True))
        fit = free // (_DECISION_BYTES + len(json.dumps(template)))
        return max(fit, 0 if self.leaving or self.joining else 1)
