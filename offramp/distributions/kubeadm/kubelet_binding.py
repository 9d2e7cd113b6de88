"""What `kubeadm upgrade apply` does to a cluster for a new version, and a join does not."""

from offramp.model.names import KUBELET_BINDING, KUBELET_CLIENT, KUBELET_ROLE
from offramp.model.version import Version
from offramp.rules.group.version_skew import api_server_versions
from offramp.rules.topology import Topology

# By minor, the first patch whose API servers reach the kubelets only through that binding.
_BINDING_FROM = {33: 12, 34: 8, 35: 5, 36: 1}


def needs_kubelet_binding(version: Version) -> bool:
    if version.minor in _BINDING_FROM:
        return version.patch >= _BINDING_FROM[version.minor]
    return version.minor > max(_BINDING_FROM)


def brings_kubelet_binding(wanted: Version, topology: Topology) -> bool:
    """Whether an API server of this version needs the binding, and the old ones do not."""
    servers = api_server_versions(topology)
    return needs_kubelet_binding(wanted) and not all(map(needs_kubelet_binding, servers))


def without_kubelet_binding(version: Version) -> str:
    return (
        f"without the ClusterRoleBinding {KUBELET_BINDING}, a {version} API server can give no "
        "logs and no exec, and Offramp may not create it. Run offramp install, and: kubectl create "
        f"clusterrolebinding {KUBELET_BINDING} --clusterrole={KUBELET_ROLE} --user={KUBELET_CLIENT}"
    )
