"""What a control plane needs around a rollout to another version, and no join does."""

from dataclasses import replace

from activities.runtime import ActivityLoop
from offramp.cluster.cluster import Cluster
from offramp.kube.records import GROUP_RECORDS
from offramp.model.kubernetes import Role
from offramp.model.rollout import AdditionRequest, GroupRecord
from offramp.model.version import Version
from offramp.rules.group.version_skew import api_server_versions


async def set_join_version(cluster: Cluster, request: AdditionRequest, loop: ActivityLoop) -> None:
    wanted = Version.read(request.machine.version)
    if wanted and request.machine.role is Role.CONTROL_PLANE:
        topology = await cluster.topology()
        await cluster.distribution_of(topology).prepare_join(wanted, topology)
        await _set_version(cluster, request, wanted, loop)


async def restore_join_version(
    cluster: Cluster, request: AdditionRequest, name: str, loop: ActivityLoop
) -> None:
    """After the failed join of `name`, the settings must again say what the others run."""
    nodes = [node for node in (await cluster.topology()).nodes if node.name != name]
    # The failed machine's API server may be the one that answers for /version.
    if running := api_server_versions(replace(await cluster.topology(nodes), server_version="")):
        await _set_version(cluster, request, max(running), loop)


async def _set_version(
    cluster: Cluster, request: AdditionRequest, version: Version, loop: ActivityLoop
) -> None:
    if not (request.group and request.exact_version and request.machine.role is Role.CONTROL_PLANE):
        return
    distribution = await cluster.distribution()
    configured = await distribution.configured_version()
    if configured is None or Version.read(configured) == version:
        return
    blank = GroupRecord(name=request.group)
    await GROUP_RECORDS.update(
        cluster.kube, blank.name, lambda old: (old or blank).but(addons_due=True)
    )
    loop.notes += filter(None, [await distribution.set_join_version(version)])
