"""The Kubernetes resources that Offramp uses, and their API paths."""

from dataclasses import dataclass
from urllib.parse import quote

from offramp.model.group import API_GROUP, API_VERSION


@dataclass(frozen=True)
class Resource:
    api: str
    plural: str
    optional: bool = False
    """True for a custom resource, which is treated as empty if its CRD is not installed."""

    def path(self, name: str = "", namespace: str = "", subresource: str = "") -> str:
        root = "/api/v1" if self.api == "v1" else f"/apis/{self.api}"
        scope = ("namespaces", namespace) if namespace else ()
        parts = (*scope, self.plural, name, subresource)
        return root + "".join(f"/{quote(part, safe='')}" for part in parts if part)


ROOT_CA = "kube-root-ca.crt"
NODES = Resource("v1", "nodes")
PODS = Resource("v1", "pods")
NAMESPACES = Resource("v1", "namespaces")
EVENTS = Resource("v1", "events")
CONFIG_MAPS = Resource("v1", "configmaps")
SECRETS = Resource("v1", "secrets")
VOLUMES = Resource("v1", "persistentvolumes")
VOLUME_CLAIMS = Resource("v1", "persistentvolumeclaims")
DAEMON_SETS = Resource("apps/v1", "daemonsets")
DEPLOYMENTS = Resource("apps/v1", "deployments")
REPLICA_SETS = Resource("apps/v1", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "statefulsets")
BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
ATTACHMENTS = Resource("storage.k8s.io/v1", "volumeattachments")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "endpointslices")
CLUSTER_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "clusterrolebindings")
LEASES = Resource("coordination.k8s.io/v1", "leases")
DEFINITIONS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
GROUPS = Resource(f"{API_GROUP}/{API_VERSION}", "nodegroups", optional=True)
MAINTENANCE_POLICIES = Resource(GROUPS.api, "maintenancepolicies", optional=True)
NODE_REQUESTS = Resource(GROUPS.api, "noderequests", optional=True)
GRANTS = Resource(GROUPS.api, "grants", optional=True)
APPROVALS = Resource(GROUPS.api, "approvals", optional=True)
SELF_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
POLICIES = Resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicies")
ETCD_MEMBERS = Resource("etcd.k0sproject.io/v1beta1", "etcdmembers", optional=True)
CONTROL_NODES = Resource("autopilot.k0sproject.io/v1beta2", "controlnodes", optional=True)

SYSTEM = "kube-system"
NODE_LEASES = "kube-node-lease"
KUBEADM_CONFIG = "kubeadm-config"
KUBELET_CONFIG = "kubelet-config"
