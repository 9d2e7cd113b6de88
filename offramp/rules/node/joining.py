"""Whether a new machine has joined, and what a failed join left behind."""

from collections.abc import Collection
from datetime import timedelta

from offramp.model.config import Config
from offramp.model.errors import Refused
from offramp.model.etcd import Member
from offramp.model.kubernetes import Node
from offramp.model.node import Machine, Victim
from offramp.model.rollout import AdditionRecord, AdditionRequest, GroupRecord, Joining
from offramp.model.version import Version, is_same_version
from offramp.model.wording import join_some
from offramp.rules.group.version_skew import api_server_version
from offramp.rules.node.availability import failing_component
from offramp.rules.topology import Topology

_MAX_CLOCK_SKEW = timedelta(seconds=10)


def why_join_failed(request: AdditionRequest, provider_id: str, node: Node) -> str | None:
    wanted = request.machine.version
    if provider_id and node.provider_id and node.provider_id != provider_id:
        return f"Node {node.name} is another machine, {node.provider_id}"
    version_differs = node.version and not is_same_version(node.version, wanted)
    if request.exact_version and version_differs:
        return f"{node.name} came up as {node.version}, not {wanted}"
    return None


def why_api_server_differs(request: AdditionRequest, node: Node, topology: Topology) -> str | None:
    """A joining machine takes its API server's version from the cluster, not its kubelet."""
    wanted, found = request.machine.version, api_server_version(topology, node.name)
    if request.exact_version and found and found != Version.read(wanted):
        return f"the API server of {node.name} came up as {found}, not {wanted}"
    return None


def why_not_joined(node: Node, topology: Topology | None, stacked: bool) -> str | None:
    """A Ready Node is not enough, because its etcd member may be a learner or far behind."""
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
        except Refused as refusal:
            return refusal.cause
        if member is None:
            return f"{node.name} has no etcd member yet"
        if member.learner:
            return f"{node.name}'s etcd member is a learner"
        if not member.healthy:
            return f"{node.name}'s etcd member {member.fault or 'does not answer'}"
    return None


def member_added(name: str, before: Collection[str], topology: Topology) -> Member | None:
    """Returns the member that is new since the join began and is unnamed or matches the Node."""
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
    """A Node is not the new machine's if it predates the addition or is recorded for another."""
    if joining.decided_at and node.created < joining.decided_at - _MAX_CLOCK_SKEW:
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
    """Returns what a rollback may remove, ignoring another machine's identity from a provider."""
    request, name, node = joining.request, joining.node, topology.node(joining.node)
    if node and node.uid != joining.node_uid:
        other_provider_id = joining.provider_id not in ("", node.provider_id) and node.provider_id
        if other_provider_id or belongs_to_another_machine(joining, node, groups):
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
        group=request.group or None,
    )


def why_not_added(
    request: AdditionRequest,
    earlier: AdditionRecord | None,
    topology: Topology,
    config: Config,
    is_shared: bool,
) -> Refused | None:
    """For `offramp add`. `earlier` is the record of a join that was cut off."""
    name, begun = request.machine.node, earlier.joining.request if earlier else None
    if begun and (begun.host, begun.machine.role) != (request.host, request.machine.role):
        cause = f"an unfinished join has the name {name}, for the host {begun.host}"
        return Refused(cause, "Repeat that command, and abort it if it is no longer wanted.")
    if not begun and topology.node(name):
        return Refused(f"there is a Node named {name} already", "Give another one with --name.")
    return why_host_is_not_trusted(request.host, request.provider, config, is_shared)


def why_host_is_not_trusted(
    host: str, provider: str, config: Config, is_shared: bool
) -> Refused | None:
    """A host that joins gets the cluster's keys, so not everybody may name one."""
    is_spare = host in getattr(config.providers.get(provider), "spares", ())
    if (
        not is_shared
        or is_spare
        or config.needs_grants
        or not config.provider(provider).runs_host_steps
    ):
        return None
    return Refused(
        f"{host} would get keys to the cluster, and this service is shared",
        f"List it under spares in provider {provider}, or set `authorization: Cluster`.",
    )
