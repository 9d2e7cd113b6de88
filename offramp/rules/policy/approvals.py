"""What an approval is for. It lapses when any part of that changes."""

from collections.abc import Iterable
from dataclasses import dataclass

from offramp.model.base import digest
from offramp.model.batch import BatchRecord
from offramp.model.blocker import APPROVAL, Blocker
from offramp.model.claim import Claim
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Role
from offramp.model.limits import AppliedLimits
from offramp.model.policy import ApprovalRule, Per
from offramp.model.rollout import AdditionRequest
from offramp.model.wording import count


@dataclass(frozen=True)
class Proposal:
    plan: str
    """A digest of the nodes, the action and the limits."""
    text: str

    def blocker(self, target: str, requester: str) -> Blocker:
        other = f"Somebody other than {requester}" if requester else "Somebody"
        return Blocker(
            kind=APPROVAL,
            name=self.plan,
            message=f"this needs an approval: {self.text}",
            remedy=f"{other} must run: offramp approve {target}",
        )


def approval_per(rules: Iterable[ApprovalRule], role: Role) -> Per | None:
    """Of two rules for one role, the stricter applies."""
    wanted = {rule.per for rule in rules if rule.role in (None, role)}
    return next((per for per in (Per.NODE, Per.OPERATION) if per in wanted), None)


def for_node(claim: Claim, limits: AppliedLimits) -> Proposal:
    victim, state = claim.victim, claim.maintenance
    node = f"the {'control-plane' if victim.control_plane else 'worker'} node {victim.name}"
    what = state.work.describe(node) if state and claim.is_maintenance else f"Remove {node}"
    what += f", with provider {victim.provider}" if victim.provider else ""
    return _proposal(what, claim.operation_id, limits)


def for_batch(record: BatchRecord, limits: AppliedLimits) -> Proposal:
    what = f"{record.spec.goal.describe(count(len(record.uids), 'node'))}, as batch/{record.name}"
    what += f", up to {record.limit} at a time" if record.limit > 1 else ""
    return _proposal(what, [str(record.started_at), sorted(record.uids)], limits)


def for_group(group: NodeGroup, limits: AppliedLimits) -> Proposal:
    assert group.spec is not None
    size = f"{count(group.spec.replicas, 'machine')} {group.spec.version or ''}".strip()
    return _proposal(f"Bring group {group.name} to {size}", group.spec.as_json(), limits)


def for_addition(request: AdditionRequest) -> Proposal:
    what = f"Join {request.host} as {request.machine.node}, with the role {request.machine.role}"
    return Proposal(digest([what, request.operation_id]), what)


def _proposal(what: str, identity: object, limits: AppliedLimits) -> Proposal:
    return Proposal(digest([what, identity, limits.key]), f"{what}. Limits: {limits.describe()}")


def why_approval_is_refused(by: str | None, requesters: Iterable[str]) -> str | None:
    if not by:
        return "an approval must say who gives it, as `by`"
    return f"{by} asked for this operation, and so cannot approve it" if by in requesters else None
