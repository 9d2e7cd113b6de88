"""Resolves a target to the machine to remove, in the same way for a plan and a real removal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from offramp.cluster.cluster import Cluster
from offramp.kube.groups import read_groups
from offramp.kube.records import NODE_CLAIMS, Stored
from offramp.model.claim import Claim
from offramp.model.cluster_api import ClusterApiOptions
from offramp.model.errors import BadInput, Refused
from offramp.model.group import NodeGroup
from offramp.model.names import Target
from offramp.model.node import Victim
from offramp.rules.cluster_api import machine_of, victim_of
from offramp.rules.group.inventory import group_of, provider_of
from offramp.rules.node.admission import identify
from offramp.rules.node.providers import only_provider
from offramp.rules.topology import Topology


@dataclass(frozen=True)
class IdentifiedVictim:
    victim: Victim
    group: NodeGroup | None = None
    claim: Claim | None = None
    """Once a removal has begun, its claim identifies the machine, since names can be reused."""
    maintenance: Claim | None = None
    """The claim of a maintenance that has the node now."""


async def with_etcd_if_needed(
    cluster: Cluster, targets: Sequence[Target], topology: Topology
) -> Topology:
    """Observes etcd in full only if a target may be a control-plane machine."""
    nodes = [topology.node(t.name) if t.kind == "node" else None for t in targets]
    all_workers = all(node and not topology.may_be_control_plane(node) for node in nodes)
    if all_workers and not await _on_control_plane_machines(cluster, targets):
        return await cluster.with_members(topology)
    return await cluster.with_kubelets(await cluster.with_etcd(topology))


async def _on_control_plane_machines(cluster: Cluster, targets: Sequence[Target]) -> bool:
    management = cluster.management
    machines = await management.machines(management.fresh) if management else []
    return any(m.control_plane and Target("node", m.node) in targets for m in machines)


async def identify_victim(
    cluster: Cluster,
    target: Target,
    topology: Topology,
    provider: str | None,
    groups: dict[str, NodeGroup] | None = None,
    owner_uid: str | None = None,
) -> IdentifiedVictim:
    groups = await read_groups(cluster.kube) if groups is None else groups
    stored = await NODE_CLAIMS.read(cluster.kube, str(target))
    if stored and stored.value.is_maintenance:
        maintained = stored.value.victim
        if topology.node(maintained.name) or owner_uid:
            found = await _identify(cluster, target, topology, provider, groups, owner_uid, None)
        else:  # Its Node was deleted while it was out, and the claim still knows the machine.
            named = provider_of(cluster.config, groups.get(maintained.group or ""))
            was_asked_for = named or not only_provider(cluster.config)
            earlier = maintained.provider if was_asked_for else None
            chosen = earlier if provider is None else provider or None
            victim = maintained.but(node_uid=None, provider=chosen)
            found = IdentifiedVictim(victim, groups.get(victim.group or ""))
        return replace(found, maintenance=stored.value)
    return await _identify(cluster, target, topology, provider, groups, owner_uid, stored)


async def _identify(
    cluster: Cluster,
    target: Target,
    topology: Topology,
    provider: str | None,
    groups: dict[str, NodeGroup],
    owner_uid: str | None,
    stored: Stored[Claim] | None,
) -> IdentifiedVictim:
    management = cluster.management
    machines = await management.machines(management.fresh) if management and not stored else []
    if management and owner_uid and not stored:
        if (machine := next((m for m in machines if m.uid == owner_uid), None)) is None:
            raise Refused(f"the Machine of {target} is gone already")
        victim = victim_of(management.name, management.provider, machine, target, topology)
        return IdentifiedVictim(victim)
    if stored is None:
        victim = identify(target, topology)
        if victim.target != str(target):
            stored = await NODE_CLAIMS.read(cluster.kube, victim.target)
    if stored is not None and not stored.value.is_maintenance:
        claim = stored.value
        if provider is not None and (provider or None) != claim.victim.provider:
            raise BadInput(
                f"the removal of {target} began with provider {claim.victim.provider or 'none'}",
                "Leave --provider out to go on with it, or abort it first.",
            )
        return IdentifiedVictim(claim.victim, groups.get(claim.victim.group or ""), claim)
    node = topology.node(victim.name) if victim.node_uid else None
    if management and node and (machine := machine_of(node, machines)):
        if provider not in (None, management.name):
            raise Refused(f"Cluster API owns {node.name}", f"Use provider {management.name}.")
        victim = victim_of(management.name, management.provider, machine, target, topology)
        return IdentifiedVictim(victim)
    group = group_of(node, victim.machine.role, groups.values()) if node else None
    if provider is None:
        provider = provider_of(cluster.config, group)
    if provider and isinstance(options := cluster.config.provider(provider), ClusterApiOptions):
        raise Refused(
            f"no Machine of Cluster {options.cluster} matches {victim.name}",
            "Name another provider with --provider, or --provider '' to leave the machine on.",
        )
    victim = victim.but(provider=provider or None, group=group.name if group else None)
    return IdentifiedVictim(victim, group)
