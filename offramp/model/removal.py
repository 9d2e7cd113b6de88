"""A removal: what is asked, whom it pins, and what it records in the cluster."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from offramp.model.base import Model, Record, Request
from offramp.model.cluster import Node, Role
from offramp.model.controls import Control
from offramp.model.limits import Limits
from offramp.model.names import removal_id


class Step(StrEnum):
    """In the order in which they run."""

    ADMIT = "admit"
    TRANSFER_LEADERSHIP = "transfer-leadership"
    PRE_DRAIN_HOOKS = "pre-drain-hooks"
    DRAIN = "drain"
    DETACH_VOLUMES = "detach-volumes"
    PRE_TERMINATE_HOOKS = "pre-terminate-hooks"
    REMOVE_ETCD_MEMBER = "remove-etcd-member"
    DESTROY_MACHINE = "destroy-machine"
    DELETE_NODE = "delete-node"
    AWAIT_SHUTDOWN = "await-shutdown"


class Power(StrEnum):
    RUNNING = "running"
    OFF = "off"
    ABSENT = "absent"
    UNKNOWN = "unknown"


class Machine(Model):
    """What providers and hooks are told about a machine."""

    node: str
    provider_id: str = Field("", alias="providerID")
    system_uuid: str = Field("", alias="systemUUID")
    role: Role = Role.WORKER
    version: str = ""
    zone: str = ""
    addresses: list[str] = Field(default_factory=list)

    @property
    def identity(self) -> str:
        return self.provider_id or self.system_uuid

    @staticmethod
    def of(node: Node, role: Role) -> "Machine":
        return Machine(
            node=node.name,
            provider_id=node.provider_id,
            system_uuid=node.system_uuid,
            role=role,
            version=node.version,
            zone=node.zone,
            addresses=list(node.addresses),
        )


class MachineRef(Model):
    """A Cluster API Machine."""

    name: str
    uid: str
    member_is_ours: bool = False
    """Its control plane provider leaves the etcd member for us to remove."""


class Victim(Model):
    """A machine, its Node and its member. Either of the last two may be absent."""

    target: str
    machine: Machine
    node_uid: str | None = None
    member_id: str | None = None
    provider: str | None = None
    group: str | None = None
    owner: MachineRef | None = None

    @property
    def name(self) -> str:
        return self.machine.node

    @property
    def control_plane(self) -> bool:
        return self.machine.role is Role.CONTROL_PLANE


class Expected(Model):
    """What the plan showed. The worker refuses to do anything else."""

    cluster_uid: str | None = None
    node_uid: str | None = None
    member_id: str | None = None
    voters_after: int | None = None
    hooks: list[str] = Field(default_factory=list)
    abandoned_run: str | None = None
    """An earlier run that the command has already found to be over."""


class RemovalRequest(Request):
    target: str
    provider: str | None = None
    """None takes the group's or the worker's default; empty leaves the machine on."""
    limits: Limits = Limits()
    expected: Expected = Field(default_factory=Expected)
    by: str = ""
    reason: str = ""
    chosen_because: str = ""
    group: str | None = None
    machine: Machine | None = None
    """For a member whose Node is gone: the machine that its group remembers."""
    successors: list[str] = Field(default_factory=list)
    """Member IDs that should take leadership, best first."""
    after: str | None = None
    """A workflow that goes first."""
    owner_uid: str | None = None
    """Set by the controller: the Cluster API Machine that is to leave."""
    hold: str = ""
    """Why it must wait for `resume` before it changes anything."""
    await_shutdown: bool | None = None
    """None leaves it to the service's configuration."""

    @property
    def is_patient(self) -> bool:
        """Nobody is at a terminal to hear a refusal, so what may pass is waited out."""
        return bool(self.group or self.owner_uid)

    @property
    def workflow_id(self) -> str:
        return removal_id(self.cluster, self.target)

    @property
    def summary(self) -> str:
        return f"Remove {self.target}" + (f": {self.reason}" if self.reason else "")


class DrainState(Model):
    """The operator's limits and the drain's clock, copied to the record for a later run."""

    at: datetime | None = None
    """When the workflow made this copy. An older one never replaces it."""
    limits: Limits = Limits()
    set_by: dict[str, Control] = Field(default_factory=dict)
    clock: datetime | None = None
    paused_at: datetime | None = None


class RemovalRecord(Record):
    """What must outlive a terminated workflow. Each field is written before its effect."""

    operation_id: str
    victim: Victim
    voters_after: int = 0
    run: str = ""
    """The first run ID of the workflow that owns this removal. No other may have an effect."""
    by: str = ""
    drain: DrainState | None = None
    cordoned: bool = False
    excluded: bool = False
    """These two are true only if the change is ours to undo."""
    cordoned_at: datetime | None = None
    drained: bool = False
    returning: list[str] = Field(default_factory=list)
    """The UIDs of controllers whose pods the drain left, because they kept coming back."""
    volumes_left: list[str] | None = None
    """The volumes that were still attached when the drain ended."""
    committed: bool = False
    """Past the point of no return."""
    member_gone: bool = False
    aborting: bool = False


class Holder(Record):
    """Who holds one of the cluster's locks."""

    server: str
    workflow_id: str
    run: str
    operation_id: str
    target: str


class Inquiry(Record):
    """Asks every Temporal server's Offramp service whether it still has a run."""

    target: str
    run: str
    is_open: bool | None = None
    """Set by the service whose Temporal server knows the run."""
    where: str = ""
