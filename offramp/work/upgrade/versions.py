"""Which version a node has reached, and through which versions it may go."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from offramp.model.kubernetes import Node, Role
from offramp.model.version import Version, is_same_version
from offramp.model.wording import join_some
from offramp.rules.group.version_skew import (
    api_server_version,
    api_server_versions,
    versions,
    why_version_is_unsafe,
    why_workers_wait,
)
from offramp.rules.topology import Topology


def why_not_upgraded(node: Node, topology: Topology, version: str) -> str | None:
    """Either of the two can move without the other."""
    server = api_server_version(topology, node.name)
    if not is_same_version(node.version, version):
        return f"its kubelet reports {node.version or 'no version'}, and not {version}"
    if server and server != Version.read(version):
        return f"its API server runs {server}, and not {version}"
    return None


def has_reached(node: Node, topology: Topology, version: str) -> bool:
    """On the way to a later version, a node may already be past this one."""
    wanted, own = Version.read(version), _own_versions(node, topology)
    return bool(wanted and own and min(own) > wanted) or not why_not_upgraded(
        node, topology, version
    )


def goes_first(name: str, topology: Topology, version: str, configured: str | None) -> bool:
    """Whether this control-plane node is the one that also upgrades the cluster itself.

    `configured` is the version in the cluster's settings, which only that node writes.
    """
    others = [n for n in topology.nodes if n.name in topology.control_plane and n.name != name]
    reached = (api_server_version(topology, n.name) or Version.read(n.version) for n in others)
    is_applied = configured is None or Version.read(configured) == Version.read(version)
    return not (is_applied and Version.read(version) in reached)


def what_is_half_upgraded(topology: Topology) -> list[str]:
    """Says which parts of the cluster are behind its newest API server."""
    if (newest := max(api_server_versions(topology), default=None)) is None:
        return []
    servers = {node.name: api_server_version(topology, node.name) for node in topology.nodes}
    behind = {"API server": [f"{name} ({v})" for name, v in servers.items() if v and v < newest]}
    kubelets = {node.name: v for node in topology.nodes if (v := Version.read(node.version))}
    # A worker's kubelet may well stay a patch behind, as on clusters that others upgrade.
    is_mixed = len(set(kubelets.values())) > 1
    behind["kubelet"] = [
        f"{name} ({v})"
        for name, v in kubelets.items()
        if v < newest and (is_mixed or v.minor < newest.minor or name in topology.control_plane)
    ]
    return [
        f"an API server runs {newest}, but the {part} is older on {join_some(names, 6)}"
        for part, names in behind.items()
        if names
    ]


def why_path_is_unsafe(
    path: Sequence[str], names: Collection[str], topology: Topology
) -> str | None:
    """Follows the named nodes through each version in `path`, the control plane first."""
    moving = [node for node in topology.nodes if node.name in names]
    steps = [version for text in path if (version := Version.read(text))]
    if steps != sorted(set(steps)):
        return f"the versions must rise, and {' → '.join(path)} does not"
    for node in moving:
        if (newest := max(_own_versions(node, topology), default=steps[-1])) > steps[-1]:
            return f"{node.name} runs {newest}, and an upgrade cannot go back to {steps[-1]}"
    planes = [node for node in topology.nodes if node.name in topology.control_plane]
    staying = [node for node in planes if node.name not in names]
    servers = api_server_versions(topology)
    fixed = {v for node in staying for v in _own_versions(node, topology)}
    kubelets = versions(node.version for node in topology.nodes if node.name not in names)
    ours = versions(node.version for node in moving)
    for step in steps if servers else ():
        if len(staying) < len(planes) and step > min(servers):
            old_enough = {each for each in kubelets | ours if each <= step}
            if why := why_version_is_unsafe(Role.CONTROL_PLANE, step, servers, old_enough):
                return why + (", which --via does" if "skips" in why else "")
            servers = fixed | {step}
        has_workers = any(node.name not in topology.control_plane for node in moving)
        if has_workers and (why := why_workers_wait(step, servers)):
            return f"{why}; upgrade the whole control plane first"
        ours = {max(each, step) for each in ours}
    return _why_a_node_skips(moving, steps, topology)


def _why_a_node_skips(
    nodes: Sequence[Node], steps: Sequence[Version], topology: Topology
) -> str | None:
    for node in nodes if topology.distribution.upgrades_one_minor else ():
        own = Version.read(node.version)
        minors = [own.minor, *(step.minor for step in steps if step > own)] if own else []
        if skipped := next((a + 1 for a, b in pairwise(minors) if b > a + 1), None):
            return (
                f"{node.name} runs {own}, and {topology.distribution} takes a node through one "
                f"minor version at a time. Name a version of 1.{skipped} with --via, or replace it"
            )
    return None


def _own_versions(node: Node, topology: Topology) -> set[Version]:
    server = api_server_version(topology, node.name)
    return versions([node.version]) | ({server} if server else set())
