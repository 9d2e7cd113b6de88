"""What an operation on one node is asked to do, and how it identifies that node."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from offramp.model.base import Model, Request
from offramp.model.controls import Control
from offramp.model.kinds import REMOVAL
from offramp.model.kubernetes import Node, Pod, Role
from offramp.model.limits import Limits
from offramp.model.names import Target


class Step(StrEnum):
    """The steps of a removal, and then those that only a maintenance has."""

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
    AWAIT_RECOVERY = "await-recovery"
    OUT_OF_SERVICE = "out-of-service"
    PRE_ACTION_HOOKS = "pre-action-hooks"
    ACT_IN_SERVICE = "act-in-service"
    ACT = "act"
    VERIFY = "verify"
    POST_ACTION_HOOKS = "post-action-hooks"
    UNCORDON = "uncordon"
    SOAK = "soak"
    CORDON = "cordon"
    GIVE_BACK = "give-back"


class MachineState(StrEnum):
    RUNNING = "running"
    OFF = "off"
    ABSENT = "absent"
    UNKNOWN = "unknown"

    @property
    def is_down(self) -> bool:
        return self in (MachineState.OFF, MachineState.ABSENT)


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
    """True if the control plane provider leaves the etcd member for Offramp to remove."""


class Victim(Model):
    """The machine to take out of service, with its Node and etcd member, if it has them."""

    target: str
    machine: Machine
    node_uid: str | None = None
    member_id: str | None = None
    provider: str | None = None
    group: str | None = None
    owner: MachineRef | None = None
    terminated_by: str = ""
    """If set, a controller that destroys the machine when its Node is deleted."""

    @property
    def is_destroyed(self) -> bool:
        """Whether its removal ends the machine, and with it any data on its disks."""
        return bool(self.provider or self.terminated_by)

    @property
    def name(self) -> str:
        return self.machine.node

    @property
    def control_plane(self) -> bool:
        return self.machine.role is Role.CONTROL_PLANE


class Expected(Model):
    """What the plan showed. The Offramp service refuses the request if it finds something else."""

    cluster_uid: str | None = None
    node_uid: str | None = None
    member_id: str | None = None
    voters_after: int | None = None
    hooks: list[str] = Field(default_factory=list)
    restrictions: dict[str, str] = Field(default_factory=dict)
    """If the service did not make the plan, the windows, gates and approvals that it assumed."""
    abandoned_run: str | None = None
    """An earlier run that the client has already found to be closed."""


class ForcedPod(Model):
    """A pod that a person has told Offramp to delete, past its budgets."""

    key: str
    uid: str = ""
    at: datetime

    def is_for(self, pod: Pod) -> bool:
        """A pod that has taken the name since is another pod."""
        return pod.key == self.key and (pod.uid == self.uid if self.uid else pod.created <= self.at)


class Workload(Model):
    """A controller that had pods on the node, and how many of all its pods were Ready."""

    namespace: str
    kind: str
    name: str
    uid: str
    ready: int


class NodeRequest(Request):
    """The input that all operations that take a node out of service share."""

    target: str
    provider: str | None = None
    """None means the group's or the service's default provider. Empty leaves the machine on."""
    limits: Limits = Limits()
    expected: Expected = Field(default_factory=Expected)
    by: str = ""
    reason: str = ""
    chosen_because: str = ""
    group: str | None = None
    machine: Machine | None = None
    """The machine that the group recorded for a member whose Node is gone."""
    successors: list[str] = Field(default_factory=list)
    """The IDs of the members that should take over leadership, best first."""
    after: str | None = None
    after_run: str | None = None
    """The ID of a workflow that this one waits for, and the ID of its first run."""
    owner_uid: str | None = None
    """The UID of the Cluster API Machine to remove. The controller sets this."""
    request_uid: str = ""
    """The UID of the NodeRequest object that asks for this."""
    hold: str = ""
    """If set, the reason why it must wait for `resume` before it changes anything."""
    surge: bool = False
    forced_pods: list[ForcedPod] = Field(default_factory=list)
    """A batch passes on those that were forced before this node started."""
    is_repair: bool = False
    waived: dict[str, Control] = Field(default_factory=dict)
    """The gates, and `window`, that do not apply, each with who said so and why."""

    @property
    def requester(self) -> str:
        return self.by

    @property
    def is_unattended(self) -> bool:
        """True if no user would see a refusal, so the operation waits out temporary problems."""
        return bool(self.group or self.owner_uid or self.request_uid)

    @property
    def workflow_id(self) -> str:
        return self.kind.workflow_id(self.cluster, str(Target.parse(self.target)))


class RemovalRequest(NodeRequest):
    kind = REMOVAL

    await_shutdown: bool | None = None
    """None means that the service's configuration decides."""
    max_unavailable: int | None = None
    """If one command removes several nodes, how many it lets be out at once."""

    @property
    def summary(self) -> str:
        return f"Remove {self.target}" + (f": {self.reason}" if self.reason else "")
