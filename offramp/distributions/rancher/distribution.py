"""k3s and RKE2, which differ only in their names. Each node has a load balancer of its own."""

from offramp.distributions.distribution import Distribution, Signs
from offramp.distributions.rancher.members import RancherMembers
from offramp.kube.api import Kube
from offramp.model.distribution import DistributionFacts


def _facts(name: str, unit: str) -> DistributionFacts:
    return DistributionFacts(
        name,
        # Stopping the service leaves containers running, and RKE2's API server is one.
        how_to_stop="as root on {name}, run: "
        f"systemctl disable --now {unit} && {name}-killall.sh",
        api_server_unit=unit,
        removal_annotation=f"etcd.{name}.cattle.io/remove",
        rejoins=True,
        etcd_folder=f"/var/lib/rancher/{name}/server/db/etcd",
        brings_etcd=True,
    )


class _Rancher(Distribution):
    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self.members = RancherMembers(kube, self.facts.name)

    def matches(self, signs: Signs) -> bool:
        annotation = f"etcd.{self.facts}.cattle.io/node-name"
        is_annotated = any(annotation in node.annotations for node in signs.control_plane)
        return f"+{self.facts}" in signs.server_version or is_annotated


class K3s(_Rancher):
    facts = _facts("k3s", "k3s")


class Rke2(_Rancher):
    facts = _facts("rke2", "rke2-server")
