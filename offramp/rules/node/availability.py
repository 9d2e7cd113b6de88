"""Whether a node is healthy. Every limit on unavailable nodes uses this definition."""

from dataclasses import dataclass

from offramp.model.kubernetes import Node
from offramp.rules.topology import Topology


@dataclass(frozen=True)
class Health:
    problem: str = ""
    """Why the node is not available. It is empty if the node is."""
    member_is_dead: bool = False


def assess(node: Node, member_id: str | None, topology: Topology, must_take_pods: bool) -> Health:
    member = topology.member(member_id)
    if member and not member.healthy:
        return Health(f"its etcd member {member.fault or 'does not answer'}", member_is_dead=True)
    if not node.ready:
        return Health("not Ready")
    if node.unusable and must_take_pods:
        return Health(f"it {node.unusable}")
    if component := failing_component(node, topology):
        return Health(f"its {component} is not Ready")
    if topology.etcd and member is None and node.name in topology.hosts_etcd:
        return Health("its etcd member is gone", member_is_dead=True)
    return Health()


def failing_component(node: Node, topology: Topology) -> str | None:
    pods = (pod for pod in topology.static_pods if pod.node == node.name)
    return next((pod.component for pod in pods if not pod.ready), None)
