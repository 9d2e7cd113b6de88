"""What a kubeadm control plane needs around a rollout to another version, and no join does."""

from dataclasses import replace

from activities.runtime import ActivityLoop
from offramp.cluster.cluster import Cluster
from offramp.kube.errors import ApiError
from offramp.kube.kubeadm import cluster_settings, set_kubernetes_version
from offramp.kube.pods import static_pods
from offramp.kube.records import GROUP_RECORDS
from offramp.model.config import ProviderType
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.rollout import AdditionRequest, GroupRecord
from offramp.model.status import Blocker
from offramp.model.version import Version
from offramp.providers.provider import Action
from offramp.rules.group.decision import GroupDecision, GroupObservation
from offramp.rules.group.inventory import provider_of
from offramp.rules.group.version_skew import api_server_versions

_BY_HAND = "On a control-plane machine, run: kubeadm upgrade node phase addon all"


async def set_join_version(cluster: Cluster, request: AdditionRequest, loop: ActivityLoop) -> None:
    """A joining control plane runs the version in kubeadm's ConfigMap, whatever its kubelet's."""
    if wanted := Version.read(request.machine.version):
        await _set_version(cluster, request, wanted, loop)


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


async def upgrade_addons(
    cluster: Cluster, seen: GroupObservation, decision: GroupDecision
) -> list[str]:
    """Call this when the group has met its spec. Returns what is left for a person to do."""
    name, nodes = (
        provider_of(cluster.config, seen.group) or "",
        decision.inventory.nodes if decision.inventory else (),
    )
    provider = cluster.config.providers.get(name)
    warning = f"CoreDNS and kube-proxy still have their old versions. {_BY_HAND}"
    if provider and provider.type is ProviderType.SSH_KUBEADM and nodes:
        servers = [
            pod for pod in await static_pods(cluster.kube) if pod.component == "kube-apiserver"
        ]
        # kubeadm skips the addons while it sees an old API server, even a removed Node's pod.
        if any(seen.topology.node(pod.node) is None for pod in servers):
            message = "the addons are upgraded once Kubernetes has deleted the old machines' pods"
            decision.done, decision.blockers = (
                False,
                [Blocker(kind="settling", name="Addons", message=message)],
            )
            decision.record.spec = seen.record.spec  # A spec from a file is kept until the end.
            return []
        action = Action("upgrade-addons", Machine.of(nodes[0], Role.CONTROL_PLANE))
        reply = await cluster.provider(name, decision.record.run).start(action)
        warning = "" if reply.done else f"the addons' upgrade failed: {reply.message}. {_BY_HAND}"
    decision.record.addons_due = False
    return [warning] if warning else []
