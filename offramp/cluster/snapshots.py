"""The places in which a snapshot of etcd outlasts an upgrade. The plan chooses one of them."""

from offramp.cluster.cluster import Cluster
from offramp.etcd.access import route_in_pod
from offramp.etcd.client import Route
from offramp.etcd.etcdctl import InPod
from offramp.etcd.snapshot import ANY_NAME, has_lasting_disk, local_place
from offramp.kube.rights import EXEC_IN_ETCD, missing_verbs
from offramp.model.errors import Refused
from offramp.model.etcd_config import Access, EtcdConfig
from offramp.rules.topology import Topology


def own_place(config: EtcdConfig, access: str) -> str:
    """Where a service with these settings can keep a snapshot itself, or an empty string."""
    streams = config.access in (Access.AUTO, Access.DIRECT, Access.PORT_FORWARD)
    has_keys = bool(config.cert_file or config.secret or config.endpoints)
    is_direct = streams and has_keys and not config.command
    is_able = (is_direct or access == Access.SSH) and has_lasting_disk()
    return local_place(ANY_NAME) if is_able else ""


async def routes_by_place(cluster: Cluster, topology: Topology, last: str) -> dict[str, Route]:
    """The best come first. `last` names the node that is about to change."""
    observation, routes = await cluster.etcd.observe(topology), dict[str, Route]()
    healthy = sorted(observation.healthy_routes(), key=lambda each: each[0].name == last)
    if observation.access != Access.EXEC:
        for _, route in healthy:
            routes.setdefault(route.snapshot_place(ANY_NAME), route)
    if not has_lasting_disk():
        routes.pop(local_place(ANY_NAME), None)
    pods = [pod for pod in topology.static_pods if pod.component == "etcd" and pod.ready]
    for pod in sorted(pods, key=lambda pod: (pod.node == last, pod.node)):
        route = route_in_pod(cluster.kube, pod, topology)
        routes[route.snapshot_place(ANY_NAME)] = route
    return routes


async def why_snapshot_cannot_be_kept(cluster: Cluster, place: str) -> Refused | None:
    """For the service, before an upgrade changes anything."""
    topology, where = await cluster.topology(), place.replace(ANY_NAME, "a file")
    otherwise = "take a snapshot yourself, and pass --ignore-check snapshot"
    if (route := (await routes_by_place(cluster, topology, "")).get(place)) is None:
        cause = f"the plan saves etcd's snapshot as {where}, and the service has no way there"
        return Refused(cause, f"Give both the same settings for etcd; or {otherwise}.")
    if isinstance(route, InPod) and await missing_verbs(cluster.kube, EXEC_IN_ETCD):
        cause = f"the service may not exec in etcd's pods, to save a snapshot as {where}"
        return Refused(cause, f"Grant that with deploy/etcd-exec; or {otherwise}.")
    return None
