"""k3s and RKE2, which differ only in their names. Each node has a load balancer of its own."""

from offramp.distributions.distribution import Distribution, Signs
from offramp.distributions.rancher.host_steps import RancherSteps
from offramp.distributions.rancher.members import RancherMembers
from offramp.hosts.steps import HostSteps
from offramp.kube.api import Kube
from offramp.model.control_plane import BACKUP, DEFRAGMENT, RECONFIGURE, RECOVER, RENEW
from offramp.model.distribution import DistributionFacts
from offramp.model.host_provider import HostProviderConfig


def _facts(name: str, unit: str, project: str, first_build: str) -> DistributionFacts:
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
        looks_after=(DEFRAGMENT,),
        own_ways={
            BACKUP: f"On a server, run: {name} etcd-snapshot save",
            RECOVER: f"Stop every server, and on one run: {name} server --cluster-reset",
            RENEW: f"It renews them when it starts. Or stop it, and run: {name} certificate rotate",
            RECONFIGURE: f"Edit /etc/rancher/{name}/config.yaml on each host, and restart it.",
        },
        releases=f"https://github.com/{project}/{name}/releases/download",
        first_build=first_build,
        usual_provider="ssh",
    )


class _Rancher(Distribution):
    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self.members = RancherMembers(kube, self.facts.name)

    def matches(self, signs: Signs) -> bool:
        annotation = f"etcd.{self.facts}.cattle.io/node-name"
        is_annotated = any(annotation in node.annotations for node in signs.control_plane)
        return f"+{self.facts}" in signs.server_version or is_annotated

    def host_steps(self, options: HostProviderConfig) -> HostSteps:
        return RancherSteps(self.facts, options)


class K3s(_Rancher):
    facts = _facts("k3s", "k3s", "k3s-io", "k3s1")


class Rke2(_Rancher):
    facts = _facts("rke2", "rke2-server", "rancher", "rke2r1")
