"""An operation's current details, memo and search attributes, which the UI and lists show."""

import json
import re

from temporalio import workflow

from offramp.model.blocker import APPROVAL
from offramp.model.duration import format_elapsed
from offramp.model.status import Progress, Status
from offramp.model.wording import as_markdown
from offramp.rules.display import (
    describe_result,
    describe_state,
    is_progress,
    most_telling,
    unlisted,
)
from offramp.temporal.attributes import MEMO, attributes

_RELEASES = {"provider": "If that has been done", "shutdown": "If it has stopped"}
_LATE_ABORT = {
    False: "refused, past the point of no return",
    True: "lets the host finish, and leaves the node cordoned unless it is proved well",
}


def details(status: Status) -> str:
    at = f" at `{status.step}`" if status.has_one_node else ""
    lines = [f"**{describe_state(status).capitalize()}**{at}: {as_markdown(status.message)}"]
    if status.progress:
        lines += ["", f"**Progress:** {as_markdown(status.progress.describe())}"]
        lines += _table(status.progress)
    if status.fleet:
        lines += ["", "| Stage | Cluster | State | Result |", "|---|---|---|---|"]
        for row in most_telling(status.fleet.clusters, 50):
            cells = row.stage, row.name, row.state, row.message
            lines.append(f"| {' | '.join(map(as_markdown, cells))} |")
    if status.blockers:
        lines += ["", "**Waiting for**", ""]
        for blocker in status.blockers:
            since = f" (since {blocker.since:%Y-%m-%d %H:%M:%S} UTC)" if blocker.since else ""
            remedy = "" if is_progress(blocker) else _remedy(blocker.remedy)
            lines.append(f"- {as_markdown(blocker.message)}{since}. {remedy}")
    for purpose, name, payload in _signals(status):
        text = json.dumps(payload).replace("`", "\\u0060")
        lines += ["", f"{purpose}, send the signal `{name}` with `{text}`"]
    if status.limits and status.limits.is_set:
        lines += ["", f"**Limits:** {as_markdown(status.limits.describe())}"]
    if status.has_one_node:
        abort = "still possible" if status.reversible else _LATE_ABORT[status.kind == "maintenance"]
        lines += ["", f"**Abort:** {abort}"]
        if done := _finished_steps(status):
            lines += ["", f"**Done:** {', '.join(done)}"]
    for title, entries in (
        ("Warnings", status.warnings),
        ("Under way", [] if status.kind == "batch" else status.children[:20]),
        ("Overrides", [f"{o.what}, by {o.who}. {o.reason}" for o in status.overrides[-5:]]),
        ("Rejected signals", [note.text for note in status.rejected[-3:]]),
    ):
        if entries:
            lines += ["", f"**{title}**", "", *(f"- {as_markdown(entry)}" for entry in entries)]
    return "\n".join(lines)


def _table(progress: Progress) -> list[str]:
    """The page is not redrawn as time passes, so a node under way shows when it began."""
    lines = ["", "| Node | Step | Time | Result |", "|---|---|---|---|"]
    for row in progress.nodes:
        took = f"since {row.started_at:%H:%M:%S} UTC" if row.started_at else ""
        if row.started_at and row.finished_at:
            took = format_elapsed(row.finished_at - row.started_at)
        cells = row.name, row.doing or row.state, took, describe_result(row, progress.not_done)
        lines.append(f"| {' | '.join(map(as_markdown, cells))} |")
    more = sum(unlisted(progress, progress.nodes))
    return [*lines, *["", f"And {more} more."] * bool(more)] if progress.nodes else []


def activity_summary(summary: str, status: Status) -> str:
    """The UI's first screen shows the pending activity, but not the details."""
    if not status.blockers:
        return summary
    first = status.blockers[0]
    return as_markdown(first.message if is_progress(first) else f"Waits: {first.message}", 90)


def _finished_steps(status: Status) -> list[str]:
    return [
        f"`{s.step}` {format_elapsed(s.finished_at - s.started_at)}"
        for s in status.timeline
        if s.finished_at and not s.skipped
    ]


def _remedy(text: str) -> str:
    """Commands go in code spans, where the UI leaves their dashes alone."""
    parts = re.split(r"\b(offramp [a-z][-\w /.<>]*?)(?=\. |\.?$)", text)
    formatted = [f"`{part}`" if i % 2 else as_markdown(part) for i, part in enumerate(parts)]
    return " ".join(formatted).strip()


def _signals(status: Status) -> list[tuple[str, str, object]]:
    kinds = {blocker.kind for blocker in status.blockers}
    signals: list[tuple[str, str, object]] = []
    for blocker in [each for each in status.releasable() if not is_progress(each)][:3]:
        purpose = _RELEASES.get(blocker.kind, "To go on without it")
        signals.append((purpose, "release", {"hook": blocker.name, "reason": "why"}))
    if status.step == "drain" and kinds - {"api", "terminating"}:
        if pod := next((each.pod for each in status.blockers if each.pod), ""):
            signals.append(("To delete one pod", "force_pods", {"pods": [pod], "reason": "why"}))
        payload = {"drainTimeout": "1s", "onDrainTimeout": "Force", "reason": "why"}
        signals.append(("To delete the remaining pods", "set_timeouts", payload))
    if APPROVAL in kinds:
        signals.append(("To approve it", "approve", {"by": "your name"}))
    if "volume" in kinds:
        payload = {"volumeDetachTimeout": "1s", "reason": "why"}
        signals.append(("To go on with volumes attached", "set_timeouts", payload))
    if status.is_out_of_service:
        signals.append(("To put it back", "return", {"reason": "why"}))
    if status.state == "paused" or "resume" in kinds:
        signals.append(("To go on", "resume", {"reason": "why"}))
    return signals


class Display:
    """Each upsert adds a history event, so the memo and attributes are written only on change."""

    def __init__(self) -> None:
        self._memo: object = None
        self._attributes: object = None

    def show(self, status: Status, searchable: bool) -> None:
        workflow.set_current_details(details(status))
        # Comparing these values, not the memo's text, lets histories replay if that text changes.
        facts = (
            status.state,
            status.step,
            status.reversible,
            list(status.blockers),
            status.progress and status.progress.counts,
        )
        if facts != self._memo:
            self._memo = facts
            workflow.upsert_memo({MEMO: status.brief()})
        if searchable and (values := attributes(status)) != self._attributes:
            self._attributes = values
            workflow.upsert_search_attributes(values)
