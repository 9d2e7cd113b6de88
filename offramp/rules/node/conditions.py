"""Kubernetes's own conditions for a Node that an operation has."""

from offramp.model.claim import Claim
from offramp.model.names import NODE_CONDITIONS

PLANNED, DRAINING, DRAINED, IN_PROGRESS = NODE_CONDITIONS


def node_conditions(claim: Claim) -> dict[str, str]:
    """Returns the message of each that is true."""
    state = claim.maintenance if claim.is_maintenance else None
    if state and state.uncordoned_at:
        return {}
    what = state.work.action if state else "remove"
    is_out = claim.committed or claim.is_unproved
    holds = {
        PLANNED: True,
        DRAINING: bool(claim.cordoned_at and not claim.drained and claim.run),
        DRAINED: bool(claim.cordoned_at and claim.drained),
        IN_PROGRESS: is_out,
    }
    return {kind: f"Offramp: {what}" for kind, is_true in holds.items() if is_true}
