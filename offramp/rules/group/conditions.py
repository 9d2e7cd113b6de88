"""A NodeGroup's status, as `kubectl get`, `kubectl wait` and `kubectl scale` read it."""

from collections.abc import Sequence
from datetime import datetime

from offramp.model.blocker import Blocker
from offramp.model.group import Condition, GroupStatus, NodeGroup
from offramp.model.kubernetes import Node
from offramp.model.node import NodeRequest
from offramp.model.wording import count, join_some
from offramp.rules.group.inventory import Inventory, selected
from offramp.rules.group.moves import purpose

_KINDS_WITH_OWN_REASON = ("spec", "resume", "pause", "version", "settling", "repair")


def group_status(
    group: NodeGroup,
    nodes: Sequence[Node],
    inventory: Inventory | None,
    blockers: Sequence[Blocker],
    now: datetime,
) -> GroupStatus:
    mine = selected(group.spec, nodes) if group.spec else []
    machines = inventory.state.machines if inventory else ()
    invalid_spec = next((blocker for blocker in blockers if blocker.kind == "spec"), None)
    blocker = invalid_spec or next(iter(blockers), None)
    at_rest = inventory is not None and inventory.state.at_rest
    unhealthy = [machine.node.name for machine in machines if machine.unhealthy]
    if blocker:
        reason = blocker.name if blocker.kind in _KINDS_WITH_OWN_REASON else "Waiting"
        message = f"{blocker.message}. {blocker.remedy}".strip()
    elif inventory and not at_rest:
        reason = "Repairing" if inventory.state.ailing else "RollingOut"
        message = purpose(inventory.state)
    elif unhealthy:
        reason, message = "NodesUnhealthy", f"unhealthy: {join_some(unhealthy)}"
    else:
        reason, message = "UpToDate", f"{count(len(mine), 'machine')}, as the spec asks"
    conditions = {
        "Ready": at_rest and not unhealthy,
        "Progressing": inventory is not None and not at_rest and inventory.blocker is None,
        "Blocked": blocker is not None,
    }
    if group.spec and group.spec.repair:
        children = inventory.record.children().values() if inventory else ()
        conditions["Repairing"] = any(
            isinstance(each.request, NodeRequest) and each.request.is_repair for each in children
        )
    return GroupStatus(
        observed_generation=group.generation,
        replicas=len(mine),
        ready_replicas=sum(node.ready for node in mine),
        updated_replicas=sum(not machine.outdated for machine in machines),
        selector=str(group.spec.selector) if group.spec else "",
        conditions=[
            Condition(
                type=kind,
                status=str(is_true),
                reason=reason,
                message=message,
                last_transition_time=now.replace(microsecond=0),
                observed_generation=group.generation,
            )
            for kind, is_true in conditions.items()
        ],
    )
