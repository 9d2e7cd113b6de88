"""What Offramp asks of a distribution. The defaults are for one that has nothing to add."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from offramp.etcd.member_manager import ListedMember, MemberManager
from offramp.hosts.steps import HostSteps
from offramp.kube.api import Kube
from offramp.kube.rights import Right
from offramp.model.distribution import DistributionFacts
from offramp.model.group import GroupSpec
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Node, StaticPod
from offramp.model.plan import Finding
from offramp.model.upgrade import HostFacts
from offramp.model.version import Version
from offramp.rules.topology import Endpoint, Topology
from offramp.work.upgrade.checks import UpgradeChecks


@dataclass(frozen=True)
class Signs:
    """What detection goes by. A kubelet can report anything, so workers come last."""

    control_plane: Sequence[Node]
    static_pods: Sequence[StaticPod]
    server_version: str
    has_controllers: Collection[str] = ()
    """The names of the distributions whose objects list a machine."""
    workers: Sequence[Node] = ()
    """Only for where nothing shows a control plane."""


class Distribution:
    """One is made for each cluster, so it may remember what it has read."""

    facts: ClassVar[DistributionFacts] = DistributionFacts()
    rights: ClassVar[Sequence[Right]] = ()
    """What Offramp needs on this distribution, beyond what `install` always grants."""
    members: MemberManager | None = None

    def __init__(self, kube: Kube) -> None:
        self.kube = kube

    def matches(self, signs: Signs) -> bool:
        return False

    # What a topology holds.

    async def controllers(self) -> list[ListedMember]:
        """The control-plane machines that its own objects list. Every distribution is asked."""
        return []

    async def with_settings(self, topology: Topology) -> Topology:
        """Adds the endpoint of the control plane, and what else its installer has stored."""
        return topology

    async def kubelet_servers(self, topology: Topology) -> Mapping[str, Endpoint | None]:
        """Where the kubelets reach the API, if one of them might depend on a single machine."""
        return {}

    async def builds(self) -> Mapping[str, str]:
        """Each controller's whole version, if a kubelet reports only a part of it."""
        return {}

    # Work on a host, and an upgrade in place.

    def host_steps(self, options: HostProviderConfig) -> HostSteps:
        return HostSteps(self.facts, options)

    async def configured_version(self) -> str | None:
        """The version in the cluster's own settings, which the first node of an upgrade sets."""
        return None

    async def check_hosts(
        self, checks: UpgradeChecks, hosts: Mapping[str, HostFacts | None], topology: Topology
    ) -> None:
        """Judges what its host steps have found before an upgrade."""
        return

    # A rollout to another version.

    def rollout_warnings(self, spec: GroupSpec, topology: Topology) -> list[Finding]:
        return []

    async def join_obstacle(self, spec: GroupSpec, topology: Topology) -> Finding | None:
        return None

    async def prepare_join(self, version: Version, topology: Topology) -> None:
        """Gives the cluster what a control-plane machine of this version needs from it."""
        return

    async def set_join_version(self, version: Version) -> str:
        """Called if `configured_version` is another. Returns a note of what it has changed."""
        return ""

    async def outdated_addons(self, version: str) -> list[str]:
        return []
