"""Rules for Cluster API: matching Nodes to Machines, deletion hooks, and inherited limits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeGuard

from offramp.model.cluster_api import (
    ABORTED,
    NODE_FINALIZER,
    PAUSED,
    PRE_DRAIN_HOOK,
    PRE_TERMINATE_HOOK,
    REMOVE_THEIR_OWN_MEMBERS,
    ClusterApiCluster,
    ClusterApiObject,
    ClusterApiOptions,
    DrainRule,
)
from offramp.model.config import Phase
from offramp.model.errors import Refused
from offramp.model.kubernetes import Node, Role
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.names import Target
from offramp.model.node import Machine, MachineRef, Victim
from offramp.model.status import Status
from offramp.model.wording import join_some
from offramp.rules.group.waiting import why_deletions_wait
from offramp.rules.node.admission import identify
from offramp.rules.node.hooks import holding_annotations
from offramp.rules.topology import Topology


def machine_of(node: Node, machines: Iterable[ClusterApiObject]) -> ClusterApiObject | None:
    """Matches on both provider ID and nodeRef, because anyone can write a Node's annotations."""
    provider_id = node.provider_id or None
    matches = [m for m in machines if m.node == node.name or m.provider_id == provider_id]
    if not matches:
        return None
    machine = matches[0]
    if len(matches) > 1 or machine.node != node.name or machine.provider_id != provider_id:
        raise Refused(
            f"cannot tell which Machine {node.name} is: {join_some(map(str, matches))} "
            "must be one Machine that matches both its name and its provider ID",
            "Correct or delete the stale Node or Machine.",
        )
    return machine


def victim_of(
    name: str,
    provider: ClusterApiOptions,
    machine: ClusterApiObject,
    target: Target,
    topology: Topology,
) -> Victim:
    """`name` and `provider` are those of the configured cluster-api provider."""
    node = topology.node(machine.node)
    if node and node.provider_id == machine.provider_id:
        victim = identify(Target("node", node.name), topology)
    else:
        # The Node was deleted before its Machine, but its etcd member may remain.
        role = Role.CONTROL_PLANE if machine.control_plane else Role.WORKER
        matcher = topology.matcher
        members = [member.id for member in matcher.members if matcher.names(member, machine.node)]
        if node or len(members) > 1:
            cause = f"{machine} no longer matches {machine.node} alone"
            raise Refused(cause, "Check which is stale.")
        identity = Machine(node=machine.node, provider_id=machine.provider_id, role=role)
        member_id = members[0] if members and machine.control_plane else None
        victim = Victim(target=str(target), machine=identity, member_id=member_id)
    if machine.control_plane:
        victim.machine.role = Role.CONTROL_PLANE
    ours = we_remove_member(machine, provider)
    if victim.member_id and not (
        ours or machine.deletion_timestamp or provider_removes_member(machine)
    ):
        raise Refused(
            f"nothing would remove the etcd member of {machine}: its provider has no cleanup hook",
            f"Set removeEtcdMembers on provider {name}.",
        )
    owner = MachineRef(name=machine.name, uid=machine.uid, member_is_ours=ours)
    return victim.but(provider=name, owner=owner)


def others_hooks(machine: ClusterApiObject, phase: Phase) -> dict[str, str]:
    hooks = holding_annotations(machine.annotations, phase).items()
    ours = (PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK)
    return {key: name for key, name in hooks if key not in ours and "cluster.x-k8s.io/" in key}


def provider_removes_member(machine: ClusterApiObject) -> bool:
    """Such a provider waits to be the last hook, so it would deadlock if Offramp did the same."""
    if machine.owner and machine.owner.kind in REMOVE_THEIR_OWN_MEMBERS:
        return True
    names = others_hooks(machine, Phase.PRE_TERMINATE).values()
    return any("cleanup" in name or "etcd" in name for name in names)


def we_remove_member(machine: ClusterApiObject, provider: ClusterApiOptions) -> bool:
    enabled = provider.remove_etcd_members and machine.control_plane
    return enabled and not provider_removes_member(machine)


def we_are_last(machine: ClusterApiObject) -> bool:
    """True once Cluster API has drained the Node and no other hook blocks the Machine."""
    if PRE_TERMINATE_HOOK not in machine.annotations:
        return True
    drained = machine.deleting_reason == "WaitingForPreTerminateHook"
    return drained and not others_hooks(machine, Phase.PRE_TERMINATE)


def is_paused(machine: ClusterApiObject, cluster: ClusterApiCluster) -> bool:
    return cluster.paused or PAUSED in machine.annotations


def hook_changes(
    machine: ClusterApiObject, cluster: ClusterApiCluster | None, provider: ClusterApiOptions
) -> dict[str, str | None]:
    """Returns a patch for the hook annotations. None are added to a Machine being deleted."""
    if not is_alive(cluster):
        wanted = {PRE_DRAIN_HOOK: False, PRE_TERMINATE_HOOK: False}
    elif is_paused(machine, cluster):
        return {}
    else:
        # Without a Node there is nothing to drain, and no way to identify the etcd member.
        pre_terminate = we_remove_member(machine, provider) and bool(machine.node)
        pre_drain = (provider.hold_deletions or pre_terminate) and bool(machine.node)
        wanted = {PRE_DRAIN_HOOK: pre_drain, PRE_TERMINATE_HOOK: pre_terminate}
    return {
        key: "offramp" if held else None
        for key, held in wanted.items()
        if held != (key in machine.annotations) and not (held and machine.deletion_timestamp)
    }


