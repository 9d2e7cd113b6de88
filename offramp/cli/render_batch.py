"""A batch as a table with one row for each node: live, and at the end as a summary."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from rich.cells import cell_len, set_cell_size

from offramp.cli.render_status import failures, record, title, waits
from offramp.cli.text import field, width, wrapped
from offramp.model.blocker import Blocker
from offramp.model.duration import format_duration, format_elapsed
from offramp.model.status import NodeRow, NodeState, Progress, State, Status
from offramp.operations.watching import HostOutput, Seen
from offramp.rules.display import describe_result, describe_step, is_progress, unlisted

_MARKS = {
    NodeState.TO_COME: " ",
    NodeState.UNDER_WAY: "●",
    NodeState.DONE: "✓",
    NodeState.NOT_NEEDED: "-",
    NodeState.SKIPPED: "✗",
    NodeState.FAILED: "✗",
}
_BAR, _LONGEST_NAME, _FEWEST_ROWS = 20, 30, 3
_BRIEF_WAIT = timedelta(seconds=30)


def describe_batch(
    status: Status, seen: Seen, now: datetime, height: int | None = None
) -> list[str]:
    """With a `height`, it fits a screen of that many lines."""
    progress = status.progress or Progress()
    above = [*title(status, now), *wrapped(_standing(status, progress, seen), "", "  "), ""]
    below = list(_below(status, seen, now))
    if height is None:
        return [*above, *table(progress, progress.nodes, seen, now, cut=False), *below]
    above = [_cut(line) for line in above]
    room = max(height - len(above) - len(below) - 3, _FEWEST_ROWS)
    rows = table(progress, _most_telling(progress.nodes, room), seen, now, cut=True)
    return [*above, *rows, *map(_cut, below)][:height]


def _standing(status: Status, progress: Progress, seen: Seen) -> str:
    if status.state.is_final:
        by = f" by {status.by}" if status.by else ""
        started = f"started {status.started_at.astimezone():%F %H:%M %Z}{by}"
        return f"{status.target} in {status.cluster}, {started}"
    filled = _BAR * progress.finished // max(progress.total, 1)
    parts = [f"{'█' * filled}{'░' * (_BAR - filled)} {progress.finished} of {progress.total}"]
    if progress.seconds_left:
        parts.append(f"about {_roughly(progress.seconds_left)} left")
    return ", ".join(parts) + (f"; {seen.etcd}" if seen.etcd else "")


def _roughly(seconds: int) -> str:
    return format_duration(timedelta(seconds=seconds if seconds < 60 else round(seconds / 60) * 60))


def _most_telling(rows: Sequence[NodeRow], room: int) -> list[NodeRow]:
    """Those under way come first, then those that were not done, then those nearest to now."""
    finished = sum(row.state not in (NodeState.UNDER_WAY, NodeState.TO_COME) for row in rows)

    def rank(at: int) -> tuple[bool, bool, int]:
        state = rows[at].state
        return state is not NodeState.UNDER_WAY, _MARKS[state] != "✗", abs(at - finished)

    return [rows[at] for at in sorted(sorted(range(len(rows)), key=rank)[:room])]


def table(
    progress: Progress, rows: Sequence[NodeRow], seen: Seen, now: datetime, cut: bool
) -> Iterator[str]:
    cells = [("  NODE", "STEP" if progress.finished < progress.total else "RESULT", "TIME", "")]
    cells += [_cells(row, progress, seen, now, cut) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, step, took, detail in cells:
        start = f"{name:<{widths[0]}}  {step:<{widths[1]}}  {took:>{max(widths[2], 6)}}  "
        if cut or not detail:
            yield _cut(start + detail) if cut else start.rstrip()
        else:
            yield from wrapped(detail, start, " " * (len(start) if len(start) < 40 else 4))
    kinds = zip(unlisted(progress, rows), ("finished", "under way", "to come"), strict=True)
    if more := [f"{number} more {what}" for number, what in kinds if number]:
        yield f"  … {', '.join(more)}"


def _cells(
    row: NodeRow, progress: Progress, seen: Seen, now: datetime, cut: bool
) -> tuple[str, str, str, str]:
    name = row.name
    if cut and len(name) > _LONGEST_NAME:  # Names often differ only at their ends.
        name = f"{name[: _LONGEST_NAME // 2 - 1]}…{name[-_LONGEST_NAME // 2 :]}"
    step, since, detail = str(row.state), row.started_at, describe_result(row, progress.not_done)
    if row.state is NodeState.UNDER_WAY:
        step = row.doing or "starting"
        if (own := seen.nodes.get(row.name)) and own.timeline:
            step, since, detail = _doing(own, seen.output.get(row.name))
    took = _seconds((row.finished_at or now) - since) if since else ""
    return f"{_MARKS[row.state]} {name}", step, took, detail


def _doing(status: Status, output: HostOutput | None) -> tuple[str, datetime, str]:
    step, since = describe_step(status), status.timeline[-1].started_at
    said = next((each.message for each in status.blockers if each.kind != "host-work"), "")
    if status.host_step and output and output.is_current(status):
        step += f": {output.phase}" if output.phase else ""
        said = re.sub(r"^\[[a-z/-]+\] ", "", output.lines[-1].text)
    return step, since, said.removeprefix(f"{status.target} is not back yet: ")


def _seconds(took: timedelta) -> str:
    return (
        format_elapsed(took)
        if took.total_seconds() >= 10
        else f"{max(took.total_seconds(), 0):.0f}s"
    )


def _below(status: Status, seen: Seen, now: datetime) -> Iterator[str]:
    lines = list(failures(seen))
    lines += [""] * bool(lines)
    if status.state.is_final:
        lines += field(status.state.capitalize(), status.message)
    if status.state is State.INCOMPLETE:
        lines += field("Next", "The same command does the nodes that are not done.")
    lines += waits(
        status.but(blockers=[b for b in status.blockers if is_worth_telling(b, seen, now)]), now
    )
    lines += record(status)
    yield from ["", *lines] if lines else []


def is_worth_telling(blocker: Blocker, seen: Seen, now: datetime) -> bool:
    """A healthy drain waits for a budget whenever a new pod is starting."""
    if blocker.child_kind == "budget" and (own := seen.nodes.get(blocker.name)):
        return any(each.since and now - each.since > _BRIEF_WAIT for each in own.blockers)
    return not is_progress(blocker)


def _cut(line: str) -> str:
    line = line.rstrip()
    return line if cell_len(line) <= width() else set_cell_size(line, width() - 1) + "…"
