"""An operation's status, and the Kubernetes Events and metrics that its changes produce."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import Field
from temporalio import workflow

from activities.runtime.messages import Event
from offramp.model.base import Model, Request
from offramp.model.blocker import Blocker, Need
from offramp.model.controls import Control
from offramp.model.grant import NEED_NO_GRANT
from offramp.model.status import Note, Override, State, Status, StepRecord
from offramp.model.wording import one_line

_MAX_ENTRIES = 200
_MAX_EVENTS = 20
_QUIET = timedelta(minutes=5)


class StatusLog(Model):
    status: Status
    events: list[Event] = Field(default_factory=list)
    """The Events that have not been published yet."""
    changes: int = 0
    """How many times the blockers have changed recently."""
    changed_at: datetime | None = None

    @property
    def report_delay(self) -> float:
        """The first blocker shows at once. Blockers that keep changing are reported less often."""
        return float(min(0.3 * 2 ** min(self.changes, 8), 30))

    @property
    def was_blocked(self) -> bool:
        """Whether the current step has had a blocker."""
        return self.changes > 0

    def enter_step(self, step: str) -> None:
        status = self.status
        if status.step == step:
            return
        self._close_step()
        status.step, status.host_step, self.changes = step, "", 0
        status.timeline = [*status.timeline, StepRecord(step=step, started_at=workflow.now())]
        del status.timeline[:-_MAX_ENTRIES]

    def skip_step(self, why: str) -> None:
        self.status.timeline[-1].skipped = why

    def note(self, text: str, warning: bool = False) -> None:
        status = self.status
        status.notes.append(Note(at=workflow.now(), step=status.step, text=text))
        del status.notes[:-_MAX_ENTRIES]
        self._add_event(status.step.title().replace("-", ""), text, warning)

    def warn(self, text: str) -> None:
        if text not in self.status.warnings:
            self.status.warnings = [*self.status.warnings, text][-_MAX_EVENTS:]
            self._add_event("ActionNeeded", text, warning=True)

    def override(self, what: str, control: Control, claimed: bool = True) -> None:
        by, reason = control.by or "a Temporal client (the history names it)", control.reason or ""
        new = Override(at=workflow.now(), what=what, by=by, reason=reason, claimed=claimed)
        overrides = self.status.overrides
        overrides.append(new)
        if len(overrides) > _MAX_ENTRIES:  # No number of pauses may push a force off the record.
            overrides.remove(
                min(overrides[:-1], key=lambda each: (each.is_forced, not each.claimed))
            )
        self._add_event("Override", f"{what}, by {by}" + (f": {reason}" if reason else ""), True)

    def verify_requester(self) -> None:
        """The overrides that came with the request are then the requester's for certain."""
        status = self.status
        status.by_claimed = False
        for each in status.overrides:
            each.claimed &= each.by != status.by or each.what in NEED_NO_GRANT

    def reject(self, name: str, why: str) -> None:
        note = Note(at=workflow.now(), step=self.status.step, text=one_line(f"{name}: {why}"))
        self.status.rejected = [*self.status.rejected[-9:], note]

    def set_blockers(self, blockers: Sequence[Blocker]) -> None:
        now, since = workflow.now(), {(b.kind, b.name): b.since for b in self.status.blockers}
        new = [b.but(since=since.get((b.kind, b.name), now)) for b in blockers]
        if new == self.status.blockers:
            return
        if self.changed_at:
            name, description = "offramp_blocked_seconds", "Time spent blocked"
            for kind in sorted({blocker.kind for blocker in self.status.blockers}):
                self._record_seconds(name, description, "cause", kind, self.changed_at)
        quiet = self.changed_at is not None and now - self.changed_at > _QUIET
        self.changes, self.changed_at = 1 if quiet else self.changes + 1, now
        known = {(each.kind, each.name, each.needs is Need.TIME) for each in self.status.blockers}
        for blocker in new:
            # A wait that was ordinary and has turned into trouble gets an Event then.
            is_new = (blocker.kind, blocker.name) not in since
            if is_new or (
                blocker.needs is not Need.TIME and (blocker.kind, blocker.name, True) in known
            ):
                is_trouble = blocker.needs is not Need.TIME
                text = f"{blocker.message}. {blocker.remedy}".strip()
                self._add_event("Blocked" if is_trouble else "Waiting", text, warning=is_trouble)
        self.status.blockers = new

    def refresh_state(self, paused: bool) -> None:
        if not self.status.state.is_final:
            unpaused = State.WAITING if self.status.blockers else State.RUNNING
            self.status.state = State.PAUSED if paused else unpaused

    def end(self, state: State, message: str) -> None:
        self.set_blockers([])
        self._close_step()
        status = self.status
        status.state, status.message, status.finished_at = state, message, workflow.now()
        self._add_event(state.capitalize(), message, warning=state is not State.SUCCEEDED)
        workflow.metric_meter().create_counter(
            "offramp_operations_finished", "Operations that have ended"
        ).add(1, {"cluster": status.cluster, "kind": status.kind, "state": str(state)})

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def _close_step(self) -> None:
        if self.status.timeline and (last := self.status.timeline[-1]).finished_at is None:
            last.finished_at = workflow.now()
            if not last.skipped:
                name, description = "offramp_step_seconds", "How long steps took"
                self._record_seconds(name, description, "step", last.step, last.started_at)

    def _add_event(self, reason: str, message: str, warning: bool) -> None:
        self.events.append(Event(reason=reason, message=message, warning=warning))
        del self.events[:-_MAX_EVENTS]
        log = workflow.logger.warning if warning else workflow.logger.info
        log(message, extra={"cluster": self.status.cluster, "step": self.status.step})

    def _record_seconds(
        self, name: str, description: str, label: str, value: str, since: datetime
    ) -> None:
        seconds = (workflow.now() - since).total_seconds()
        histogram = workflow.metric_meter().create_histogram_float(name, description)
        histogram.record(seconds, {"cluster": self.status.cluster, label: value})


def new_log(request: Request, target: str, group: str | None) -> StatusLog:
    info = workflow.info()
    status = Status(
        workflow_id=info.workflow_id,
        kind=request.kind.name,
        cluster=request.cluster,
        target=target,
        summary=request.summary,
        by=request.requester,
        group=group,
        started_at=info.workflow_start_time,
    )
    return StatusLog(status=status)
