"""The records that give one operation exclusive use of a node or of a cluster-wide lock."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from offramp.model.base import Model, Record
from offramp.model.controls import Control
from offramp.model.kinds import KINDS
from offramp.model.limits import AppliedLimits, Limits
from offramp.model.maintenance import BatchRef, MaintenanceState
from offramp.model.node import Victim, Workload
from offramp.model.policy import Per


class DrainState(Model):
    """The operator's limits and the drain's start time, copied to the claim for a later run."""

    at: datetime | None = None
    """When the workflow made this copy. An older copy never replaces a newer one."""
    limits: Limits = Limits()
    set_by: dict[str, Control] = Field(default_factory=dict)
    timeout_start: datetime | None = Field(None, alias="clock")
    paused_at: datetime | None = None


class Protections(Model):
    """The settings that protect a node, as they were when its operation was admitted."""

    holds_local_data: bool
    heeds_annotations: bool
    awaits_recovery: bool
    heeds_cordons: bool
    stops_api_server: bool
    approval: Per | None = None


class Permit(Model):
    """What one run's checks before a disruption remember, from one to the next."""

    asked_at: datetime
    is_given: bool = False
    """True from when the node may begin, until it is given back."""
    limits: AppliedLimits = AppliedLimits()
    approved: str = ""
    """The digest of what a second person has approved for this node."""
    released_gates: list[str] = Field(default_factory=list)
    beyond_limits: bool = False
    """True if a person has let it pass the limits of other operations."""
    member_down_since: datetime | None = None
    member_was_healthy: bool = False


class Claim(Record):
    """Gives a node to one operation, and holds what must outlive that operation's workflow.

    Each field is written before the change that it describes. A node has at most one claim,
    whatever its purpose.
    """

    format: int = 2
    """Release 0.1 would take any claim for a removal, so it must refuse this format."""
    purpose: Literal["removal", "maintenance"] = "removal"
    """The kind of operation that has the node. Format 1 lacks this key."""
    operation_id: str
    victim: Victim
    voters_after: int = 0
    run: str = ""
    """The first run ID of the workflow that owns the claim. No other may act on the node."""
    by: str = ""
    request_uid: str = ""
    """The UID of the NodeRequest object that its run was started for."""
    protections: Protections | None = None
    """None in a claim of release 0.1 or 0.2."""
    is_repair: bool = False
    is_fenced: bool = False
    """True if Offramp may have put the out-of-service taint on the Node."""
    is_rollback: bool = False
    """True if it removes what a failed join has left."""
    awaits_permission: bool = False
    """True while the node has no place among those that may be out."""
    permit: Permit | None = None
    """None in a claim of release 0.1 or 0.2."""
    max_unavailable: int | None = None
    """If one command removes several nodes, how many it lets be out at once."""
    any_time: bool = False
    """True if the windows do not apply, because a person has said so."""
    drain: DrainState | None = None
    cordoned: bool = False
    left_load_balancers: bool = Field(False, alias="excluded")
    """These two are true only if Offramp made the change, and so may undo it."""
    cordoned_at: datetime | None = None
    recordons: int = 0
    """How many times the node was found uncordoned, and was cordoned again."""
    workloads: list[Workload] = Field(default_factory=list)
    """These are recorded only if their recovery is to be awaited."""
    local_data: list[str] = Field(default_factory=list)
    """What pods kept on the host's disks. Once they are evicted, nothing else shows it."""
    drained: bool = False
    returning: list[str] = Field(default_factory=list)
    """The UIDs of controllers whose pods the drain left, because they kept coming back."""
    evicted_owners: list[str] = Field(default_factory=list)
    """The UIDs of the controllers whose pods it has evicted."""
    volumes_left: list[str] | None = None
    """The volumes that were still attached when the drain ended."""
    committed: bool = False
    """True past a removal's point of no return, or once a maintenance may have touched the host."""
    member_gone: bool = False
    is_attended: bool = False
    """True if a person has undertaken to stop the API server, should Offramp be unable to."""
    stops_itself: bool = False
    """True if a pod, or the distribution, stops the API server when the member goes."""
    aborting: bool = False
    maintenance: MaintenanceState | None = None
    """A removal that takes over from a maintenance keeps this, in case it is aborted."""

    @property
    def is_maintenance(self) -> bool:
        return self.purpose == "maintenance"

    @property
    def is_waiting(self) -> bool:
        """True while its node is still in service, perhaps for days."""
        return self.awaits_permission and self.cordoned_at is None

    @property
    def has_begun(self) -> bool:
        return bool(self.cordoned_at and (self.permit is None or self.permit.is_given))

    @property
    def is_unproved(self) -> bool:
        """Whether work on the host has left the node out, so that it must stay cordoned."""
        return self.maintenance is not None and self.maintenance.is_unproved

    @property
    def batch(self) -> BatchRef | None:
        ref = self.maintenance.batch if self.maintenance and self.is_maintenance else None
        return ref if ref and ref.is_parent else None

    @property
    def chosen_by_group(self) -> str | None:
        """A group is the parent only of what it has started itself."""
        return self.victim.group if self.by == f"group/{self.victim.group}" else None

    def workflow_id(self, cluster: str) -> str:
        return KINDS[self.purpose].workflow_id(cluster, self.victim.target)


class Place(Model):
    operation_id: str
    has_limit: bool = False
    """True if its operation has a maxUnavailable, which others must then look up."""


class Places(Record):
    """The nodes that operations have out. All write this one record, so two cannot both take the
    last place.
    """

    taken: dict[str, Place] = Field(default_factory=dict)
    """The keys are the operations' targets."""


class Holder(Record):
    """The operation that holds a cluster-wide lock."""

    server: str
    workflow_id: str
    run: str
    operation_id: str
    target: str


class Inquiry(Record):
    """Asks the Offramp services of all Temporal servers whether a run is still open."""

    target: str
    run: str
    workflow_id: str = ""
    is_open: bool | None = None
    """The Offramp service whose Temporal server knows the run sets this."""
    where: str = ""


class Spare(Record):
    """A spare host that was taken for a new machine. It is written before the host is touched."""

    host: str
    node: str
    operation_id: str
    free: bool = False
    """True once the host has been reset, so that it may be taken again."""


class HeartbeatRequest(Record):
    """Asks whichever replica runs an activity of this run to send a heartbeat now."""

    run: str
