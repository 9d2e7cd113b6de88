"""When a wait becomes a person's business."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from offramp.model.status import Blocker
from offramp.rules.node.hooks import STILL_RUNNING

_ONLY_A_PERSON = ("limit", "resume", "shutdown")
# Another operation speaks for these, or a person chose them.
_NOT_OURS = ("turn", "child", "pause", "settling")


def notification_time(blockers: Iterable[Blocker], after: timedelta) -> datetime | None:
    return min(
        (
            blocker.since + (timedelta(0) if blocker.kind in _ONLY_A_PERSON else after)
            for blocker in blockers
            if blocker.since
            and blocker.kind not in _NOT_OURS
            # A machine may take minutes to destroy. A command that hangs fails at its timeout.
            and not blocker.message.endswith(STILL_RUNNING)
        ),
        default=None,
    )
