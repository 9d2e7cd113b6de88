"""What a maintenance is asked to do, and what it stores in its node's claim."""

import shlex
from datetime import datetime, timedelta

from pydantic import Field

from offramp.model.base import Model
from offramp.model.config import Phase, RebootPolicy
from offramp.model.control_plane import DEFRAGMENT, RENEW, Reconfiguration
from offramp.model.controls import Return
from offramp.model.duration import Duration
from offramp.model.kinds import MAINTENANCE
from offramp.model.node import MachineRef, NodeRequest
from offramp.model.provider import (
    POWER_ON,
    REBOOT,
    UPGRADE,
)

DRAIN, RETURN, RUN, REMOVE = "drain", "return", "run", "remove"
FENCE = "fence"
GOES_ON_WITHIN = timedelta(hours=12)
"""A command that is repeated later than this means new work, such as the next week's patches."""
_PHRASES = {DEFRAGMENT: "Defragment etcd on", RENEW: "Renew the certificates of"}
HOOK_PHASES = (Phase.PRE_DRAIN, Phase.PRE_ACTION, Phase.POST_ACTION, Phase.BETWEEN_NODES)


class Work(Model):
    """What is done to a node while it is out of service."""

    action: str
    """This is `drain`, `reboot`, `return`, `upgrade`, or the name of an action in offramp.yaml."""
    reboot: RebootPolicy = RebootPolicy.NEVER
    accept_outage: bool = False
    min_ready: Duration = timedelta(0)
    duration: Duration = timedelta(0)
    """How long a drained node is expected to stay out. Zero means that no time was given."""
    on_host: bool = False
    by_power: bool = False
    """True for a reboot by switching the machine off and on."""
    version: str = ""
    """The version that an upgrade goes to."""
    command: str = ""
    """A digest of the action's command, as the plan showed it. Release 0.2 stored none."""
    host_command: list[str] = Field(default_factory=list)
    """The command of `offramp run`, which has no entry in offramp.yaml."""
    drains: bool = True
    """If false, the action runs on a node that is in service. A reboot still drains it first."""
    also: list["Work"] = Field(default_factory=list)
    """Other policies' actions that are due on the node. They run first, in the same drain."""
    is_built_in: bool = False
    """True for Offramp's own work on the control plane. A user's action may have the same name."""
    configuration: Reconfiguration | None = None
    retries: int | None = None
    """How many more times a failed action is tried. With None, there is no end to that."""
    snapshot_place: str = ""
    """Where the plan of an upgrade has said that etcd's snapshot is saved."""
    ignored_checks: list[str] = Field(default_factory=list)
    restart: bool = False
    """If true, what an earlier run has done on the node is done again."""

    @property
    def has_command(self) -> bool:
        """True for one of the user's actions, whatever Offramp later gives its name to."""
        is_own = self.is_built_in or self.action in (DRAIN, REBOOT, RETURN, UPGRADE)
        return bool(self.command) or not is_own

    @property
    def exceptions(self) -> list[str]:
        """The refusals that a person has overridden, as they are recorded."""
        outage = ["went on with an outage accepted"] * self.accept_outage
        return outage + [f"went on without the check {name}" for name in self.ignored_checks]

    def sharing(self, other: "Work") -> "Work":
        """Adds another policy's reboot or action. One reboot, at the end, serves both."""
        reboot = max(self.reboot, other.reboot, key=list(RebootPolicy).index)
        is_new = other.has_command and other.action not in (w.action for w in (self, *self.also))
        return self.but(reboot=reboot, also=[*self.also, *[other] * is_new])

    def part(self, step: str) -> "Work":
        return next((each for each in self.also if each.action == step), self)

    def describe(self, nodes: str) -> str:
        if self.also:
            others = " and ".join(each.action for each in self.also)
            return f"{self.but(also=[]).describe(nodes)}, with {others}"
        if self.is_built_in and self.action in _PHRASES:
            return f"{_PHRASES[self.action]} {nodes}"
        if self.action == UPGRADE:
            return f"Upgrade {nodes} to {self.version}"
        if self.has_command:
            what = f"`{shlex.join(self.host_command)}`" if self.host_command else self.action
            return f"Run {what} on {nodes}" + " without a drain" * (not self.drains)
        if_needed = " if needed" if self.reboot is RebootPolicy.IF_NEEDED else ""
        return f"{self.action.capitalize()} {nodes}{if_needed}"


class BatchRef(Model):
    name: str
    node_uid: str
    """The batch knows the node by this UID, even if its Node has been registered again."""
    is_parent: bool = True
    """False once a command has taken the node up. The batch is then only told how it fared."""


class MaintenanceRequest(NodeRequest):
    kind = MAINTENANCE

    work: Work
    batch: BatchRef | None = None
    returned: Return | None = None
    """This is set if the request comes from `offramp return`."""

    @property
    def is_unattended(self) -> bool:
        return bool(self.group or self.batch or self.request_uid)

    @property
    def summary(self) -> str:
        return self.work.describe(self.target) + (f": {self.reason}" if self.reason else "")


class HostWork(Model):
    """A reboot or an action that may have begun. It is stored before it is started."""

    attempt: int = 1
    started_at: datetime
    location: str = ""
    """If set, only the Offramp service with this location can read the result."""
    ended_at: datetime | None = None
    done: bool = False
    failed: bool = False
    result: str = ""
    """These two describe the latest attempt that has ended."""
    failures: int = 0
    """How many attempts have failed since a person last asked for this work."""
    released: bool = False
    """True if a person said to go on, although the work had not succeeded."""


class NodePod(Model):
    """A DaemonSet's pod or a static pod, as it was before the work on its host."""

    namespace: str
    name: str
    """The name of the DaemonSet, or of the static pod."""
    is_static: bool = False
    was_ready: bool = True


class MaintenanceState(Model):
    work: Work
    batch: BatchRef | None = None
    labels: list[str] = Field(default_factory=list)
    annotations: list[str] = Field(default_factory=list)
    machine: MachineRef | None = None
    """Offramp added these labels and annotations, and annotated this Machine."""
    host_work: dict[str, HostWork] = Field(default_factory=dict)
    boot_id: str = ""
    pod_starts: dict[str, str] = Field(default_factory=dict)
    """The boot ID, and when each DaemonSet pod and static pod started, before the host's work."""
    node_pods: list[NodePod] = Field(default_factory=list)
    attempts_before: int = 0
    """How many attempts earlier work has made. A host runs each number only once."""
    out_since: datetime | None = None
    left_at: datetime | None = None
    """When a run last ended and left the node out of service."""
    expected_since: datetime | None = None
    """When Offramp began to wait for the node to come back."""
    heartbeat: datetime | None = None
    """The kubelet's last heartbeat at that time."""
    uncordoned_at: datetime | None = None
    rebooted: bool = False
    not_done: str = ""
    """If the node was put back without its work, the reason."""
    skips_drain: bool = False
    """True if a repair found the kubelet dead, so that no pod could have been stopped."""
    first: bool = False
    """True if this node is the one on which an upgrade also upgrades the cluster itself."""
    snapshot: str = ""
    well_since: datetime | None = None
    well_pods: str = ""
    """Since when an upgraded node has passed its proof, and a digest of its static pods then."""

    @property
    def is_upgraded(self) -> bool:
        return UPGRADE in self.host_work and self.host_work[UPGRADE].done

    @property
    def must_reboot(self) -> bool:
        return REBOOT in self.host_work or POWER_ON in self.host_work

    @property
    def is_unproved(self) -> bool:
        """True from when the host may have been touched, until the node is put back."""
        return bool(self.out_since and not self.uncordoned_at)
