"""A machine's boot ID, which proves a reboot."""

from dataclasses import replace

from offramp.cluster.cluster import Cluster
from offramp.model.kubernetes import Node
from offramp.model.node import Victim
from offramp.providers.provider import PLAN


async def with_boot_id(cluster: Cluster, victim: Victim, node: Node) -> Node:
    """Where no kubelet reports it, the host is asked. If no provider can, a start of k0s counts."""
    if node.has_kubelet or not victim.provider:
        return node
    boot_id = await cluster.provider(victim.provider, PLAN).boot_id(victim.machine)
    return node if boot_id is None else replace(node, boot_id=boot_id)
