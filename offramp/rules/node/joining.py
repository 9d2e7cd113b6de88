"""Whether a new machine has joined, and what a failed join left behind."""

from collections.abc import Collection
from datetime import timedelta

from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.kubernetes import Node
from offramp.model.node import Machine, Victim
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining
from offramp.model.version import Version
from offramp.model.wording import join_some
from offramp.rules.node.availability import failing_component
from offramp.rules.topology import Topology

_CLOCKS_AGREE_WITHIN = timedelta(seconds=10)


def why_join_failed(request: AdditionRequest, provider_id: str, node: Node) -> str | None:
    wanted = request.machine.version
    if provider_id and node.provider_id and node.provider_id != provider_id:
        return f"Node {node.name} is another machine, {node.provider_id}"
    if (
        request.exact_version
        and node.version
        and Version.read(node.version) != Version.read(wanted)
    ):
        return f"{node.name} came up as {node.version}, not {wanted}"
    return None


def why_not_joined(node: Node, topology: Topology | None, stacked: bool) -> str | None:
    """A Ready Node proves nothing about its member, which may be a learner or far behind."""
    if not node.ready:
        return f"Node {node.name} is not Ready"
    if node.unusable:
        return f"Node {node.name} is Ready, but {node.unusable}, so it can take no pod"
    if topology is None:
        return f"Node {node.name} is cordoned" if node.cordoned else None
    if component := failing_component(node, topology):
        return f"{node.name}'s {component} is not Ready"
    if stacked:
        try:
            member = topology.matcher.member_of(node)
        except Refused as doubt:
            return doubt.cause
        if member is None:
            return f"{node.name} has no etcd member yet"
        if member.learner:
            return f"{node.name}'s etcd member is a learner"
        if not member.healthy:
            return f"{node.name}'s etcd member {member.fault or 'does not answer'}"
    return None


def member_added(name: str, before: Collection[str], topology: Topology) -> Member | None:
    """The member that this join added: new since it began, and its own by name or nameless."""
    new = [member for member in topology.matcher.members if member.id not in before]
    node = topology.node(name)
    found = [
        member
        for member in new
        if not member.name
        or topology.matcher.names(member, name)
        or (node is not None and set(member.hosts) & set(node.addresses))
    ]
    if len(found) > 1:
        raise Refused(
            f"several etcd members have appeared since {name} began to join: "
            f"{join_some(member.id for member in found)}",
            "Remove those that do not belong with offramp remove member/<id>.",
        )
    return found[0] if found else None


def belongs_to_another_machine(
    joining: Joining, node: Node, groups: Collection[GroupRecord]
) -> bool:
    """A Node that is older than the decision, or spoken for already, is not the one we made."""
    if joining.decided_at and node.created < joining.decided_at - _CLOCKS_AGREE_WITHIN:
        return True
    if any(node.uid in record.nodes for record in groups):
        return True
    return any(
        node.uid == other.node_uid or node.name == other.request.machine.node
        for record in groups
        for other in record.joining.values()
        if other.request.operation_id != joining.request.operation_id
    )


def rollback_victim(
    joining: Joining, topology: Topology, groups: Collection[GroupRecord]
) -> Victim:
    """What a rollback may remove. A provider that printed another machine's identity is ignored."""
    request, name, node = joining.request, joining.node, topology.node(joining.node)
    if node and node.uid != joining.node_uid:
        stranger = joining.provider_id not in ("", node.provider_id) and node.provider_id
        if stranger or belongs_to_another_machine(joining, node, groups):
            name, node = request.machine.node, None
    others = {other.provider_id for other in topology.nodes if other is not node}
    provider_id = "" if joining.provider_id in others else joining.provider_id
    machine = request.machine.but(node=name, provider_id=provider_id)
    before = joining.members_before
    member = None if before is None else member_added(name, before, topology)
    return Victim(
        target=name,
        machine=Machine.of(node, machine.role) if node else machine,
        node_uid=node.uid if node else None,
        member_id=member.id if member else None,
        provider=request.provider,
        group=request.group,
    )
