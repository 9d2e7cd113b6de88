"""An operation's current details, memo and search attributes, which the UI and lists show."""

import json
import re

from temporalio import workflow

from offramp.model.blocker import APPROVAL
from offramp.model.duration import format_elapsed
from offramp.model.status import Status
from offramp.model.wording import as_markdown
from offramp.temporal.attributes import MEMO, attributes

_RELEASES = {"provider": "If that has been done", "shutdown": "If it has stopped"}
_LATE_ABORT = {
    False: "refused, past the point of no return",
    True: "lets the host finish, and leaves the node cordoned unless it is proved well",
}


def details(status: Status) -> str:
    lines = [f"**{status.state.capitalize()}** at `{status.step}`: {as_markdown(status.message)}"]
    if status.progress:
        lines += ["", f"**Progress:** {as_markdown(status.progress.describe())}"]
    if status.blockers:
        lines += ["", "**Waiting for**", ""]
        for blocker in status.blockers:
            since = f" (since {blocker.since:%Y-%m-%d %H:%M:%S} UTC)" if blocker.since else ""
            lines.append(f"- {as_markdown(blocker.message)}{since}. {_remedy(blocker.remedy)}")
    for purpose, name, payload in _signals(status):
        text = json.dumps(payload).replace("`", "\\u0060")
        lines += ["", f"{purpose}, send the signal `{name}` with `{text}`"]
    if status.limits:
        lines += ["", f"**Limits:** {as_markdown(status.limits.describe())}"]
    if status.has_one_node:
        abort = "still possible" if status.reversible else _LATE_ABORT[status.kind == "maintenance"]
        lines += ["", f"**Abort:** {abort}"]
        if done := _finished_steps(status):
            lines += ["", f"**Done:** {', '.join(done)}"]
    not_done = status.progress.not_done if status.progress else {}
    for title, entries in (
        ("Warnings", status.warnings),
        ("Not done", [f"{name}: {why}" for name, why in not_done.items()][:20]),
        ("Under way", status.children[:20]),
        ("Overrides", [f"{o.what}, by {o.who}. {o.reason}" for o in status.overrides[-5:]]),
        ("Rejected signals", [note.text for note in status.rejected[-3:]]),
    ):
        if entries:
            lines += ["", f"**{title}**", "", *(f"- {as_markdown(entry)}" for entry in entries)]
    return "\n".join(lines)


def activity_summary(summary: str, status: Status) -> str:
    """The UI's first screen shows the pending activity, but not the details."""
    return as_markdown(f"Waits: {status.blockers[0].message}", 90) if status.blockers else summary


def _finished_steps(status: Status) -> list[str]:
    return [
        f"`{s.step}` {'skipped' if s.skipped else format_elapsed(s.finished_at - s.started_at)}"
        for s in status.timeline
        if s.finished_at
    ]


def _remedy(text: str) -> str:
    """Commands go in code spans, where the UI leaves their dashes alone."""
    parts = re.split(r"\b(offramp [a-z][-\w /.<>]*?)(?=\. |\.?$)", text)
    formatted = [f"`{part}`" if i % 2 else as_markdown(part) for i, part in enumerate(parts)]
    return " ".join(formatted).strip()


def _signals(status: Status) -> list[tuple[str, str, object]]:
    kinds = {blocker.kind for blocker in status.blockers}
    signals: list[tuple[str, str, object]] = []
    for blocker in status.releasable()[:3]:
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
            status.progress,
        )
        if facts != self._memo:
            self._memo = facts
            workflow.upsert_memo({MEMO: status.brief()})
        if searchable and (values := attributes(status)) != self._attributes:
            self._attributes = values
            workflow.upsert_search_attributes(values)
