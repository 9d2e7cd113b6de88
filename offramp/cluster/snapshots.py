"""Where etcd is saved before an upgrade or a reconfiguration. The plan chooses the place.

That is a backup if Offramp can take one, and otherwise a snapshot that etcdctl leaves on a host.
"""

from offramp.cluster.backups import take_backup, usual_place, why_no_backup
from offramp.cluster.cluster import Cluster
from offramp.etcd.access import route_in_pod
from offramp.etcd.errors import EtcdError
from offramp.etcd.etcdctl import ByCommand, EtcdctlClient, InPod
from offramp.etcd.snapshot import ANY_NAME, local_folder, local_place
from offramp.kube.rights import EXEC_IN_ETCD, missing_verbs
from offramp.model.errors import Refused
from offramp.rules.topology import Topology


def backup_folder(place: str) -> str | None:
    """Returns None for the place of a snapshot that etcdctl takes."""
    if place == local_place(ANY_NAME):
        return str(local_folder())
    return place.removesuffix(f"/{ANY_NAME}") if place.endswith(ANY_NAME) else None


async def choose_place(cluster: Cluster, topology: Topology, last: str, has_own_disk: bool) -> str:
    """It is empty if there is none. `last` names the node that is about to change."""
    folder = usual_place(cluster.config, has_own_disk)
    if folder and not await why_no_backup(cluster, topology):
        return f"{folder}/{ANY_NAME}" if cluster.config.backups.to else local_place(ANY_NAME)
    return next(iter(await _by_etcdctl(cluster, topology, last)), "")


async def save(cluster: Cluster, topology: Topology, place: str, name: str, last: str) -> str:
    """Returns where it is."""
    if folder := backup_folder(place):
        taken = await take_backup(cluster, folder, name)
        return place.replace(ANY_NAME, taken.info.name)
    if (route := (await _by_etcdctl(cluster, topology, last)).get(place)) is None:
        where = place.replace(ANY_NAME, name) or "a place that outlasts the upgrade"
        raise EtcdError(f"there is no way to {where}")
    await EtcdctlClient(route).save_snapshot(name)
    return place.replace(ANY_NAME, name)


async def _by_etcdctl(
    cluster: Cluster, topology: Topology, last: str
) -> dict[str, InPod | ByCommand]:
    """The best come first."""
    observation, routes = await cluster.etcd.observe(topology), dict[str, InPod | ByCommand]()
    for _, route in sorted(observation.healthy_routes(), key=lambda each: each[0].name == last):
        if isinstance(route, ByCommand):
            routes.setdefault(route.snapshot_place(ANY_NAME), route)
    pods = [pod for pod in topology.static_pods if pod.component == "etcd" and pod.ready]
    for pod in sorted(pods, key=lambda pod: (pod.node == last, pod.node)):
        in_pod = route_in_pod(cluster.kube, pod, topology)
        routes[in_pod.snapshot_place(ANY_NAME)] = in_pod
    return routes


async def why_snapshot_cannot_be_kept(cluster: Cluster, place: str) -> Refused | None:
    """For the service, before anything changes."""
    topology = await cluster.with_etcd(await cluster.topology())
    where, route = place.replace(ANY_NAME, "a file"), None
    otherwise = "take a snapshot yourself, and pass --ignore-check snapshot"
    if backup_folder(place):
        has_way = place == await choose_place(cluster, topology, "", has_own_disk=True)
    else:
        has_way = bool(route := (await _by_etcdctl(cluster, topology, "")).get(place))
    if not has_way:
        cause = f"the plan saves etcd's snapshot as {where}, and the service has no way there"
        return Refused(cause, f"Give both the same settings for etcd; or {otherwise}.")
    if isinstance(route, InPod) and await missing_verbs(cluster.kube, EXEC_IN_ETCD):
        cause = f"the service may not exec in etcd's pods, to save a snapshot as {where}"
        return Refused(cause, f"Grant that with deploy/etcd-exec; or {otherwise}.")
    return None
