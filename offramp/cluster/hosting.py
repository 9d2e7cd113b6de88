"""Whether a Node runs the Offramp worker or the Temporal server that its own operation needs."""

import os
from collections.abc import Collection, Iterable
from urllib.parse import urlsplit

from offramp.cluster.cluster import Cluster
from offramp.kube import parse
from offramp.kube.resources import PODS
from offramp.kube.watch import Scope
from offramp.local.processes import boot_id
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
    return (await hosts_of_offramp(cluster, [node], temporal_address, worker_boots)).get(node.name)


async def hosts_of_offramp(
    cluster: Cluster, nodes: Iterable[Node], temporal_address: str, worker_boots: Collection[str]
) -> dict[str, Refused]:
    """Returns, for each of these nodes that Offramp needs, why it could not be removed."""
    host = urlsplit(f"//{temporal_address}").hostname or ""
    # A Service's DNS name is <service>.<namespace>, optionally followed by .svc and a domain.
    _, *rest = host.split(".")
    pods: list[Pod] = []
    if rest[1:2] in ([], ["svc"]) and rest and is_object_name(rest[0]):
        labels = "app.kubernetes.io/name in (temporal,temporal-postgresql)"
        pods = await Scope(PODS, parse.pod, rest[0], labels=labels).fetch(cluster.kube)
    here, reasons = boot_id() if host in LOOPBACK else "", {}
    for node in nodes:
        server_boot = here or (node.boot_id if host in node.addresses else "")
        if here and node.name == os.environ.get("OFFRAMP_OWN_NODE"):
            server_boot = node.boot_id
        if refusal := why_it_hosts_offramp(node, worker_boots, server_boot, pods):
            reasons[node.name] = refusal
    return reasons
