"""The fields of Kubernetes objects that the rules need.

Fields that change constantly, such as heartbeats, are left out, so equal values mean that nothing
relevant has changed. These are plain dataclasses because a plan reads thousands of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from offramp.model.base import LenientEnum
from offramp.model.names import API_SERVER_LABELS, CONTROL_PLANE_LABELS, ZONE_LABEL
from offramp.model.selector import Selector

LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


class Role(LenientEnum):
    CONTROL_PLANE = "ControlPlane"
    WORKER = "Worker"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    created: datetime = LONG_AGO
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    provider_id: str = ""
    system_uuid: str = ""
    boot_id: str = ""
    version: str = ""
    ready: bool = True
    unreachable: bool = False
    ready_since: datetime = LONG_AGO
    cordoned: bool = False
    deletion_timestamp: datetime | None = None
    volumes: tuple[str, ...] = ()
    unusable: str = ""
    """If set, why the Node accepts no ordinary pod even when it is Ready and not cordoned."""
    allocatable: Mapping[str, str] = field(default_factory=dict)
    repelling: tuple["Taint", ...] = ()
    """The taints that keep new pods away."""
    os_image: str = ""
    conditions: tuple[tuple[str, str, datetime], ...] = ()
    """Each is a type, its status, and when that last changed."""
    has_kubelet: bool = True
    """False for a k0s controller that has no Node. Its `boot_id` changes whenever k0s starts."""

    @property
    def terminated_by(self) -> str:
        """The controller that destroys the machine when its Node is deleted, if that is known."""
        return "Karpenter" if "karpenter.sh/termination" in self.finalizers else ""

    @property
    def identity(self) -> str:
        return self.provider_id or self.system_uuid

    @property
    def zone(self) -> str:
        return self.labels.get(ZONE_LABEL, "")

    @property
    def labelled_control_plane(self) -> bool:
        return not self.labels.keys().isdisjoint(CONTROL_PLANE_LABELS)

    @property
    def labelled_api_server(self) -> bool:
        return any(label in self.labels for label in API_SERVER_LABELS)


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Surge:
    """What a pod's annotation says once it has been taken out of its ReplicaSet."""

    replica_set: str
    uid: str
    template_hash: str
    ready: int
    """How many Ready pods the ReplicaSet had, this one included."""


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    name: str
    uid: str
    api_version: str = "apps/v1"


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str = ""
    created: datetime = LONG_AGO
    labels: Mapping[str, str] = field(default_factory=dict)
    owner: Owner | None = None
    phase: str = "Running"
    ready: bool = True
    mirror: bool = False
    critical: bool = False
    empty_dir: bool = False
    host_paths: tuple[str, ...] = ()
    """The hostPath volumes to which it can write files."""
    tolerates_cordon: bool = False
    tolerates_out_of_service: bool = False
    claims: tuple[str, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: datetime | None = None
    """The end of a terminating pod's grace period."""
    start: str = ""
    """This changes whenever the pod's containers start again, or it becomes Ready again."""
    terminating_since: datetime | None = None
    unschedulable: str = ""
    """If set, the scheduler's reason for finding no node."""
    protected_by: str = ""
    protected_until: datetime | None = None
    """The annotation with which the pod asks not to be disturbed, and when that ends, if ever."""
    wants_surge: bool | None = None
    surge: Surge | None = None
    device_ids: tuple[str, ...] = ()
    """What identifies its inline volumes in the names of a Node's attached volumes."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


@dataclass(frozen=True, slots=True)
class Budget:
    namespace: str
    name: str
    selector: Selector | None
    allowed: int = 0
    healthy: int = 0
    desired: int = 0
    expected: int = 0
    current: bool = True
    """False while the PodDisruptionBudget's status lags behind its spec."""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def covers(self, pod: Pod) -> bool:
        if pod.namespace != self.namespace or self.selector is None:
            return False
        return self.selector.matches(pod.labels)


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    claim: str = ""
    device: str = ""
    """The volume's name in a Node's status.volumesAttached."""
    affinity: tuple[Selector, ...] = ()
    host_path: str = ""
    """If set, its data is at this path on whichever node its pod runs on."""
    device_id: str = ""
    """For a volume of an in-tree driver, the part of that name that identifies it."""


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    node: str
    volume: str
    attached: bool
    handle: str = ""
    """For an inline volume, which has no PersistentVolume, its ID."""


@dataclass(frozen=True, slots=True)
class StaticPod:
    """A control-plane component, as its mirror pod describes it."""

    component: str
    name: str
    node: str
    ready: bool
    container: str = ""
    image: str = ""
    flags: Mapping[str, str] = field(default_factory=dict)

    @property
    def tag(self) -> str:
        return self.image.partition("@")[0].rpartition(":")[2]
