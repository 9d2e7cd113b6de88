"""What an operation waits for. Decisions go by a blocker's fields, and never by its message."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum

from pydantic import model_validator

from offramp.model.base import Model, digest
from offramp.model.earlier_releases import what_wording_meant
from offramp.model.errors import RetryableError
from offramp.model.wording import one_line

OUT_OF_SERVICE, APPROVAL, AVAILABILITY = "out-of-service", "approval", "availability"
SEPARATE_ETCD, ADDONS, CHILD = "separate-etcd", "addons", "child"
MAX_UNAVAILABLE = "maxUnavailable"


class Need(StrEnum):
    TIME = "time"
    """Ordinary progress, a wait that a person chose, or one that another operation reports."""
    ATTENTION = "attention"
    """Offramp keeps trying, and a person should look if it lasts."""
    DECISION = "decision"
    """Only a person can end it."""


_NEEDS_TIME = (
    *("turn", CHILD, "pause", "settling", OUT_OF_SERVICE, "host-work", "verify", "window"),
    "join",
)
_NEEDS_A_DECISION = ("limit", "resume", "shutdown", "overdue", "local-data", APPROVAL, "repair")
_RELEASABLE = (
    *("hook", "provider", "new-pods", "shutdown", "action", "cordon", "workloads"),
    *("snapshot", "surge", "local-data", "window", "gate", "fence", SEPARATE_ETCD),
)


class Blocker(Model):
    kind: str
    name: str
    """Its subject, such as the hook, the budget or the node."""
    needs: Need = Need.ATTENTION
    """Unless it is given, the kind decides this."""
    message: str
    remedy: str = ""
    since: datetime | None = None
    until: datetime | None = None
    """When it ends by itself, if that is known."""
    child_kind: str = ""
    """For the kind `child`, the kind of what that operation waits for."""
    child_needs: Need | None = None
    pod: str = ""
    """A pod that holds up the drain, and that could be forced."""

    @model_validator(mode="before")
    @classmethod
    def _with_needs(cls, given: object) -> object:
        if not isinstance(given, dict) or "needs" in given:
            return given
        usual = dict.fromkeys(_NEEDS_TIME, Need.TIME)
        usual |= dict.fromkeys(_NEEDS_A_DECISION, Need.DECISION)
        needs = usual.get(given.get("kind", ""), Need.ATTENTION)
        return given | {"needs": needs} | what_wording_meant(given)

    @staticmethod
    def of(problem: RetryableError) -> "Blocker":
        return Blocker(
            kind=problem.kind,
            name=problem.subject,
            message=one_line(problem.cause, 500),
            remedy=problem.remedy,
        )

    @property
    def is_releasable(self) -> bool:
        return self.kind in _RELEASABLE or (self.kind, self.name) == (AVAILABILITY, MAX_UNAVAILABLE)

    @property
    def is_named_by_user(self) -> bool:
        return self.kind in ("hook", "gate", "action")


def fingerprint(blockers: Iterable[Blocker]) -> str:
    return digest(sorted((b.kind, b.name, b.message, b.needs) for b in blockers))
