"""Which nodes a person means by names, by a selector, or by --all."""

from collections.abc import Mapping

from offramp.model.batch import MAX_NODES
from offramp.model.claim import Claim
from offramp.model.errors import BadInput
from offramp.model.maintenance import RETURN
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.names import Target
from offramp.model.selector import parse_selector
from offramp.model.wording import join_some
from offramp.rules.topology import Topology


def matching(selector: str, topology: Topology) -> list[str]:
    parsed = parse_selector(selector)
    if names := [node.name for node in topology.nodes if parsed.matches(node.labels)]:
        return names
    raise BadInput(
        f"no Node matches the selector {selector[:80]!r}", "See: kubectl get nodes --show-labels"
    )


def select_names(
    given: MaintenanceInput, topology: Topology, claims: Mapping[str, Claim]
) -> list[str]:
    """A node in maintenance can be named even if its Node was deleted while it was out."""
    out = [name for name, claim in claims.items() if claim.is_maintenance]
    if given.selector is not None:
        names = matching(given.selector, topology)
    elif given.all_nodes:
        names = [node.name for node in topology.nodes] + (out if given.action == RETURN else [])
    else:
        names = [_node_name(text, topology, out) for text in given.nodes]
    # A mistyped name must not leave the node that was meant in the batch.
    known = [*out, *topology.controllers]
    excluded = {_node_name(text, topology, known) for text in given.exclude}
    if names and not (names := [name for name in names if name not in excluded]):
        raise BadInput("--exclude leaves no node", "Exclude fewer.")
    if len(names := list(dict.fromkeys(names))) > MAX_NODES:
        cause = f"that is {len(names)} nodes, and one command takes up to {MAX_NODES}"
        raise BadInput(cause, "Take them a part at a time, with -l.")
    return names


def _node_name(text: str, topology: Topology, out: list[str]) -> str:
    if (target := Target.parse(text)).kind != "node":
        remedy = f"Name Nodes, or select them with -l. After a pause: offramp resume {target}"
        raise BadInput(f"{target} is not a Node", remedy)
    if topology.node(target.name) is None and target.name not in out:
        known = join_some((node.name for node in topology.nodes), 5) or "none"
        raise BadInput(f"there is no Node named {target.name}", f"The cluster has: {known}.")
    return target.name
