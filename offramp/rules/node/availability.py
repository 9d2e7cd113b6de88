"""Whether a node is available. Removals, groups, batches and maintenances all use this."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from offramp.model.claim import Claim
from offramp.model.kubernetes import Node
from offramp.model.names import EXCLUDE_FROM_LOAD_BALANCERS, NODE_CONDITIONS
from offramp.rules.topology import Topology

IN_MAINTENANCE, CORDONED = "out of service", "cordoned"
_HEARTBEAT_AGE = timedelta(seconds=15)  # A kubelet renews its Lease every ten seconds.
_OTHER_TOOLS = {
    "weave.works/kured-reboot-in-progress": "kured",
    "kubeone.io/upgrade-in-progress": "KubeOne",
    "medik8s.io/drain": "medik8s",
    "medik8s.io/remediation": "medik8s",
    "medik8s.io/fence-agents-remediation": "medik8s",
    "remediation.medik8s.io/self-node-remediation": "medik8s",
    "remediation.medik8s.io/fence-agents-remediation": "medik8s",
}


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


def is_recent(heartbeat: datetime, now: datetime) -> bool:
    return now - heartbeat < _HEARTBEAT_AGE


def other_tool(node: Node) -> str | None:
    """Returns the name of another tool that says it is working on the node."""
    if any(kind in NODE_CONDITIONS[1:] and status == "True" for kind, status, _ in node.conditions):
        return "another tool"
    keys = (*node.annotations, *node.labels, *node.taints)
    return next((tool for key, tool in _OTHER_TOOLS.items() if key in keys), None)


def describe_claim(claim: Claim) -> str:
    """Says what has a node, or has left it as it is."""
    if not (claim.is_maintenance and claim.maintenance):
        return "it is being removed"
    action = claim.maintenance.work.action
    if claim.run:
        return f"it is out for `{action}`" if claim.has_begun else f"`{action}` is about to take it"
    return f"an earlier `{action}` was aborted or has failed, and left it out of service"


def unavailable_nodes(topology: Topology, claims: Iterable[Claim]) -> dict[str, str]:
    """Returns the reason for each node's name. A node in maintenance may still show as Ready."""
    reasons, topology = {}, topology.seeing(None)
    for node in topology.nodes:
        if problem := assess(node, None, topology, must_take_pods=True).problem:
            reasons[node.name] = problem
        elif tool := other_tool(node):
            reasons[node.name] = f"{tool} is working on it"
        elif node.cordoned and node.labels.get(EXCLUDE_FROM_LOAD_BALANCERS) == "offramp":
            reasons[node.name] = f"its operation's record is gone; see offramp return {node.name}"
        elif node.cordoned:
            reasons[node.name] = CORDONED
    # A node that waits for a window, a gate or an approval is still in service, perhaps for days.
    for claim in (each for each in claims if not each.is_waiting):
        reasons[claim.victim.name] = IN_MAINTENANCE if claim.is_maintenance else "being removed"
    return reasons
