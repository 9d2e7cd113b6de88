"""Whether etcd can go to the minor version that comes with a version of Kubernetes."""

from offramp.model.version import Version
from offramp.model.wording import join_some
from offramp.rules.group.version_skew import api_server_versions
from offramp.rules.topology import Topology

# By etcd's minor: the minor of Kubernetes with which the distributions bring it, and the
# version that every member needs first. Before 3.5.26, removed members can come back in 3.6.
_COMES_WITH = {6: 34, 7: 37}
_NEEDS_FIRST = {6: Version(3, 5, 26), 7: Version(3, 6, 11)}
_ADVISED_FIRST = {6: Version(3, 5, 32)}


def why_etcd_cannot_follow(topology: Topology, target: Version) -> str | None:
    """The one check for an upgrade in place, for each step of --via, and for a rollout."""
    if (minor := _minor_it_goes_to(topology, target)) is None or not _is_certain(topology):
        return None
    needed = _NEEDS_FIRST[minor]
    needs = f"{target} brings etcd 3.{minor}, which needs every member on {needed} or later first"
    if topology.etcd and not topology.etcd.probed:
        remedy = "Give it a provider of type ssh, or etcd.command, in offramp.yaml"
        return f"{needs}, and Offramp has no way to ask them. {remedy}"
    if old := _older_than(topology, needed):
        return f"{needs}, but these are older: {old}. {_remedy(topology, needed)}"
    return None


def doubt_about_etcd(topology: Topology, target: Version) -> str | None:
    """What a plan can only warn of."""
    if (minor := _minor_it_goes_to(topology, target)) is None:
        return None
    needed, advised = _NEEDS_FIRST[minor], _ADVISED_FIRST.get(minor)
    if topology.etcd is None or (not _is_certain(topology) and _older_than(topology, needed)):
        old = _older_than(topology, needed)
        members = f"these are older: {old}" if old else "they could not be asked"
        needs = f"etcd 3.{minor} needs every member on {needed} or later first"
        return f"whether etcd is upgraded too: {needs}, and {members}"
    if advised and _is_certain(topology) and (old := _older_than(topology, advised)):
        return (
            f"whether etcd's v2 API was ever on: if so, 3.{minor} needs {advised} first, and these "
            f"are older: {old}"
        )
    return None


def _minor_it_goes_to(topology: Topology, target: Version) -> int | None:
    """Returns None if etcd keeps its minor, or if a member has the new one, as it must go on."""
    view, settings = topology.etcd, topology.installation
    if settings.has_external_etcd or (view is None and topology.etcd_error is None):
        return None
    running = {v.minor for m in (view.members if view else ()) if (v := Version.read(m.version))}
    servers = [each.minor for each in api_server_versions(topology)] or [target.minor]
    minor = max((etcd for etcd, kube in _COMES_WITH.items() if kube <= target.minor), default=0)
    # If the members cannot be asked, an API server of that version shows that it has begun.
    before = min(servers) if running else max(servers)
    is_new = before < _COMES_WITH.get(minor, 0) or minor - 1 in running
    if tag := settings.pinned_etcd:
        minor, is_new = pinned.minor if (pinned := Version.read(tag)) else 0, True
    return minor if is_new and minor in _NEEDS_FIRST and minor > max(running, default=0) else None


def _is_certain(topology: Topology) -> bool:
    """Other installers choose etcd's version apart from that of Kubernetes."""
    return topology.installation.chooses_etcd or topology.distribution.brings_etcd


def _older_than(topology: Topology, floor: Version) -> str:
    members = topology.etcd.members if topology.etcd else ()
    found = ((member.label, Version.read(member.version)) for member in members)
    return join_some((f"{name} ({v})" for name, v in found if v and v < floor), 5)


def _remedy(topology: Topology, needed: Version) -> str:
    if topology.distribution.brings_etcd:
        return f"First go to a release of {topology.distribution} that has etcd {needed} or later"
    return (
        "On one control-plane host at a time, set the image in /etc/kubernetes/manifests/etcd.yaml "
        f"to gcr.io/etcd-development/etcd:{needed}, and wait until `offramp doctor` shows every "
        "member healthy. etcd goes up one minor version at a time"
    )
