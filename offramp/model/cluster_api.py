"""The fields of Cluster API objects that the rules need, in one form for both API versions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from offramp.model.config_values import File, Name
from offramp.model.kubernetes import Owner
from offramp.model.limits import Limits
from offramp.model.provider import ProviderConfig
from offramp.model.selector import Selector

PRE_DRAIN_HOOK = "pre-drain.delete.hook.machine.cluster.x-k8s.io/offramp"
PRE_TERMINATE_HOOK = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/offramp"
ABORTED = "offramp.dev/aborted"
NODE_FINALIZER = "offramp.dev/machine"
PAUSED = "cluster.x-k8s.io/paused"
EXCLUDE_DRAIN = "machine.cluster.x-k8s.io/exclude-node-draining"
EXCLUDE_VOLUMES = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"

REMOVE_THEIR_OWN_MEMBERS = ("KubeadmControlPlane", "RKE2ControlPlane", "KThreesControlPlane")


class ClusterApiOptions(ProviderConfig):
    kubeconfig: File | None = Field(None, description="The management cluster's kubeconfig.")
    context: str | None = Field(None, description="The context in that kubeconfig.")
    namespace: Name = Field("default", description="The namespace of the Cluster object.")
    cluster: Name | None = Field(None, description="The name of the Cluster object. It is needed.")
    on_node_delete: bool = Field(False, description="Deleting a worker's Node deletes its Machine.")
    hold_deletions: bool = Field(
        False, description="Offramp drains every Machine that Cluster API deletes."
    )
    remove_etcd_members: bool = Field(
        False, description="Offramp removes etcd members, for a control plane that does not."
    )

    @model_validator(mode="after")
    def _names_a_cluster(self) -> Self:
        if self.cluster is None:
            raise ValueError("cluster, the Cluster object's name, goes with type: cluster-api")
        return self


@dataclass(frozen=True, slots=True)
class ClusterApiObject:
    """A Machine, or one of its owners."""

    kind: str
    name: str
    uid: str
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    owner: Owner | None = None
    deletion_timestamp: datetime | None = None
    limits: Limits = field(default_factory=Limits)
    cluster: str = ""
    provider_id: str = ""
    node: str = ""
    deleting_reason: str = ""
    deleting_message: str = ""
    """The reason and the message come from the object's Deleting condition."""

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
    """Each pair is a Machine selector and a Cluster selector."""
    pods: tuple[tuple[Selector, Selector], ...] = ()
    """Each pair is a pod selector and a Namespace selector."""
