"""EKS, GKE and AKS. Their control planes and etcd are out of sight, so every Node is a worker."""

from offramp.distributions.distribution import Distribution, Signs
from offramp.model.distribution import DistributionFacts


def _facts(name: str, pool: str) -> DistributionFacts:
    remedy = f"Upgrade or resize its {pool} with the cloud's own tool, or use a command provider."
    return DistributionFacts(name, left_to_the_cloud=remedy, looks_after=())


class _Managed(Distribution):
    """EKS Anywhere and the like have such a version too, and a control plane of their own."""

    def matches(self, signs: Signs) -> bool:
        return not signs.control_plane and self._shows(signs)

    def _shows(self, signs: Signs) -> bool:
        return any(f"-{self.facts}{end}" in signs.server_version for end in "-.")


class Eks(_Managed):
    facts = _facts("eks", "node group")


class Gke(_Managed):
    facts = _facts("gke", "node pool")


class Aks(_Managed):
    facts = _facts("aks", "node pool")

    def _shows(self, signs: Signs) -> bool:
        return any("kubernetes.azure.com/cluster" in node.labels for node in signs.workers)
