"""An operation's status: as a page, as a row, and as a stream of lines."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from offramp.cli.text import field, wrapped
from offramp.model.blocker import Blocker
from offramp.model.duration import describe_local_time, format_elapsed
from offramp.model.status import State, Status, StepRecord, describe_user
from offramp.model.wording import join_some

_MAX_NOTES = 12


def describe_status(status: Status) -> str:
    return "\n".join(_page(status, datetime.now(UTC)))


def _page(status: Status, now: datetime) -> Iterator[str]:
    took = format_elapsed((status.finished_at or now) - status.started_at)
    yield from wrapped(f"{status.summary} — {status.state}, {took}", "", "  ")
    for index, record in enumerate(status.timeline):
        yield _step(status, record, now)
        later = status.timeline[index + 1 :]
        until = next((each.started_at for each in later if each.step == record.step), None)
        notes = [n for n in status.notes if n.step == record.step and n.at >= record.started_at]
        notes = [note for note in notes if not (until and note.at >= until)]
        for note in notes[-_MAX_NOTES:]:
            yield from wrapped(note.text, "      ")
    if not status.timeline:
        yield f"  ● {status.step}"
    if status.state.is_final:
        yield from field(status.state.capitalize(), status.message)
    elif not status.blockers and status.message and status.state is not State.PAUSED:
        yield from field("Now", status.message)
    if status.state is State.PAUSED and not any(b.kind == "pause" for b in status.blockers):
        yield from field("Paused", f"To go on: offramp resume {status.target}")
    for blocker in status.blockers:
        yield from field("Waits for", _blocker(blocker, now))
        yield from field("", blocker.remedy)
    if status.progress:
        yield from field("Progress", status.progress.describe())
        for name, why in status.progress.not_done.items():
            yield from field("Not done", f"{name}: {why}")
    elif status.children:
        yield from field("Under way", join_some(status.children, 6))
    if status.limits and not status.state.is_final:
        yield from field("Limits", status.limits.describe())
    for override in status.overrides:
        yield from field(override.label, f"{_clock(override.at)} {override.describe()}")
    for note in status.rejected:
        yield from field("Rejected", f"{_clock(note.at)} {note.text}")
    for warning in status.warnings:
        yield from field("Warning", warning)


def _step(status: Status, record: StepRecord, now: datetime) -> str:
    has_run_through = status.state in (State.SUCCEEDED, State.INCOMPLETE)
    stopped_here = record is status.timeline[-1] and not has_run_through
    if record.skipped:
        return f"  - {record.step:<21}skipped: {record.skipped}"
    mark = "✗" if stopped_here and status.state.is_final else "✓" if record.finished_at else "●"
    took = format_elapsed((record.finished_at or now) - record.started_at)
    return f"  {mark} {record.step:<21}{took}"


def _message(blocker: Blocker) -> str:
    here = describe_local_time(blocker.until, blocker.message) if blocker.until else ""
    return f"{blocker.message}, which is {here}" if here else blocker.message


def _blocker(blocker: Blocker, now: datetime) -> str:
    if blocker.since is None:
        return _message(blocker)
    waited = format_elapsed(now - blocker.since)
    return f"{_message(blocker)} (since {_clock(blocker.since)}, {waited})"


def _clock(timestamp: datetime) -> str:
    local = timestamp.astimezone()
    return f"{local:%H:%M:%S}" if local.date() == datetime.now().date() else f"{local:%F %H:%M:%S}"


def describe_all(statuses: Sequence[Status]) -> str:
    if not statuses:
        return "No operations."
    now = datetime.now(UTC)
    rows = [("TARGET", "KIND", "STATE", "STEP", "AGE")]
    for each in statuses:
        step = "-" if each.state is State.SUCCEEDED else each.step
        age = format_elapsed(now - each.started_at)
        rows.append((each.target, each.kind, str(each.state), step, age))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row, status in zip(rows, [None, *statuses], strict=True):
        lines.append("  ".join(map(str.ljust, row, widths)).rstrip())
        if status and status.is_out_of_service:  # Whoever thinks of returning it should know why.
            by = f", by {describe_user(status.by, status.by_claimed)}" if status.by else ""
            lines += wrapped(status.summary + by, "  ↳ ")
        if status and status.progress and not status.state.is_final:
            lines += wrapped(status.progress.describe(), "  ↳ ")
        for blocker in status.blockers[:1] if status else ():
            lines += wrapped(_message(blocker), "  ↳ ") + wrapped(blocker.remedy, "    ")
        if status and status.state.exit_status:
            lines += wrapped(status.message, "  ↳ ")
    return "\n".join(lines)


class ProgressLog:
    """Gives logs and pipes one line for each thing that has happened since the last status."""

    def __init__(self) -> None:
        self._printed: set[object] = set()
        self._progress: object = None
        self._latest = datetime.min.replace(tzinfo=UTC)

    def new_lines(self, status: Status) -> list[str]:
        now = datetime.now(UTC)
        events = [(r.started_at, 1, f"{r.step}") for r in status.timeline if not r.skipped]
        events += [(note.at, 0, f"  {note.text}") for note in status.notes]
        events += [(o.at, 0, f"  {o.label.lower()}: {o.describe()}") for o in status.overrides]
        events += [(note.at, 0, f"  rejected {note.text}") for note in status.rejected]
        for blocker in status.blockers:
            text = f"  waits: {_message(blocker)}. {blocker.remedy}"
            events.append((blocker.since or status.started_at, 2, text))
        if (progress := status.progress) and not status.state.is_final:
            # An estimate that changes by itself is not worth a line.
            facts = progress.but(seconds_left=progress.seconds_left and 1)
            if facts != self._progress:
                self._progress = facts
                events.append((now, 2, f"  {progress.describe()}"))
        if status.state.is_final:
            events.append((status.finished_at or now, 3, f"{status.state}: {status.message}"))
        if status.state.is_final or status.is_out_of_service:
            at = status.finished_at or next((b.since for b in status.blockers), None) or now
            events += [(at, 4, f"warning: {warning}") for warning in status.warnings]
        fresh = sorted((e for e in events if e not in self._printed), key=lambda e: e[:2])
        self._printed.update(fresh)
        lines = []
        for at, _, text in fresh:
            # A wait whose cause has changed keeps its start, but a log must not go back in time.
            self._latest = max(self._latest, at)
            lines.append(f"{_clock(self._latest)} {status.target} {text}".rstrip())
        return lines
