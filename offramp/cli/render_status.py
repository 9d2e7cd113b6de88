"""An operation's status, as a page and as a row of a list."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from offramp.cli.text import columns, field, width, wrapped
from offramp.model.blocker import Blocker
from offramp.model.duration import describe_local_time, format_elapsed
from offramp.model.node import Step
from offramp.model.status import State, Status, StepRecord, describe_user
from offramp.model.wording import join_some
from offramp.operations.watching import Seen, has_failed_on_its_host
from offramp.rules.display import describe_kind, describe_state, is_progress

_MAX_NOTES = 12


def describe_status(status: Status, seen: Seen | None = None) -> str:
    return "\n".join(_page(status, seen or Seen(), datetime.now(UTC)))


def title(status: Status, now: datetime) -> list[str]:
    took = format_elapsed((status.finished_at or now) - status.started_at)
    return wrapped(f"{status.summary} — {describe_state(status)}, {took}", "", "  ")


def _page(status: Status, seen: Seen, now: datetime) -> Iterator[str]:
    yield from title(status, now)
    for index, step in enumerate(status.timeline):
        later = status.timeline[index + 1 :]
        until = next((each.started_at for each in later if each.step == step.step), None)
        notes = [n for n in status.notes if n.step == step.step and n.at >= step.started_at]
        notes = [note for note in notes if not (until and note.at >= until)]
        if status.has_one_node and (notes or not step.skipped):
            yield _step(status, step, now)
        for note in notes[-_MAX_NOTES:]:
            yield from wrapped(note.text, "      " if status.has_one_node else "  ")
    output = seen.output.get(status.target)
    if status.state.is_final:
        yield from field(status.state.capitalize(), status.message)
    elif status.state is not State.PAUSED and all(map(is_progress, status.blockers)):
        for text in [each.message for each in status.blockers] or [status.message]:
            yield from field("Now", text)
        if output and output.lines and (status.host_step or status.kind == "addition"):
            yield f"  {'Host':<12}{output.lines[-1].text}"[: width()]
    yield from waits(status, now)
    if status.progress:
        yield from field("Progress", status.progress.describe())
    elif status.children:
        yield from field("Under way", join_some(status.children, 6))
    yield from failures(seen)
    yield from record(status)


def waits(status: Status, now: datetime) -> Iterator[str]:
    if status.state is State.PAUSED and not any(b.kind == "pause" for b in status.blockers):
        yield from field("Paused", f"To go on: offramp resume {status.target}")
    for blocker in status.blockers:
        if not is_progress(blocker):
            yield from field("Waits for", _blocker(blocker, now))
            yield from field("", blocker.remedy)


def failures(seen: Seen) -> Iterator[str]:
    for name, output in seen.output.items():
        if output.lines and has_failed_on_its_host(seen.nodes[name]):
            yield f"  {name} last printed this. For all of it: offramp logs {name}"
            yield from (f"    │ {line.text}" for line in output.lines)


def record(status: Status) -> Iterator[str]:
    if status.limits and status.limits.is_set and not status.state.is_final:
        yield from field("Limits", status.limits.describe())
    for override in status.overrides:
        yield from field(override.label, f"{clock(override.at)} {override.describe()}")
    for note in status.rejected:
        yield from field("Rejected", f"{clock(note.at)} {note.text}")
    for warning in status.warnings:
        yield from field("Warning", warning)


def _step(status: Status, step: StepRecord, now: datetime) -> str:
    has_run_through = status.state in (State.SUCCEEDED, State.INCOMPLETE)
    stopped_here = step is status.timeline[-1] and not has_run_through
    mark = "✗" if stopped_here and status.state.is_final else "✓" if step.finished_at else "●"
    took = format_elapsed((step.finished_at or now) - step.started_at)
    return f"  {mark} {step_name(status, step.step):<20} {took}"


def step_name(status: Status, step: str) -> str:
    return status.action or step if step == Step.ACT else step


def message_of(blocker: Blocker) -> str:
    here = describe_local_time(blocker.until, blocker.message) if blocker.until else ""
    return f"{blocker.message}, which is {here}" if here else blocker.message


def _blocker(blocker: Blocker, now: datetime) -> str:
    if blocker.since is None:
        return message_of(blocker)
    waited = format_elapsed(now - blocker.since)
    return f"{message_of(blocker)} (since {clock(blocker.since)}, {waited})"


def clock(timestamp: datetime) -> str:
    local = timestamp.astimezone()
    return f"{local:%H:%M:%S}" if local.date() == datetime.now().date() else f"{local:%F %H:%M:%S}"


def describe_all(statuses: Sequence[Status]) -> str:
    if not statuses:
        return "No operations."
    now = datetime.now(UTC)
    rows = [("TARGET", "KIND", "STATE", "STEP", "AGE")]
    for each in statuses:
        is_over = each.state in (State.SUCCEEDED, State.INCOMPLETE) or not each.has_one_node
        step = "-" if is_over else step_name(each, each.step)
        age = format_elapsed(now - each.started_at)
        rows.append((each.target, describe_kind(each), describe_state(each), step, age))
    lines = []
    for row, status in zip(columns(rows), [None, *statuses], strict=True):
        lines.append(row)
        if status and status.is_out_of_service:  # Whoever thinks of returning it should know why.
            by = f", by {describe_user(status.by, status.by_claimed)}" if status.by else ""
            lines += wrapped(status.summary + by, "  ↳ ")
        if status and status.progress and not status.state.is_final:
            lines += wrapped(status.progress.describe(), "  ↳ ")
        for blocker in status.blockers[:1] if status else ():
            lines += wrapped(message_of(blocker), "  ↳ ")
            lines += [] if is_progress(blocker) else wrapped(blocker.remedy, "    ")
        if status and status.state.exit_status:
            lines += wrapped(status.message, "  ↳ ")
    return "\n".join(lines)
