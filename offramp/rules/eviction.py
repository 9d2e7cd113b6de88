"""What each answer to an eviction means, and when to ask again."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum


class Meaning(StrEnum):
    LEAVING = "leaving"
    """Evicted, already gone, or going with its namespace: watch it go."""
    NO_BUDGET = "no-budget"
    BUSY = "busy"
    OVERLOADED = "overloaded"
    """The API server asks for less, which holds every pod and not just this one."""
    DENIED = "denied"


@dataclass(frozen=True, slots=True)
class Answer:
    meaning: Meaning
    retry_after: float | None = None
    """Seconds. None: only when the pod or one of its budgets changes."""
    text: str = ""


def read_answer(
    status: int, causes: Collection[str], text: str, retry_after: float | None
) -> Answer:
    """Status 0 is no answer at all."""
    if 200 <= status < 300 or status == 404 or "NamespaceTerminating" in causes:
        return Answer(Meaning.LEAVING)
    if status == 409:
        # Another pod has the name, or the budget was contended. The watch tells which.
        return Answer(Meaning.BUSY, 0.5, text)
    if "DisruptionBudget" in causes or "more than one PodDisruptionBudget" in text:
        # A hint marks a passing race. The budget's watch usually ends the wait sooner.
        return Answer(Meaning.NO_BUDGET, retry_after, text)
    if status == 429 and retry_after is not None:
        about_this_pod = "admission webhook" in text
        return Answer(Meaning.BUSY if about_this_pod else Meaning.OVERLOADED, retry_after, text)
    if status == 0 or status >= 500:
        return Answer(Meaning.BUSY, retry_after or 1.0, text)
    return Answer(Meaning.DENIED, 5.0, text)
