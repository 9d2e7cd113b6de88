"""What a batch was asked for and cannot do. It then ends incomplete, however the rest goes."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from offramp.model.errors import Refused
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.version import is_same_version
from offramp.rules.topology import Topology


def left_out(
    given: MaintenanceInput, names: Collection[str], topology: Topology, builds: Mapping[str, str]
) -> dict[str, str]:
    """`builds` has the whole version of each k0s controller, such as v1.34.3+k0s.1."""
    reasons, version = {}, given.version
    for name in _without_a_node(topology, builds, bool(version)) if given.all_nodes else ():
        if not version:
            reasons[name] = f"it has no Node, and {given.action} needs one"
        elif not is_same_version(builds.get(name, ""), version):
            runs = builds.get(name) or "an unknown version"
            reasons[name] = f"it runs {runs}, and has no Node, which an upgrade needs"
    for node in filter(None, map(topology.node, names)) if version else ():
        reported = builds.get(node.name, node.version)
        if version and is_same_version(node.version, version) and _may_be_behind(reported, version):
            reasons[node.name] = (
                f"its kubelet reports {node.version} for every build, so {version} cannot be proved"
            )
    return {name: why for name, why in reasons.items() if name not in given.exclude}


def _without_a_node(topology: Topology, builds: Mapping[str, str], is_upgrade: bool) -> list[str]:
    """A host that runs only etcd has no Kubernetes to upgrade."""
    names = [name for name in topology.controllers or builds if topology.node(name) is None]
    for member in () if is_upgrade or names else topology.matcher.members:
        with suppress(Refused):
            names += [member.label] * (topology.matcher.node_of(member) is None)
    return names


def _may_be_behind(reported: str, wanted: str) -> bool:
    """No build of k0s comes before +k0s.0."""
    build = wanted.partition("+")[2]
    is_later_build = build.startswith("k0s.") and build != "k0s.0"
    return is_later_build and reported != wanted
