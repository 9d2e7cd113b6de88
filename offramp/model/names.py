"""Names that scripts and stored data rely on: targets, workflow IDs, task queues and labels."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal, Self

from offramp.model.errors import BadInput
from offramp.model.kinds import KINDS, REMOVAL

FINALIZER = "offramp.dev/removal"
REMOVE_FIRST = ("offramp.dev/remove-first", "cluster.x-k8s.io/delete-machine")
OUTDATED_TAINT = "offramp.dev/outdated"
BATCH_TAINT = "offramp.dev/maintenance-to-come"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
NODE_SHUTDOWN = "nodeshutdown"  # That taint's value.
REBOOT_ANNOTATION = "offramp.dev/reboot"
NODE_CONDITIONS = ("MaintenancePlanned", "DrainInProgress", "Drained", "MaintenanceInProgress")
OWN_REASON = "Offramp"  # The reason in the conditions that Offramp has written.
SURGE_ANNOTATION = "offramp.dev/surge"
SURGED_ANNOTATION = "offramp.dev/surged"
TEMPLATE_HASH_LABEL = "pod-template-hash"
HOST_POD_LABELS = {"app.kubernetes.io/name": "offramp-host"}
STANDBY_LABELS = HOST_POD_LABELS | {"app.kubernetes.io/component": "standby"}
STOPS_API_SERVER_LABEL = "offramp.dev/stops-api-server"
DRAIN_LABEL = "cluster.x-k8s.io/drain"
ZONE_LABEL = "topology.kubernetes.io/zone"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
API_SERVER_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
CONTROL_PLANE_LABELS = (*API_SERVER_LABELS, "node-role.kubernetes.io/etcd")
KUBELET_BINDING = "kubeadm:apiserver-kubelet-client"
KUBELET_ROLE, KUBELET_CLIENT = "system:kubelet-api-admin", "kube-apiserver-kubelet-client"
CLUSTER_API_MACHINE = "cluster.x-k8s.io/machine"

OBJECT_NAME = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
PLAIN_NAME = r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,62}$"
_GROUP_PREFIXES = ("group", "nodegroup", "nodegroups", "nodegroup.offramp.dev")
_LONGEST_ID = 255
FLEETS_QUEUE = "offramp/fleets"
"""Every service polls this, for the workflows that belong to no cluster. It has no activities."""


def is_object_name(name: str) -> bool:
    return len(name) <= 253 and re.fullmatch(OBJECT_NAME, name) is not None


@dataclass(frozen=True)
class Target:
    kind: Literal["node", "member", "group", "batch", "etcd", "fleet"]
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        prefix, slash, name = text.strip().rpartition("/")
        kind = prefix.lower() if slash else "node"
        if kind == "member" and re.fullmatch(r"[0-9a-fA-F]{1,16}", name):
            return cls("member", f"{int(name, 16):x}")
        if kind in _GROUP_PREFIXES and is_object_name(name):
            return cls("group", name)
        if kind == "batch" and re.fullmatch(PLAIN_NAME, name):
            return cls("batch", name)
        if kind == "etcd" and re.fullmatch(PLAIN_NAME, name):
            return cls("etcd", name)
        if kind == "fleet" and re.fullmatch(PLAIN_NAME, name):
            return cls("fleet", name)
        if kind in ("node", "nodes") and is_object_name(name):
            return cls("node", name)
        if policy := policy_named(text):
            remedy = f"To hold it, set its spec.paused. Its run is batch/policy-{policy}."
            raise BadInput(f"only status and resume take policy/{policy}", remedy)
        raise BadInput(
            f"{text[:80]!r} is not a target",
            "Give a Node's name (lower case), member/<hex id>, group/<name> or batch/<name>.",
        )

    def __str__(self) -> str:
        return self.name if self.kind == "node" else f"{self.kind}/{self.name}"

    def must_be_a_machine(self) -> None:
        if self.kind == "group":
            remedy = "Scale it with offramp rollout, or name its Nodes."
            raise BadInput(f"{self} is a group", remedy)
        if self.kind == "batch":
            raise BadInput(f"{self} is a batch", "Name its Nodes.")
        if not self.is_machine:
            raise BadInput(f"{self} is not a machine", "Name a Node.")

    @property
    def is_machine(self) -> bool:
        return self.kind in ("node", "member")

    def workflow_id(self, cluster: str) -> str:
        """For a machine, this is the ID of its removal."""
        for kind in KINDS.values():
            if kind.target_prefix == f"{self.kind}/":
                return kind.workflow_id(cluster, self.name)
        return REMOVAL.workflow_id(cluster, str(self))


def policy_named(text: str) -> str | None:
    """A policy is no operation, so `status` and `resume` treat it apart."""
    prefix, _, name = text.strip().partition("/")
    is_policy = prefix.lower().removesuffix(".offramp.dev") in ("policy", "maintenancepolicy")
    return name if is_policy and is_object_name(name) else None


def shortened(workflow_id: str) -> str:
    """Shortens an ID to the 255 characters that Temporal's PostgreSQL and MySQL schemas hold."""
    if len(workflow_id) <= _LONGEST_ID:
        return workflow_id
    suffix = "~" + hashlib.sha256(workflow_id.encode()).hexdigest()[:12]
    return workflow_id[: _LONGEST_ID - len(suffix)] + suffix


def task_queue(cluster: str) -> str:
    """Returns the task queue for workflows and for the short activities that safety depends on."""
    return f"offramp-{cluster}" if cluster else FLEETS_QUEUE


def waits_queue(cluster: str) -> str:
    """Returns the task queue for activities that may hold a worker slot for weeks."""
    return f"offramp-{cluster}/waits"  # Cluster names have no slash, so this cannot collide.
