"""A NodeGroup's status, as `kubectl get`, `kubectl wait` and `kubectl scale` read it."""

from collections.abc import Sequence
from datetime import datetime

from offramp.model.cluster import Node
from offramp.model.group import Condition, GroupStatus, NodeGroup
from offramp.model.status import Blocker
from offramp.model.wording import count, some
from offramp.rules.rollout import purpose
from offramp.rules.stock import Stock, selected

_NAMED_BY_THEMSELVES = ("spec", "resume", "pause", "version", "settling")


def group_status(
    group: NodeGroup,
    nodes: Sequence[Node],
    stock: Stock | None,
    blockers: Sequence[Blocker],
    now: datetime,
) -> GroupStatus:
    mine = selected(group.spec, nodes) if group.spec else []
    seats = stock.standing.seats if stock else ()
    own = next((blocker for blocker in blockers if blocker.kind == "spec"), None)
    blocker = own or next(iter(blockers), None)
    at_rest = stock is not None and stock.standing.at_rest
    sick = [seat.node.name for seat in seats if seat.sick]
    if blocker:
        reason = blocker.name if blocker.kind in _NAMED_BY_THEMSELVES else "Waiting"
        message = f"{blocker.message}. {blocker.remedy}".strip()
    elif stock and not at_rest:
        reason, message = "RollingOut", purpose(stock.standing)
    elif sick:
        reason, message = "NodesUnhealthy", f"unhealthy: {some(sick)}"
    else:
        reason, message = "UpToDate", f"{count(len(mine), 'machine')}, as the spec asks"
    holds = {
        "Ready": at_rest and not sick,
        "Progressing": stock is not None and not at_rest and stock.hold is None,
        "Blocked": blocker is not None,
    }
    return GroupStatus(
        observed_generation=group.generation,
        replicas=len(mine),
        ready_replicas=sum(node.ready for node in mine),
        updated_replicas=sum(not seat.outdated for seat in seats),
        selector=str(group.spec.selector) if group.spec else "",
        conditions=[
            Condition(
                type=kind,
                status=str(true),
                reason=reason,
                message=message,
                last_transition_time=now.replace(microsecond=0),
                observed_generation=group.generation,
            )
            for kind, true in holds.items()
        ],
    )
