"""When to run the `blocked` hooks for an operation that is waiting."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from offramp.model.status import Blocker
from offramp.rules.node.hooks import STILL_RUNNING

# Only a person can clear these.
_NOTIFY_AT_ONCE = ("limit", "resume", "shutdown", "overdue", "local-data", "approval", "repair")
# Another operation reports these, a user asked for them, or they become "overdue" in time.
_NEVER_NOTIFY = (
    "turn",
    "child",
    "pause",
    "settling",
    "out-of-service",
    "host-work",
    "verify",
    "window",
)


def notification_time(blockers: Iterable[Blocker], after: timedelta) -> datetime | None:
    times = []
    for blocker in blockers:
        # Destroying a machine may take minutes, and a command that hangs fails at its timeout.
        command_is_running = blocker.message.endswith(STILL_RUNNING)
        if blocker.since and blocker.kind not in _NEVER_NOTIFY and not command_is_running:
            delay = timedelta(0) if blocker.kind in _NOTIFY_AT_ONCE else after
            times.append(blocker.since + delay)
    return min(times, default=None)


def urgent_kinds(blockers: Iterable[Blocker]) -> list[str]:
    """Each of these gets a notice of its own, even if the wait has been reported already."""
    return sorted({blocker.kind for blocker in blockers if blocker.kind in _NOTIFY_AT_ONCE})
