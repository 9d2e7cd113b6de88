"""kubeadm keeps the cluster's settings in a ConfigMap, from which joins and upgrades read them."""

from collections.abc import Mapping
from dataclasses import replace

from offramp.distributions.distribution import Distribution, Signs
from offramp.distributions.kubeadm import objects
from offramp.distributions.kubeadm.host_checks import HostChecks
from offramp.distributions.kubeadm.host_steps import KubeadmSteps
from offramp.distributions.kubeadm.kubelet_binding import (
    brings_kubelet_binding,
    without_kubelet_binding,
)
from offramp.hosts.steps import HostSteps
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.kubelets import KubeletServers
from offramp.kube.resources import KUBEADM_CONFIG, SYSTEM
from offramp.kube.rights import KUBEADM_RIGHTS, READ_KUBEADM_CONFIG, may_try
from offramp.model.base import Json
from offramp.model.control_plane import BACKUP, DEFRAGMENT, RECONFIGURE, RECOVER, RENEW
from offramp.model.distribution import ALL_CARE, DistributionFacts, Installation
from offramp.model.errors import RetryableError
from offramp.model.group import GroupSpec
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Role
from offramp.model.names import KUBELET_BINDING
from offramp.model.plan import Finding
from offramp.model.upgrade import HostFacts
from offramp.model.version import Version
from offramp.rules.topology import Endpoint, Topology
from offramp.work.upgrade.checks import UpgradeChecks

_MAX_KUBELETS_ASKED = 48


class Kubeadm(Distribution):
    facts = DistributionFacts(
        "kubeadm",
        how_to_stop="as root on {name}, run: kubeadm reset --force",
        api_server_unit="",
        looks_after=ALL_CARE,
        how_to_start_again="move its manifests back from /var/lib/offramp/recovery/manifests, "
        "and start its kubelet",
        how_to_move_endpoint=(
            "Move it to a load balancer or a survivor first: in each kubelet.conf, and in the "
            "ConfigMaps kubeadm-config, kube-proxy and cluster-info."
        ),
        how_to_upgrade_addons=(
            "On a control-plane machine, run: kubeadm upgrade node phase addon all"
        ),
        upgrades_one_minor=True,
        usual_provider="ssh",
    )
    rights = KUBEADM_RIGHTS
    chooses_etcd = True

    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self._may_read_settings = False
        self._kubelets = KubeletServers(kube)

    def matches(self, signs: Signs) -> bool:
        return bool(signs.static_pods)

    async def with_settings(self, topology: Topology) -> Topology:
        hidden = Installation(self.chooses_etcd, hidden=f"the ConfigMap {SYSTEM}/{KUBEADM_CONFIG}")
        if not (self._may_read_settings or await may_try(self.kube, READ_KUBEADM_CONFIG)):
            return replace(topology, installation=hidden)
        try:
            settings = await objects.cluster_settings_or_403(self.kube)
        except ApiError as error:
            if error.status != 403:
                raise
            self._may_read_settings = False
            return replace(topology, installation=hidden)
        self._may_read_settings = True
        return replace(
            topology,
            installation=self.installation(settings),
            control_plane_endpoint=await objects.control_plane_endpoint(settings),
        )

    @classmethod
    def installation(cls, settings: Json | None) -> Installation:
        etcd = (settings or {}).get("etcd") or {}
        return Installation(
            chooses_etcd=cls.chooses_etcd and settings is not None,
            pinned_etcd=str((etcd.get("local") or {}).get("imageTag") or ""),
            has_external_etcd="external" in etcd,
        )

    async def kubelet_servers(self, topology: Topology) -> Mapping[str, Endpoint | None]:
        """The oldest may have joined before controlPlaneEndpoint became what it is now."""
        nodes = sorted((node for node in topology.nodes if node.ready), key=lambda n: n.created)
        found = await self._kubelets.of(nodes[:_MAX_KUBELETS_ASKED])
        return {name: server for name, server in found.items() if server}

    def host_steps(self, options: HostProviderConfig) -> HostSteps:
        return KubeadmSteps(self.facts, options, self.kube)

    async def configured_version(self) -> str | None:
        version = (await objects.cluster_settings(self.kube) or {}).get("kubernetesVersion")
        return None if version is None else str(version)

    async def check_hosts(
        self, checks: UpgradeChecks, hosts: Mapping[str, HostFacts | None], topology: Topology
    ) -> None:
        HostChecks(checks).hosts(hosts, topology.control_plane)
        has_control_plane = not topology.control_plane.isdisjoint(hosts)
        if has_control_plane and (settings := await objects.cluster_settings(self.kube)):
            HostChecks(checks).etcd_edits(topology.static_pods, settings, hosts)

    def rollout_warnings(self, spec: GroupSpec, topology: Topology) -> list[Finding]:
        message = (
            f"the new API servers need the ClusterRoleBinding {KUBELET_BINDING}. Offramp creates "
            "it first. If it may not, the rollout is refused"
        )
        is_due = _binding_for(spec, topology) is not None
        return [Finding(kind="binding", name=KUBELET_BINDING, message=message)] * is_due

    async def join_obstacle(self, spec: GroupSpec, topology: Topology) -> Finding | None:
        version = _binding_for(spec, topology)
        if version is None or await objects.bind_kubelets(self.kube, dry_run=True):
            return None
        return Finding(kind="spec", name="MissingBinding", message=without_kubelet_binding(version))

    async def prepare_join(self, version: Version, topology: Topology) -> None:
        if brings_kubelet_binding(version, topology) and not await objects.bind_kubelets(self.kube):
            raise RetryableError(without_kubelet_binding(version))

    async def set_join_version(self, version: Version) -> str:
        """A joining control plane runs the version in the ConfigMap, whatever its kubelet's."""
        try:
            await objects.set_kubernetes_version(self.kube, str(version))
        except ApiError as error:
            if error.status != 403:  # Without the Role for kubeadm, the provider must set it.
                raise
            return ""
        return f"set kubernetesVersion to {version} in the ConfigMap {KUBEADM_CONFIG}"

    async def outdated_addons(self, version: str) -> list[str]:
        tags = await objects.addon_versions(self.kube)
        is_current = Version.read(tags.get("kube-proxy", "")) == Version.read(version)
        return [] if is_current else list(tags)


class Kubespray(Kubeadm):
    facts = replace(
        Kubeadm.facts,
        name="kubespray",
        how_to_stop=f"{Kubeadm.facts.how_to_stop} && systemctl disable --now etcd",
        api_server_unit=None,
        looks_after=(BACKUP, DEFRAGMENT),
        own_ways={
            RECOVER: "Use its playbook recover-control-plane.yml.",
            RENEW: "Set its variable auto_renew_certificates, or run k8s-certs-renew.sh.",
            RECONFIGURE: "Change its variables, and run upgrade-cluster.yml.",
        },
        api_servers_use_every_member=True,
        may_have_hosts_for_etcd_alone=True,
        usual_provider="pod",
    )
    chooses_etcd = False

    def matches(self, signs: Signs) -> bool:
        authorities = (pod.flags.get("etcd-cafile", "") for pod in signs.static_pods)
        return any("/etc/ssl/etcd/" in path for path in authorities)


def _binding_for(spec: GroupSpec, topology: Topology) -> Version | None:
    """Returns the group's version, if that is the first to need the binding."""
    wanted = Version.read(spec.version or "") if spec.role is Role.CONTROL_PLANE else None
    return wanted if wanted and brings_kubelet_binding(wanted, topology) else None
