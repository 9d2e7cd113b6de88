"""An operation's account of itself: its status, and the Events and metrics that follow from it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import Field
from temporalio import workflow

from activities.protocol import News
from offramp.model.base import Model
from offramp.model.controls import Control
from offramp.model.status import Blocker, Kind, Note, Override, State, Status, StepRecord
from offramp.model.wording import one_line

_MOST_KEPT = 200
_MOST_NEWS = 20
_QUIET = timedelta(minutes=5)


class Journal(Model):
    status: Status
    news: list[News] = Field(default_factory=list)
    """Not yet published as Events."""
    changes: int = 0
    """How often the blockers have changed lately."""
    changed_at: datetime | None = None

    @property
    def patience(self) -> float:
        """The first blocker shows at once. Ones that keep changing are reported ever less often."""
        return float(min(0.3 * 2 ** min(self.changes, 8), 30))

    @property
    def was_blocked(self) -> bool:
        """In the current step."""
        return self.changes > 0

    def enter(self, step: str) -> None:
        status = self.status
        if status.step == step:
            return
        self._close_step()
        status.step, self.changes = step, 0
        status.timeline = [*status.timeline, StepRecord(step=step, started_at=workflow.now())]
        del status.timeline[:-_MOST_KEPT]

    def skip(self, why: str) -> None:
        self.status.timeline[-1].skipped = why

    def note(self, text: str, warning: bool = False) -> None:
        status = self.status
        status.notes.append(Note(at=workflow.now(), step=status.step, text=text))
        del status.notes[:-_MOST_KEPT]
        self._tell(status.step.title().replace("-", ""), text, warning)

    def warn(self, text: str) -> None:
        if text not in self.status.warnings:
            self.status.warnings = [*self.status.warnings, text][-_MOST_NEWS:]
            self._tell("ActionNeeded", text, warning=True)

    def override(self, what: str, control: Control) -> None:
        by = control.by or "a Temporal client (the history names it)"
        reason = control.reason or ""
        self.status.overrides.append(Override(at=workflow.now(), what=what, by=by, reason=reason))
        del self.status.overrides[:-_MOST_KEPT]
        self._tell("Override", f"{what}, by {by}" + (f": {reason}" if reason else ""), True)

    def reject(self, name: str, why: str) -> None:
        status, text = self.status, one_line(f"{name}: {why}")
        status.rejected = [
            *status.rejected[-9:],
            Note(at=workflow.now(), step=status.step, text=text),
        ]

    def block(self, blockers: Sequence[Blocker]) -> None:
        now, old = workflow.now(), {(b.kind, b.name): b for b in self.status.blockers}
        new = [
            blocker.but(
                since=old[key].since if (key := (blocker.kind, blocker.name)) in old else now
            )
            for blocker in blockers
        ]
        if new == self.status.blockers:
            return
        if self.changed_at:
            for kind in sorted({blocker.kind for blocker in old.values()}):
                self._meter(
                    "offramp_blocked_seconds", "Time spent blocked", "cause", kind, self.changed_at
                )
        quiet = self.changed_at is not None and now - self.changed_at > _QUIET
        self.changes, self.changed_at = 1 if quiet else self.changes + 1, now
        for blocker in new:
            if (blocker.kind, blocker.name) not in old:
                self._tell("Blocked", f"{blocker.message}. {blocker.remedy}".strip(), True)
        self.status.blockers = new

    def end(self, state: State, message: str) -> None:
        self.block([])
        self._close_step()
        status = self.status
        status.state, status.message, status.finished_at = state, message, workflow.now()
        self._tell(state.capitalize(), message, warning=state is not State.SUCCEEDED)
        workflow.metric_meter().create_counter(
            "offramp_operations_finished", "Operations that have ended"
        ).add(1, {"cluster": status.cluster, "kind": status.kind, "state": str(state)})

    def take_news(self) -> list[News]:
        news, self.news = self.news, []
        return news

    def _close_step(self) -> None:
        if self.status.timeline and (last := self.status.timeline[-1]).finished_at is None:
            last.finished_at = workflow.now()
            if not last.skipped:
                self._meter(
                    "offramp_step_seconds",
                    "How long steps took",
                    "step",
                    last.step,
                    last.started_at,
                )

    def _tell(self, reason: str, message: str, warning: bool) -> None:
        self.news = [*self.news, News(reason=reason, message=message, warning=warning)][
            -_MOST_NEWS:
        ]
        log = workflow.logger.warning if warning else workflow.logger.info
        log(message, extra={"cluster": self.status.cluster, "step": self.status.step})

    def _meter(self, name: str, description: str, label: str, value: str, since: datetime) -> None:
        workflow.metric_meter().create_histogram_float(name, description).record(
            (workflow.now() - since).total_seconds(), {"cluster": self.status.cluster, label: value}
        )


def new_journal(kind: Kind, cluster: str, target: str, summary: str, group: str | None) -> Journal:
    info = workflow.info()
    return Journal(
        status=Status(
            workflow_id=info.workflow_id,
            kind=kind,
            cluster=cluster,
            target=target,
            summary=summary,
            group=group,
            started_at=info.workflow_start_time,
        )
    )
