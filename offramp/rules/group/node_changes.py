"""Which of a group's Nodes must gain or lose Offramp's finalizer and the outdated taint."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Node
from offramp.model.names import FINALIZER, OUTDATED_TAINT
from offramp.model.rollout import GroupRecord
from offramp.rules.group.inventory import Inventory


@dataclass
class NodeChanges:
    """Each entry is a Node, with True to add the finalizer or taint and False to remove it."""

    finalizers: list[tuple[Node, bool]] = field(default_factory=list)
    taints: list[tuple[Node, bool]] = field(default_factory=list)


def node_changes(
    group: NodeGroup | None,
    inventory: Inventory | None,
    record: GroupRecord,
    nodes: Iterable[Node],
    were_ours: Collection[str],
) -> NodeChanges:
    """`group` is None once the group is deleted, and `inventory` is None while it is invalid."""
    changes, spec = NodeChanges(), group.spec if group else None
    if group and spec is None:
        return changes  # An unreadable spec must not be taken to mean that options are off.
    guards = bool(group and group.uid and spec and spec.deletion.on_node_delete)
    mine = {node.uid for node in inventory.nodes} if inventory else set()
    machines = inventory.state.machines if inventory else ()
    outdated = {machine.node.uid for machine in machines if machine.outdated}
    current = {machine.node.uid for machine in machines} - outdated
    for node in nodes:
        if not (node.uid in mine or node.uid in were_ours) or node.uid in record.leaving:
            continue
        guarded, tainted = FINALIZER in node.finalizers, OUTDATED_TAINT in node.taints
        disowned = group is None or (inventory is not None and node.uid not in mine)
        if guards and node.uid in mine and not guarded and not node.deletion_timestamp:
            changes.finalizers.append((node, True))
        elif guarded and (disowned or not guards):
            changes.finalizers.append((node, False))
        if node.uid in outdated and not tainted and inventory and not inventory.blocker:
            changes.taints.append((node, True))
        elif tainted and (disowned or node.uid in current):
            changes.taints.append((node, False))
    return changes
