"""Whether a Node runs the Offramp worker or the Temporal server that its own removal needs."""

from collections.abc import Collection
from urllib.parse import urlsplit

from offramp.cluster.cluster import Cluster
from offramp.host.processes import boot_id
from offramp.kube import parse
from offramp.kube.resources import PODS
from offramp.kube.watch import Scope
from offramp.model.errors import Refused
from offramp.model.etcd import LOOPBACK
from offramp.model.kubernetes import Node, Pod
from offramp.model.names import is_object_name
from offramp.rules.node.admission import why_it_hosts_offramp


async def why_offramp_needs(
    cluster: Cluster, node: Node | None, temporal_address: str, worker_boots: Collection[str] = ()
) -> Refused | None:
    if node is None:
        return None
    host = urlsplit(f"//{temporal_address}").hostname or ""
    # A Service's DNS name is <service>.<namespace>, optionally followed by .svc and a domain.
    _, *rest = host.split(".")
    pods: list[Pod] = []
    if rest[1:2] in ([], ["svc"]) and rest and is_object_name(rest[0]):
        labels = "app.kubernetes.io/name in (temporal,temporal-postgresql)"
        pods = await Scope(PODS, parse.pod, rest[0], labels=labels).fetch(cluster.kube)
    server_boot = boot_id() if host in LOOPBACK else node.boot_id if host in node.addresses else ""
    return why_it_hosts_offramp(node, worker_boots, server_boot, pods)
