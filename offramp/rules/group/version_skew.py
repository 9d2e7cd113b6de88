"""Kubernetes's version skew policy, checked against the versions that actually run."""

from collections.abc import Collection, Iterable

from offramp.model.group import GroupSpec
from offramp.model.kubernetes import Node, Role
from offramp.model.version import Version, is_same_version
from offramp.rules.topology import Topology


def why_version_is_unsafe(
    role: Role, wanted: Version, api_servers: Collection[Version], kubelets: Collection[Version]
) -> str | None:
    """`kubelets` holds the versions of the kubelets outside the group."""
    oldest, newest = min(api_servers), max(api_servers)
    if wanted.major != oldest.major:
        return f"{wanted} is another major version than the running {oldest}"
    if role is Role.WORKER:
        if newest.minor - wanted.minor > _max_minor_skew(wanted):
            return f"a {wanted} kubelet is too old for the {newest} API server"
        return None
    if wanted.minor > oldest.minor + 1:
        return f"{wanted} skips a minor version: {oldest} runs, so go to 1.{oldest.minor + 1} first"
    # While an old API server still runs, the upgrade is unfinished and may be rolled back.
    if wanted < oldest:
        return f"{wanted} would downgrade the control plane from {oldest}"
    for kubelet in sorted(kubelets):
        if kubelet.minor > wanted.minor:
            return f"a {kubelet} kubelet would be newer than a {wanted} API server"
        if wanted.minor - kubelet.minor > _max_minor_skew(kubelet):
            return f"a {kubelet} kubelet would be too old for {wanted}; upgrade it first"
    return None


def why_workers_wait(wanted: Version, api_servers: Collection[Version]) -> str | None:
    if wanted.minor > (oldest := min(api_servers)).minor:
        return f"a {wanted} kubelet may not be newer than the {oldest} API server"
    return None


def _max_minor_skew(kubelet: Version) -> int:
    return 3 if kubelet.minor >= 25 else 2


def api_server_versions(topology: Topology) -> set[Version]:
    """Reads the static pods' image tags or, without those, the control-plane kubelets' versions."""
    tags = versions(pod.tag for pod in topology.static_pods if pod.component == "kube-apiserver")
    kubelets = versions(n.version for n in topology.nodes if n.name in topology.control_plane)
    return (tags or kubelets) | versions([topology.server_version])


def api_server_version(topology: Topology, node: str) -> Version | None:
    pods = (p for p in topology.static_pods if (p.node, p.component) == (node, "kube-apiserver"))
    return next((Version.read(pod.tag) for pod in pods), None)


def versions(texts: Iterable[str]) -> set[Version]:
    return {version for text in set(texts) if (version := Version.read(text))}


def runs_another_version(spec: GroupSpec, node: Node) -> bool:
    return spec.version is not None and not is_same_version(node.version, spec.version)
