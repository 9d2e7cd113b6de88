"""When windows and freezes allow a disruption. All sums are in UTC, since local days vary."""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from offramp.model.blocker import Blocker
from offramp.model.policy import WINDOW, Freeze, Window
from offramp.model.wording import one_line
from offramp.rules.node.hooks import release_command

# Starting inside the hour that a change of the clocks repeats would miss or repeat an opening.
_CLOCK_CHANGE = timedelta(hours=3)


def next_allowed(windows: Sequence[Window], freezes: Sequence[Freeze], now: datetime) -> datetime:
    """Returns `now` if a disruption is allowed now. With no windows, only freezes forbid."""
    at = now.astimezone(UTC)
    while True:
        at = min((_open_from(window, at) for window in windows), default=at)
        if (freeze := _freeze_at(freezes, at)) is None:
            return at
        at = _bounds(freeze)[1]


def why_closed(
    windows: Sequence[Window], freezes: Sequence[Freeze], now: datetime, target: str
) -> Blocker | None:
    if (opening := next_allowed(windows, freezes, now)) <= now:
        return None
    freeze = _freeze_at(freezes, now)
    cause = "no maintenance window is open"
    if freeze:
        cause = "a freeze is on" + (f" ({one_line(freeze.reason, 100)})" if freeze.reason else "")
    zones = [w.time_zone for w in windows if _open_from(w, opening) == opening]
    zone = zones[0] if zones else (freeze or freezes[0]).time_zone
    local = opening.astimezone(ZoneInfo(zone))
    return Blocker(
        kind=WINDOW,
        name=WINDOW,
        message=f"{cause}; the next opening is {local:%a %F %H:%M} {zone}",
        remedy=f"To go ahead now: {release_command(target, WINDOW)} --reason <why>",
        until=opening,
    )


def _open_from(window: Window, at: datetime) -> datetime:
    earlier = (at - window.duration - _CLOCK_CHANGE).astimezone(ZoneInfo(window.time_zone))
    openings = (each.astimezone(UTC) for each in CronSim(window.schedule, earlier))
    return next(max(opening, at) for opening in openings if opening + window.duration > at)


def _freeze_at(freezes: Sequence[Freeze], at: datetime) -> Freeze | None:
    return next((each for each in freezes if _bounds(each)[0] <= at < _bounds(each)[1]), None)


def _bounds(freeze: Freeze) -> list[datetime]:
    days, zone = (freeze.first, freeze.last + timedelta(days=1)), ZoneInfo(freeze.time_zone)
    return [datetime.combine(day, time(), zone).astimezone(UTC) for day in days]
