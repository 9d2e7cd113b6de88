"""What each response to an eviction request means, and when to retry."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum


class EvictionOutcome(StrEnum):
    LEAVING = "leaving"
    """The pod was evicted, is already gone, or is being deleted with its namespace."""
    NO_BUDGET = "no-budget"
    BUSY = "busy"
    OVERLOADED = "overloaded"
    """The API server is throttling requests, so the evictions of all pods must wait."""
    DENIED = "denied"


@dataclass(frozen=True, slots=True)
class EvictionResponse:
    outcome: EvictionOutcome
    retry_after: float | None = None
    """The delay in seconds. None means retry only when the pod or one of its budgets changes."""
    text: str = ""


def read_response(
    status: int, causes: Collection[str], text: str, retry_after: float | None
) -> EvictionResponse:
    """A status of 0 means that there was no response."""
    if 200 <= status < 300 or status == 404 or "NamespaceTerminating" in causes:
        return EvictionResponse(EvictionOutcome.LEAVING)
    if status == 409:
        # Another pod has the name, or the budget had a write conflict. The watch will show which.
        return EvictionResponse(EvictionOutcome.BUSY, 0.5, text)
    if "DisruptionBudget" in causes or "more than one PodDisruptionBudget" in text:
        # Retry-After indicates a brief race. The watch on the budget usually ends the wait sooner.
        return EvictionResponse(EvictionOutcome.NO_BUDGET, retry_after, text)
    if status == 429 and retry_after is not None:
        about_this_pod = "admission webhook" in text
        outcome = EvictionOutcome.BUSY if about_this_pod else EvictionOutcome.OVERLOADED
        return EvictionResponse(outcome, retry_after, text)
    if status == 0 or status >= 500:
        return EvictionResponse(EvictionOutcome.BUSY, retry_after or 1.0, text)
    return EvictionResponse(EvictionOutcome.DENIED, 5.0, text)