def is_alive(cluster: ClusterApiCluster | None) -> TypeGuard[ClusterApiCluster]:
    return cluster is not None and not cluster.deleting


def is_obsolete(
    operation: Status, machines: Sequence[ClusterApiObject], cluster: ClusterApiCluster | None
) -> bool:
    """Deleting the Cluster ends every removal, as its Machine may have gone while no worker ran."""
    if is_alive(cluster) or operation.kind != "removal":
        return False
    # A missing Cluster may only be misnamed, so then only removals of its Machines are ended.
    return cluster is not None or any(machine.node == operation.target for machine in machines)


def awaits_our_removal(machine: ClusterApiObject, cluster: ClusterApiCluster | None) -> bool:
    if not is_alive(cluster) or is_paused(machine, cluster):
        return False
    held = PRE_DRAIN_HOOK in machine.annotations or PRE_TERMINATE_HOOK in machine.annotations
    return machine.deletion_timestamp is not None and held and ABORTED not in machine.annotations


@dataclass
class NodeActions:
    guard: list[Node] = field(default_factory=list)
    release: list[Node] = field(default_factory=list)
    remove: list[tuple[ClusterApiObject, str]] = field(default_factory=list)
    """The Machines whose Node was deleted, each with the reason, if any, to wait for `resume`."""
    settling: bool = False


def node_actions(
    nodes: Iterable[Node], machines: Iterable[ClusterApiObject], guarding: bool, now: datetime
) -> NodeActions:
    by_node: dict[tuple[str, str], list[ClusterApiObject]] = defaultdict(list)
    for machine in machines:
        if machine.provider_id and not machine.control_plane:
            by_node[machine.node, machine.provider_id].append(machine)
    actions = NodeActions()
    pools: dict[str, list[tuple[Node, ClusterApiObject]]] = defaultdict(list)
    for node in nodes:
        found = by_node[node.name, node.provider_id]
        has_finalizer = NODE_FINALIZER in node.finalizers
        # Once Cluster API is deleting the Machine, it must be free to delete the Node too.
        if (
            not guarding
            or len(found) != 1
            or (found[0].deletion_timestamp and not node.deletion_timestamp)
        ):
            if has_finalizer:
                actions.release.append(node)
            continue
        if not has_finalizer and not node.deletion_timestamp:
            actions.guard.append(node)
        pools[found[0].pool].append((node, found[0]))
    for pool in pools.values():
        deleted = [
            (n, m) for n, m in pool if n.deletion_timestamp and NODE_FINALIZER in n.finalizers
        ]
        hold = why_deletions_wait([node for node, _ in deleted], len(pool), (), now)
        if hold and hold.kind == "settling":
            actions.settling = True
            continue
        actions.remove += [
            (machine, hold.message if hold else "")
            for _, machine in deleted
            if not machine.deletion_timestamp and ABORTED not in machine.annotations
        ]
    return actions


def inherit(before: InheritedLimits, owner_chain: Sequence[ClusterApiObject]) -> InheritedLimits:
    """The latest edit to the Machine or an owner wins. Before any edit, the topmost value wins.

    Cluster API copies limits downwards, but not from an owner that is being deleted.
    """
    seen = {str(each): each.limits for each in owner_chain}
    values, source = dict(before.limits), before.source or str(owner_chain[0])
    for name, limits in seen.items():
        for key, value in limits:
            if name in before.seen:
                edited = value != getattr(before.seen[name], key)
            else:
                edited = value is not None and not before.seen
            if edited and (value != values[key] or not before.seen):
                values[key], source = value, name
    return InheritedLimits(source=source, limits=Limits(**values), seen=seen)


def rules_for(
    machine: ClusterApiObject, cluster_labels: Mapping[str, str], rules: Iterable[DrainRule]
) -> list[DrainRule]:
    """Returns the Machine's rules sorted by name. The first that matches a pod applies to it."""

    def applies(rule: DrainRule) -> bool:
        return not rule.machines or any(
            machine_selector.matches(machine.labels) and cluster_selector.matches(cluster_labels)
            for machine_selector, cluster_selector in rule.machines
        )

    return sorted(filter(applies, rules), key=lambda rule: rule.name)


def replacement(owner_chain: Sequence[ClusterApiObject]) -> str:
    machine, top = owner_chain[0], owner_chain[-1]
    if top is machine:
        return f"{machine} has no owner, so nothing will replace it"
    if any(owner.deletion_timestamp for owner in owner_chain[1:]):
        return f"{top} is being deleted, so it will not replace {machine}"
    if machine.deletion_timestamp:
        return f"{machine} is being deleted already; {top} replaces it unless it has scaled down"
    return f"{top} will replace {machine}; to shrink it instead, lower its replicas"
