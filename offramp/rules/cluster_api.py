"""Working beside Cluster API: whose Machine a Node is, what we hold, and which limits apply."""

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
    ClusterApiCluster,
    ClusterApiObject,
    DrainRule,
)
from offramp.model.config import Phase, ProviderConfig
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

_REMOVE_THEIR_OWN_MEMBERS = ("KubeadmControlPlane", "RKE2ControlPlane", "KThreesControlPlane")


def machine_of(node: Node, machines: Iterable[ClusterApiObject]) -> ClusterApiObject | None:
    """By provider ID and node reference together. A Node's annotations are anyone's to write."""
    claims = [
        m for m in machines if m.node == node.name or (m.provider_id or None) == node.provider_id
    ]
    if not claims:
        return None
    if (
        len(claims) > 1
        or (claims[0].node, claims[0].provider_id) != (node.name, node.provider_id)
        or not node.provider_id
    ):
        raise Refused(
            f"cannot tell which Machine {node.name} is: {join_some(map(str, claims))} "
            "must be one Machine that matches both its name and its provider ID",
            "Correct or delete the stale Node or Machine.",
        )
    return claims[0]


def victim_of(
    name: str,
    provider: ProviderConfig,
    machine: ClusterApiObject,
    target: Target,
    topology: Topology,
) -> Victim:
    """`name` and `provider` are those of the configured cluster-api provider."""
    node = topology.node(machine.node)
    if node and node.provider_id == machine.provider_id:
        victim = identify(Target("node", node.name), topology)
    else:
        # The Node has gone ahead of its Machine. A member may remain.
        role = Role.CONTROL_PLANE if machine.control_plane else Role.WORKER
        members = [
            m.id for m in topology.matcher.members if topology.matcher.names(m, machine.node)
        ]
        if node or len(members) > 1:
            raise Refused(
                f"{machine} no longer matches {machine.node} alone", "Check which is stale."
            )
        about = Machine(node=machine.node, provider_id=machine.provider_id, role=role)
        victim = Victim(
            target=str(target),
            machine=about,
            member_id=members[0] if members and machine.control_plane else None,
        )
    if machine.control_plane:
        victim.machine.role = Role.CONTROL_PLANE
    ours = we_remove_member(machine, provider)
    if victim.member_id and not (ours or machine.deleted or provider_removes_member(machine)):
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
    """Such a provider waits to be the last hook. If we did too, neither would ever go."""
    names = others_hooks(machine, Phase.PRE_TERMINATE).values()
    return any("cleanup" in name or "etcd" in name for name in names) or (
        machine.owner is not None and machine.owner.kind in _REMOVE_THEIR_OWN_MEMBERS
    )


def we_remove_member(machine: ClusterApiObject, provider: ProviderConfig) -> bool:
    return (
        provider.remove_etcd_members
        and machine.control_plane
        and not provider_removes_member(machine)
    )


def we_are_last(machine: ClusterApiObject) -> bool:
    """Cluster API has drained, and no other hook holds the Machine."""
    drained = machine.deleting_reason == "WaitingForPreTerminateHook"
    return PRE_TERMINATE_HOOK not in machine.annotations or (
        drained and not others_hooks(machine, Phase.PRE_TERMINATE)
    )


def is_paused(machine: ClusterApiObject, cluster: ClusterApiCluster) -> bool:
    return cluster.paused or PAUSED in machine.annotations


def hook_changes(
    machine: ClusterApiObject, cluster: ClusterApiCluster | None, provider: ProviderConfig
) -> dict[str, str | None]:
    """Hooks go on while a Machine lives. On a dying one they only ever come off."""
    if not is_alive(cluster):
        wanted = {PRE_DRAIN_HOOK: False, PRE_TERMINATE_HOOK: False}
    elif is_paused(machine, cluster):
        return {}
    else:
        # Without a Node there is nothing to drain, and no telling which member is its.
        last = we_remove_member(machine, provider) and bool(machine.node)
        first = (provider.hold_deletions or last) and bool(machine.node)
        wanted = {PRE_DRAIN_HOOK: first, PRE_TERMINATE_HOOK: last}
    return {
        key: "offramp" if held else None
        for key, held in wanted.items()
        if held != (key in machine.annotations) and not (held and machine.deleted)
    }


