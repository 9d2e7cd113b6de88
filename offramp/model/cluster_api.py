"""The facts about Cluster API's objects that decisions need, the same for both API versions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from offramp.model.kubernetes import Owner
from offramp.model.limits import Limits
from offramp.model.selector import Selector

PRE_DRAIN_HOOK = "pre-drain.delete.hook.machine.cluster.x-k8s.io/offramp"
PRE_TERMINATE_HOOK = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/offramp"
ABORTED = "offramp.dev/aborted"
NODE_FINALIZER = "offramp.dev/machine"
PAUSED = "cluster.x-k8s.io/paused"
EXCLUDE_DRAIN = "machine.cluster.x-k8s.io/exclude-node-draining"
EXCLUDE_VOLUMES = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"


@dataclass(frozen=True, slots=True)
class ClusterApiObject:
    """A Machine, or one of its owners."""

    kind: str
    name: str
    uid: str
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    owner: Owner | None = None
    deleted: datetime | None = None
    limits: Limits = field(default_factory=Limits)
    cluster: str = ""
    provider_id: str = ""
    node: str = ""
    deleting_reason: str = ""
    """The reason on its Deleting condition."""
    deleting_message: str = ""

    @property
    def control_plane(self) -> bool:
        return "cluster.x-k8s.io/control-plane" in self.labels

    @property
    def pool(self) -> str:
        return self.labels.get("cluster.x-k8s.io/deployment-name", "")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True, slots=True)
class ClusterApiCluster:
    labels: Mapping[str, str] = field(default_factory=dict)
    paused: bool = False
    deleting: bool = False


@dataclass(frozen=True, slots=True)
class DrainRule:
    """A MachineDrainRule. An empty list of selector pairs matches everything."""

    name: str
    behavior: str
    order: int = 0
    machines: tuple[tuple[Selector, Selector], ...] = ()
    """Pairs of a Machine's selector and a Cluster's."""
    pods: tuple[tuple[Selector, Selector], ...] = ()
    """Pairs of a pod's selector and a Namespace's."""
