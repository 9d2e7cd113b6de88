"""The list of distributions, and which of them a cluster runs."""

from collections.abc import Iterable, Mapping

from offramp.distributions.distribution import Distribution, Signs
from offramp.distributions.k0s.distribution import K0s
from offramp.distributions.kubeadm.distribution import Kubeadm, Kubespray
from offramp.distributions.kubeadm.host_checks import HostChecks
from offramp.distributions.kubeadm.host_steps import KubeadmSteps
from offramp.distributions.managed.distribution import Aks, Eks, Gke
from offramp.distributions.rancher.distribution import K3s, Rke2
from offramp.distributions.talos.distribution import Talos
from offramp.hosts.steps import HostSteps
from offramp.model.host_provider import HostProviderConfig
from offramp.model.upgrade import HostFacts
from offramp.rules.topology import Topology
from offramp.work.upgrade.checks import UpgradeChecks


class Unknown(Distribution):
    """Under a control plane that somebody else runs, workers have often joined by kubeadm."""

    def matches(self, signs: Signs) -> bool:
        return True

    def host_steps(self, options: HostProviderConfig) -> HostSteps:
        return KubeadmSteps(self.facts, options, self.kube)

    async def check_hosts(
        self, checks: UpgradeChecks, hosts: Mapping[str, HostFacts | None], topology: Topology
    ) -> None:
        HostChecks(checks).hosts(hosts, topology.control_plane)


DISTRIBUTIONS = (K3s, Rke2, K0s, Talos, Kubespray, Kubeadm, Eks, Gke, Aks, Unknown)
"""The first that matches is taken, so the less particular come later."""


def detect(distributions: Iterable[Distribution], signs: Signs) -> Distribution:
    return next(each for each in distributions if each.matches(signs))
