"""Whether removals that a person asks for stay within their group's availability."""

from collections.abc import Collection, Iterable

from offramp.model.claim import Claim
from offramp.model.group import NodeGroup
from offramp.model.node import Victim
from offramp.rules.group.inventory import selected
from offramp.rules.group.moves import surge_and_unavailable
from offramp.rules.node.availability import unavailable_nodes
from offramp.rules.topology import Topology


def why_group_limits_are_exceeded(
    group: NodeGroup, victims: Iterable[Victim], topology: Topology, claims: Collection[Claim]
) -> str | None:
    if (spec := group.spec) is None:
        return None
    available = {node.name for node in selected(spec, topology.nodes)}
    available -= unavailable_nodes(topology, claims).keys()
    remaining = available - {victim.name for victim in victims}
    wanted = spec.replicas - surge_and_unavailable(spec)[1]
    if remaining == available or len(remaining) >= wanted:
        return None
    return (
        f"this exceeds the limits of group {group.name}: {len(remaining)} of its machines would "
        f"be available until they are replaced, and its maxUnavailable asks for {wanted}"
    )
