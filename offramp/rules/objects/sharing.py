"""Which policy's batch starts next, and what the others have due on the same nodes."""

from collections.abc import Collection, Iterable

from offramp.model.batch import PolicyRef, SharedWork
from offramp.model.maintenance import Work
from offramp.model.maintenance_policy import MaintenancePolicy
from offramp.model.provider import REBOOT, UPGRADE


def in_order_of_lead(policies: Iterable[MaintenancePolicy]) -> list[MaintenancePolicy]:
    """An action or a reboot can join an upgrade's drain, and a reboot can join an action's."""

    def rank(policy: MaintenancePolicy) -> tuple[bool, bool, str]:
        action = policy.spec.action if policy.spec else ""
        return action != UPGRADE, action == REBOOT, policy.name

    return sorted(policies, key=rank)


def shared_work(
    lead: Work, nodes: Collection[str], others: Iterable[tuple[PolicyRef, Work, Collection[str]]]
) -> list[SharedWork]:
    """Each of `others` is a policy, its work, and the nodes that it could start on now."""
    taken = set(nodes) if lead.drains else set()
    return [
        SharedWork(policy=ref, work=work, nodes=both)
        for ref, work, due in others
        if (work.has_command or work.action == REBOOT) and (both := sorted(taken.intersection(due)))
    ]
