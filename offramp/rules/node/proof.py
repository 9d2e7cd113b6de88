"""Whether a node has come back from a maintenance. A command's exit status is no part of this."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from offramp.model.errors import Refused
from offramp.model.kubernetes import Node, Pod
from offramp.model.maintenance import MaintenanceState, NodePod
from offramp.model.node import Machine, Victim
from offramp.model.provider import POWER_ON, REBOOT
from offramp.model.wording import join_some
from offramp.rules.node.availability import is_recent
from offramp.rules.node.node_pods import why_pods_are_not_back
from offramp.rules.topology import Topology

NO_NEW_HEARTBEAT = "it has not sent a new heartbeat yet"


@dataclass(frozen=True)
class Evidence:
    """Fresh reads of a node that is expected back."""

    now: datetime
    node: Node | None
    heartbeat: datetime
    pods: Collection[Pod]
    unwanted: Collection[NodePod] = ()
    """The pods from before that their DaemonSets no longer want on this node."""


def is_same_machine(machine: Machine, node: Node) -> bool:
    """A Node's provider ID cannot change, so only its system UUID shows a machine swapped in."""
    pairs = ((machine.provider_id, node.provider_id), (machine.system_uuid, node.system_uuid))
    return all(before == now for before, now in pairs if before and now)


def is_registered_again(victim: Victim, node: Node) -> bool:
    """A name is not enough to follow a machine to a new Node."""
    machine, identities = victim.machine, {node.provider_id, node.system_uuid} - {""}
    is_known = bool(identities & {machine.provider_id, machine.system_uuid})
    return node.uid != victim.node_uid and is_known and is_same_machine(machine, node)


def has_rebooted(state: MaintenanceState, node: Node | None) -> bool:
    return bool(node and state.boot_id and node.boot_id not in ("", state.boot_id))


def why_node_is_not_back(victim: Victim, state: MaintenanceState, seen: Evidence) -> str | None:
    if (node := seen.node) is None:
        return "its Node was deleted while it was out, and has not registered again"
    if node.uid != victim.node_uid or not is_same_machine(victim.machine, node):
        return f"another machine now has its name ({node.system_uuid or node.identity})"
    if node.deletion_timestamp:
        return (
            f"its Node was deleted while it was out, and only {join_some(node.finalizers)} keeps it"
        )
    rebooted, alive = has_rebooted(state, node), is_recent(seen.heartbeat, seen.now)
    if state.must_reboot and not rebooted:
        result = (state.host_work.get(REBOOT) or state.host_work[POWER_ON]).result
        reply = f"; {result}" if result else ""
        if alive and seen.heartbeat == state.heartbeat:
            return "it has not reported a new boot ID"
        if alive:
            reporter = "its kubelet" if node.has_kubelet else "it"
            return f"it has not rebooted: {reporter} still reports the old boot ID{reply}"
        return f"it is down, and has not reported a new boot ID{reply}"
    if not node.has_kubelet and not (alive and node.ready):
        return "its controller does not renew its Lease"
    if not alive:
        return "its kubelet is silent"
    if not node.ready:
        return "its Node is not Ready"
    if node.unusable:
        return f"its Node {node.unusable}"
    # Ready outlasts a dead kubelet by 50 s, so it counts only with a sign of life since the work.
    if not (rebooted and node.has_kubelet) and seen.heartbeat == state.heartbeat:
        return NO_NEW_HEARTBEAT
    return why_pods_are_not_back(state, seen.pods, seen.unwanted, rebooted)


def why_control_plane_is_not_back(
    victim: Victim, topology: Topology, api_server_runs: bool | None
) -> str | None:
    """If Offramp cannot reach the API server itself, the readiness of its pod is the proof."""
    if topology.etcd_error:
        return topology.etcd_error.cause
    if topology.etcd and victim.member_id:
        member, node = topology.member(victim.member_id), topology.node(victim.name)
        try:
            member = member or (topology.matcher.member_of(node) if node else None)
        except Refused as refusal:
            return refusal.cause
        if member is None:
            return f"its etcd member {victim.member_id} was removed while it was out"
        if member.learner:
            return "its etcd member is a learner"
        if not member.healthy:
            return f"its etcd member {member.fault or 'does not answer'}"
    return "its API server does not answer" if api_server_runs is False else None
