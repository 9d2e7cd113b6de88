"""What each answer to an eviction means, and when to ask again."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum


class EvictionOutcome(StrEnum):
    LEAVING = "leaving"
    """Evicted, already gone, or going with its namespace: watch it go."""
    NO_BUDGET = "no-budget"
    BUSY = "busy"
    OVERLOADED = "overloaded"
    """The API server asks for less, which holds every pod and not just this one."""
    DENIED = "denied"


@dataclass(frozen=True, slots=True)
class EvictionResponse:
    outcome: EvictionOutcome
    retry_after: float | None = None
    """Seconds. None: only when the pod or one of its budgets changes."""
    text: str = ""


def read_response(
    status: int, causes: Collection[str], text: str, retry_after: float | None
) -> EvictionResponse:
    """Status 0 is no answer at all."""
    if 200 <= status < 300 or status == 404 or "NamespaceTerminating" in causes:
        return EvictionResponse(EvictionOutcome.LEAVING)
    if status == 409:
        # Another pod has the name, or the budget was contended. The watch tells which.
        return EvictionResponse(EvictionOutcome.BUSY, 0.5, text)
    if "DisruptionBudget" in causes or "more than one PodDisruptionBudget" in text:
        # A hint marks a passing race. The budget's watch usually ends the wait sooner.
        return EvictionResponse(EvictionOutcome.NO_BUDGET, retry_after, text)
    if status == 429 and retry_after is not None:
        about_this_pod = "admission webhook" in text
        return EvictionResponse(
            EvictionOutcome.BUSY if about_this_pod else EvictionOutcome.OVERLOADED,
            retry_after,
            text,
        )
    if status == 0 or status >= 500:
        return EvictionResponse(EvictionOutcome.BUSY, retry_after or 1.0, text)
    return EvictionResponse(EvictionOutcome.DENIED, 5.0, text)
