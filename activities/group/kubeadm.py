"""What a kubeadm control plane needs around a rollout to another version, and no join does."""

from dataclasses import replace

from activities.runtime import ActivityLoop
from offramp.cluster.cluster import Cluster
from offramp.kube.errors import ApiError
from offramp.kube.kubeadm import bind_kubelets, cluster_settings, set_kubernetes_version
from offramp.kube.records import GROUP_RECORDS
from offramp.model.errors import RetryableError
from offramp.model.kubernetes import Role
from offramp.model.rollout import AdditionRequest, GroupRecord
from offramp.model.version import Version
from offramp.rules.group.kubeadm import needs_kubelet_binding, without_kubelet_binding
from offramp.rules.group.version_skew import api_server_versions


async def set_join_version(cluster: Cluster, request: AdditionRequest, loop: ActivityLoop) -> None:
    """A joining control plane runs the version in kubeadm's ConfigMap, whatever its kubelet's."""
    if wanted := Version.read(request.machine.version):
        await _bind_kubelets(cluster, request, wanted)
        await _set_version(cluster, request, wanted, loop)


async def _bind_kubelets(cluster: Cluster, request: AdditionRequest, version: Version) -> None:
    if request.machine.role is Role.CONTROL_PLANE and needs_kubelet_binding(version):
        topology = await cluster.topology()
        is_new = not all(map(needs_kubelet_binding, api_server_versions(topology)))
        if topology.distribution.uses_kubeadm and is_new and not await bind_kubelets(cluster.kube):
            raise RetryableError(without_kubelet_binding(version))


async def restore_join_version(
    cluster: Cluster, request: AdditionRequest, name: str, loop: ActivityLoop
) -> None:
    """After the failed join of `name`, the ConfigMap must again say what the others run."""
    nodes = [node for node in (await cluster.topology()).nodes if node.name != name]
    # The failed machine's API server may be the one that answers for /version.
    if running := api_server_versions(replace(await cluster.topology(nodes), server_version="")):
        await _set_version(cluster, request, max(running), loop)


async def _set_version(
    cluster: Cluster, request: AdditionRequest, version: Version, loop: ActivityLoop
) -> None:
    if not (request.exact_version and request.machine.role is Role.CONTROL_PLANE):
        return
    configured = (await cluster_settings(cluster.kube) or {}).get("kubernetesVersion")
    if configured is None or Version.read(str(configured)) == version:
        return
    blank = GroupRecord(name=request.group)
    await GROUP_RECORDS.update(
        cluster.kube, blank.name, lambda old: (old or blank).but(addons_due=True)
    )
    try:
        await set_kubernetes_version(cluster.kube, str(version))
    except ApiError as error:
        if error.status != 403:  # Without the Role for kubeadm, the provider must set it.
            raise
    else:
        loop.notes.append(f"set kubernetesVersion to {version} in the ConfigMap kubeadm-config")
