"""k0s runs its control plane outside the kubelet, so a controller need not be a Node."""

from collections.abc import Mapping

from offramp.distributions.distribution import Distribution, Signs
from offramp.distributions.k0s.host_steps import K0sSteps
from offramp.distributions.k0s.members import K0sMembers
from offramp.etcd.member_manager import ListedMember
from offramp.hosts.steps import HostSteps
from offramp.kube.api import Kube
from offramp.kube.kubelets import KubeletServers, nodes_with_a_balancer, published_addresses
from offramp.kube.resources import CONFIG_MAPS, ROOT_CA, SYSTEM
from offramp.kube.rights import K0S_RIGHTS
from offramp.model.control_plane import BACKUP, DEFRAGMENT, RECONFIGURE, RECOVER, RENEW
from offramp.model.distribution import DistributionFacts
from offramp.model.host_provider import HostProviderConfig
from offramp.rules.topology import Endpoint, Topology


class K0s(Distribution):
    facts = DistributionFacts(
        "k0s",
        how_to_stop="as root on {name}, run: k0s stop && k0s reset",
        api_server_unit="k0scontroller",
        members_are_api_servers=True,
        may_stop_before_leaving=True,
        brings_etcd=True,
        looks_after=(BACKUP, DEFRAGMENT, RECOVER),
        how_to_start_again="run: systemctl enable --now k0scontroller",
        own_ways={
            RENEW: "k0s renews them when it starts, so use: offramp reboot --all",
            RECONFIGURE: "Edit each controller's k0s.yaml, and then use: offramp reboot --all",
        },
        releases="https://github.com/k0sproject/k0s/releases/download",
        first_build="k0s.0",
        usual_provider="ssh",
        how_to_move_kubelets=(
            "Set spec.api.externalAddress to a load balancer and join them again, or turn on "
            "nodeLocalLoadBalancing. Offramp can ask a kubelet only if it may get nodes/proxy."
        ),
    )
    rights = K0S_RIGHTS
    members: K0sMembers

    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self.members = K0sMembers(kube)
        self._kubelets = KubeletServers(kube)
        self._authority = ""

    def matches(self, signs: Signs) -> bool:
        return "+k0s" in signs.server_version or self.facts.name in signs.has_controllers

    async def controllers(self) -> list[ListedMember]:
        return await self.members.members()

    async def kubelet_servers(self, topology: Topology) -> Mapping[str, Endpoint | None]:
        nodes = [node for node in topology.nodes if node.ready]
        published = await published_addresses(self.kube)
        addresses = (a for n in nodes if n.name in topology.control_plane for a in n.addresses)
        if published and published.isdisjoint({*topology.peers, *addresses}):
            return {}
        left_out = topology.control_plane | await nodes_with_a_balancer(self.kube)
        return await self._kubelets.of([node for node in nodes if node.name not in left_out])

    async def builds(self) -> Mapping[str, str]:
        return await self.members.versions()

    def host_steps(self, options: HostProviderConfig) -> HostSteps:
        return K0sSteps(self.facts, options, self._read_authority)

    async def _read_authority(self) -> str:
        if not self._authority:
            found = await self.kube.get(CONFIG_MAPS, ROOT_CA, SYSTEM) or {}
            self._authority = found.get("data", {}).get("ca.crt", "")
        return self._authority