def is_alive(cluster: ClusterApiCluster | None) -> TypeGuard[ClusterApiCluster]:
    return cluster is not None and not cluster.deleting


def is_obsolete(
    operation: Status, machines: Sequence[ClusterApiObject], cluster: ClusterApiCluster | None
) -> bool:
    """A teardown ends every removal, for its Machine may have gone while no worker ran."""
    if is_alive(cluster) or operation.kind != "removal":
        return False
    # A Cluster that is not found may only be misnamed, so then it takes a Machine of its own.
    return cluster is not None or any(machine.node == operation.target for machine in machines)


def awaits_our_removal(machine: ClusterApiObject, cluster: ClusterApiCluster | None) -> bool:
    if not is_alive(cluster) or is_paused(machine, cluster):
        return False
    held = PRE_DRAIN_HOOK in machine.annotations or PRE_TERMINATE_HOOK in machine.annotations
    return machine.deleted is not None and held and ABORTED not in machine.annotations


@dataclass
class NodeActions:
    guard: list[Node] = field(default_factory=list)
    release: list[Node] = field(default_factory=list)
    remove: list[tuple[ClusterApiObject, str]] = field(default_factory=list)
    """Machines whose Node was deleted, each with why it must first wait for `resume`."""
    settling: bool = False


def node_actions(
    nodes: Iterable[Node], machines: Iterable[ClusterApiObject], guarding: bool, now: datetime
) -> NodeActions:
    claims: dict[tuple[str, str], list[ClusterApiObject]] = {}
    for machine in machines:
        if machine.provider_id and not machine.control_plane:
            claims.setdefault((machine.node, machine.provider_id), []).append(machine)
    actions = NodeActions()
    pools: dict[str, list[tuple[Node, ClusterApiObject]]] = {}
    for node in nodes:
        found, guarded = (
            claims.get((node.name, node.provider_id), []),
            NODE_FINALIZER in node.finalizers,
        )
        # Once Cluster API is deleting the Machine, the Node is its to delete unhindered.
        if not guarding or len(found) != 1 or (found[0].deleted and not node.deleted):
            actions.release += [node] * guarded
            continue
        actions.guard += [node] * (not guarded and not node.deleted)
        pools.setdefault(found[0].pool, []).append((node, found[0]))
    for pool in pools.values():
        deleted = [(n, m) for n, m in pool if n.deleted and NODE_FINALIZER in n.finalizers]
        hold = why_deletions_wait([node for node, _ in deleted], len(pool), (), now)
        if hold and hold.kind == "settling":
            actions.settling = True
            continue
        actions.remove += [
            (machine, hold.message if hold else "")
            for _, machine in deleted
            if not machine.deleted and ABORTED not in machine.annotations
        ]
    return actions


def inherit(before: InheritedLimits, owner_chain: Sequence[ClusterApiObject]) -> InheritedLimits:
    """The latest edit to the Machine or to any owner wins; at first, the topmost that has a say.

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
    """In the order of their names, in which the first that matches a pod decides."""
    return [
        rule
        for rule in sorted(rules, key=lambda rule: rule.name)
        if not rule.machines
        or any(
            own.matches(machine.labels) and its.matches(cluster_labels)
            for own, its in rule.machines
        )
    ]


def replacement(owner_chain: Sequence[ClusterApiObject]) -> str:
    machine, top = owner_chain[0], owner_chain[-1]
    if top is machine:
        return f"{machine} has no owner, so nothing will replace it"
    if any(owner.deleted for owner in owner_chain[1:]):
        return f"{top} is being deleted, so it will not replace {machine}"
    if machine.deleted:
        return f"{machine} is being deleted already; {top} replaces it unless it has scaled down"
    return f"{top} will replace {machine}; to shrink it instead, lower its replicas"
