"""An operation as a stream of lines, for logs and pipes: one for each thing that happens."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from offramp.cli.render_batch import is_worth_telling
from offramp.cli.render_status import clock, message_of, step_name
from offramp.model.duration import format_elapsed
from offramp.model.node import Step
from offramp.model.status import NodeState, Progress, Status
from offramp.operations.watching import Seen
from offramp.rules.display import describe_result, describe_step, is_progress

_Event = tuple[datetime, int, str, str]
"""When it happened, its place among those of one moment, whom it is about, and the text."""
_MAY_STILL_BE_SKIPPED = timedelta(seconds=2)


class ProgressLog:
    def __init__(self) -> None:
        self._printed: set[_Event] = set()
        self._said: dict[str, object] = {}
        self._latest = datetime.min.replace(tzinfo=UTC)

    def new_lines(self, status: Status, seen: Seen | None = None) -> list[str]:
        now, seen = datetime.now(UTC), seen or Seen()
        own = (
            self._of_batch(status, seen, now)
            if status.kind == "batch"
            else self._of_other(status, now)
        )
        events = [e for e in (*own, *_of_any(status, seen, now)) if e not in self._printed]
        self._printed.update(events)
        lines = []
        for at, _, target, text in sorted(events, key=lambda event: event[:2]):
            # A wait whose cause has changed keeps its start, but a log must not go back in time.
            self._latest = max(self._latest, at)
            lines.append(f"{clock(self._latest)} {target} {text}".rstrip())
        return lines

    def _is_news(self, subject: str, what: object) -> bool:
        is_news = self._said.get(subject) != what
        self._said[subject] = what
        return is_news

    def _of_other(self, status: Status, now: datetime) -> Iterator[_Event]:
        target = status.target
        for step in status.timeline if status.has_one_node else ():
            is_settled = step.finished_at or now - step.started_at > _MAY_STILL_BE_SKIPPED
            has_notes = any(note.step == step.step for note in status.notes)
            if has_notes or (not step.skipped and (is_settled or status.blockers)):
                yield step.started_at, 1, target, step_name(status, step.step)
        yield from ((note.at, 2, target, f"  {note.text}") for note in status.notes)
        for blocker in filter(is_progress, status.blockers):
            yield blocker.since or status.started_at, 3, target, f"  {blocker.message}"
        progress = None if status.state.is_final else status.progress
        # An estimate that changes by itself is not worth a line.
        if progress and self._is_news(
            target, progress.but(seconds_left=progress.seconds_left and 1)
        ):
            yield now, 3, target, f"  {progress.describe()}"
        if status.state.is_final:
            yield status.finished_at or now, 4, target, f"{status.state}: {status.message}"

    def _of_batch(self, status: Status, seen: Seen, now: datetime) -> Iterator[_Event]:
        progress = status.progress or Progress()
        for row in progress.nodes:
            own, output = seen.nodes.get(row.name), seen.output.get(row.name)
            if row.state is NodeState.UNDER_WAY and own:
                doing = describe_step(own)
                if output and output.phase and output.is_current(own):
                    doing += f": {output.phase}"
                is_main = own.host_step or own.step in (Step.DRAIN, Step.VERIFY)
                if is_main and self._is_news(row.name, doing):
                    yield now, 1, row.name, doing
            elif row.started_at and row.finished_at:
                took = format_elapsed(row.finished_at - row.started_at)
                result = describe_result(row, progress.not_done)
                yield (
                    row.finished_at,
                    0,
                    row.name,
                    f"{row.state} after {took}" + (f": {result}" if result else ""),
                )
        ended = {row.name for row in progress.nodes if row.finished_at}
        for note in status.notes:
            # A node's own line says more, if that has not scrolled out of the status.
            if (
                self._is_news(f"{note.at} {note.text}", True)
                and re.split("[ :]", note.text)[0] not in ended
            ):
                yield note.at, 2, status.target, note.text
        if progress.finished and not status.state.is_final and self._is_news("", progress.finished):
            yield now, 0, status.target, progress.describe()


def _of_any(status: Status, seen: Seen, now: datetime) -> Iterator[_Event]:
    target = status.target
    yield from ((o.at, 0, target, f"  {o.label.lower()}: {o.describe()}") for o in status.overrides)
    yield from ((note.at, 0, target, f"  rejected {note.text}") for note in status.rejected)
    for blocker in status.blockers:
        if is_worth_telling(blocker, seen, now):
            text = f"  waits: {message_of(blocker)}. {blocker.remedy}"
            yield blocker.since or status.started_at, 3, target, text
    if status.state.is_final or status.is_out_of_service:
        at = status.finished_at or next((b.since for b in status.blockers), None) or now
        yield from ((at, 5, target, f"warning: {warning}") for warning in status.warnings)
