"""The machines that a command for the whole cluster means, and that no batch can do."""

from collections.abc import Collection

from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import if_allowed
from offramp.model.maintenance_input import MaintenanceInput
from offramp.rules.batch.left_out import left_out
from offramp.rules.topology import Topology


async def machines_left_out(
    cluster: Cluster, given: MaintenanceInput, names: Collection[str], topology: Topology
) -> dict[str, str]:
    if given.batch_name is None:
        return {}
    builds = await if_allowed(cluster.distribution_of(topology).builds(), "their versions", [])
    if topology.distribution.may_have_hosts_for_etcd_alone and given.all_nodes:
        topology = await cluster.with_etcd(topology)
    return left_out(given, names, topology, builds or {})
