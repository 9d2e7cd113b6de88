"""Our finalizer and taint go where a group's spec wants them, and come off everywhere else."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from offramp.model.cluster import Node
from offramp.model.group import NodeGroup
from offramp.model.names import FINALIZER, OUTDATED_TAINT
from offramp.model.rollout import GroupRecord
from offramp.rules.stock import Stock


@dataclass
class Marks:
    """Each Node, with whether the mark goes on or comes off."""

    finalizers: list[tuple[Node, bool]] = field(default_factory=list)
    taints: list[tuple[Node, bool]] = field(default_factory=list)


def marks_due(
    group: NodeGroup | None,
    stock: Stock | None,
    record: GroupRecord,
    nodes: Iterable[Node],
    were_ours: Collection[str],
) -> Marks:
    """`group` is None once it is deleted, and `stock` while it is invalid."""
    marks, spec = Marks(), group.spec if group else None
    if group and spec is None:
        return marks  # An unreadable spec has switched nothing off.
    guards = bool(group and group.uid and spec and spec.deletion.on_node_delete)
    mine = {node.uid for node in stock.nodes} if stock else set()
    seats = stock.standing.seats if stock else ()
    outdated = {seat.node.uid for seat in seats if seat.outdated}
    current = {seat.node.uid for seat in seats} - outdated
    for node in nodes:
        if not (node.uid in mine or node.uid in were_ours) or node.uid in record.leaving:
            continue
        guarded, tainted = FINALIZER in node.finalizers, OUTDATED_TAINT in node.taints
        disowned = group is None or (stock is not None and node.uid not in mine)
        if guards and node.uid in mine and not guarded and not node.deleted:
            marks.finalizers.append((node, True))
        elif guarded and (disowned or not guards):
            marks.finalizers.append((node, False))
        if node.uid in outdated and not tainted and stock and not stock.hold:
            marks.taints.append((node, True))
        elif tainted and (disowned or node.uid in current):
            marks.taints.append((node, False))
    return marks
