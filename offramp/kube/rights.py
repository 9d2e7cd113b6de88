"""The RBAC permissions that Offramp needs. `install` grants them and `doctor` checks them."""

from dataclasses import dataclass, replace

from offramp.kube import resources as r
from offramp.kube.api import Kube
from offramp.kube.resources import Resource
from offramp.model.base import Json
from offramp.model.names import KUBELET_BINDING


@dataclass(frozen=True)
class Right:
    resource: Resource
    verbs: str
    why: str
    namespace: str = ""
    subresource: str = ""
    name: str = ""
    optional: bool = False
    """If an optional permission is missing, a plan lists what it cannot read as unknown."""

    @property
    def group(self) -> str:
        return self.resource.api.rpartition("/")[0]

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.resource.plural, self.subresource)))

    def rule(self) -> Json:
        rule = {"apiGroups": [self.group], "resources": [self.path], "verbs": self.verbs.split()}
        return rule | ({"resourceNames": [self.name]} if self.name else {})


READ_API_ENDPOINTS = Right(
    r.ENDPOINT_SLICES,
    "list",
    "see whether k0s's kubelets reach the API through a load balancer",
    "default",
    optional=True,
)
READ_KUBELET_METRICS = Right(r.NODES, "get", "ask a kubelet for its server", subresource="proxy")
"""`install` does not grant this, because it also lets its holder run commands in any pod."""
EXEC_IN_ETCD = Right(r.PODS, "get create", "run etcdctl in etcd's pods", r.SYSTEM, "exec")

WRITE_CONDITIONS = Right(
    r.NODES, "patch", "write a Node's conditions", subresource="status", optional=True
)
K0S_RIGHTS = (
    Right(r.ETCD_MEMBERS, "list get patch delete", "remove k0s controllers"),
    Right(r.CONTROL_NODES, "get delete", "remove k0s controllers"),
    Right(r.CONTROL_NODES, "list patch", "work on k0s controllers that have no Node"),
    Right(r.CONFIG_MAPS, "get", "know a k0s controller's host", r.SYSTEM, name=r.ROOT_CA),
    Right(r.LEASES, "delete", "remove a k0s controller's Lease", r.NODE_LEASES, optional=True),
    READ_API_ENDPOINTS,
)
RIGHTS = (
    Right(r.NAMESPACES, "get", "know the cluster", name=r.SYSTEM),
    Right(r.NAMESPACES, "list watch", "apply a MachineDrainRule's namespaceSelector"),
    Right(r.NODES, "get list watch patch delete", "cordon and delete Nodes"),
    Right(r.PODS, "list watch delete", "follow a drain, and force it at its limit"),
    Right(r.PODS, "create", "evict", subresource="eviction"),
    Right(r.BUDGETS, "list watch", "respect disruption budgets"),
    Right(r.DAEMON_SETS, "get", "tell a DaemonSet's pods from orphans"),
    Right(r.REPLICA_SETS, "get", "see a workload recover after a drain"),
    Right(r.STATEFUL_SETS, "get", "see a workload recover after a drain"),
    Right(r.DEPLOYMENTS, "get", "see whether a pod can be surged", optional=True),
    Right(r.ATTACHMENTS, "list watch", "wait for volumes"),
    Right(r.VOLUMES, "get list", "wait for volumes"),
    Right(r.VOLUME_CLAIMS, "get", "wait for volumes"),
    Right(r.GROUPS, "get list watch patch", "follow NodeGroups"),
    Right(r.GROUPS, "patch", "report on NodeGroups", subresource="status"),
    Right(r.MAINTENANCE_POLICIES, "get list watch", "follow MaintenancePolicies"),
    Right(r.MAINTENANCE_POLICIES, "patch", "report on MaintenancePolicies", subresource="status"),
    Right(r.NODE_REQUESTS, "get list watch patch", "follow NodeRequests"),
    Right(r.NODE_REQUESTS, "patch", "report on NodeRequests", subresource="status"),
    WRITE_CONDITIONS,
    *K0S_RIGHTS,
    Right(r.LEASES, "get list watch create patch delete", "keep locks and records", r.SYSTEM),
    Right(r.LEASES, "get", "see whether a kubelet is alive", r.NODE_LEASES),
    Right(r.EVENTS, "create", "publish Events", "default"),
    Right(
        r.CLUSTER_ROLE_BINDINGS,
        "get",
        "see whether a new kubeadm API server will reach the kubelets",
        name=KUBELET_BINDING,
        optional=True,
    ),
)

READ_KUBEADM_CONFIG = Right(
    r.CONFIG_MAPS,
    "get",
    "see whether kubeadm's controlPlaneEndpoint is one machine",
    r.SYSTEM,
    name=r.KUBEADM_CONFIG,
    optional=True,
)
KUBEADM_RIGHTS = (
    READ_KUBEADM_CONFIG,
    replace(
        READ_KUBEADM_CONFIG,
        verbs="patch",
        why="set the version at which a kubeadm control-plane machine joins",
    ),
    replace(
        READ_KUBEADM_CONFIG,
        verbs="get patch",
        name=r.KUBELET_CONFIG,
        why="read and store the kubelets' configuration",
    ),
)
"""These have a Role of their own, because that ConfigMap sets the control plane's images."""


HOST_POD_RIGHTS = (
    Right(r.PODS, "create get delete", "run work on a host", r.SYSTEM),
    Right(r.PODS, "get create", "ask a host through a pod that runs there", r.SYSTEM, "exec"),
)
SURGE_RIGHT = Right(r.PODS, "get patch", "take a pod out of its ReplicaSet")


async def may_try(kube: Kube, right: Right) -> bool:
    """For an optional right. A service asks first, to keep refusals out of the audit log.

    Anyone else just tries, because asking takes a POST, and a dry run should only read.
    """
    is_service = (await kube.credentials()).is_service_account
    return not (is_service and await missing_verbs(kube, right))


async def missing_verbs(kube: Kube, right: Right) -> list[str]:
    missing = []
    for verb in right.verbs.split():
        attributes = {
            "verb": verb,
            "group": right.group,
            "resource": right.resource.plural,
            "subresource": right.subresource,
            "namespace": right.namespace,
            "name": right.name,
        }
        request = {"metadata": {}, "spec": {"resourceAttributes": attributes}}
        review = await kube.create(r.ACCESS_REVIEWS, request)
        if not review["status"]["allowed"]:
            missing.append(verb)
    return missing
