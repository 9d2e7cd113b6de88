"""When to run the `blocked` hooks for an operation that is waiting."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from offramp.model.blocker import Blocker, Need


def notification_time(blockers: Iterable[Blocker], after: timedelta) -> datetime | None:
    delays = {Need.DECISION: timedelta(0), Need.ATTENTION: after}
    return min(
        (b.since + delays[b.needs] for b in blockers if b.since and b.needs in delays), default=None
    )


def urgent_kinds(blockers: Iterable[Blocker]) -> list[str]:
    """Each of these gets a notice of its own, even if the wait has been reported already."""
    return sorted({blocker.kind for blocker in blockers if blocker.needs is Need.DECISION})
