"""The status of work that a command does itself, and its place in the history afterwards."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

from offramp.cluster.cluster import Cluster
from offramp.kube.events import publish_event
from offramp.kube.records import OWN_RUNS
from offramp.kube.resources import SYSTEM
from offramp.model.errors import RetryableError
from offramp.model.history import OwnRuns, Run
from offramp.model.kinds import ETCD
from offramp.model.plan import Plan
from offramp.model.status import InvolvedObject, Note, Override, State, Status, StepRecord

T = TypeVar("T")
_KEPT = 20


class OwnRun:
    def __init__(self, plan: Plan, by: str, reason: str, show: Callable[[Status], None]) -> None:
        self._show = show
        self.by, self.reason = by, reason
        self.status = Status(
            workflow_id=ETCD.workflow_id(plan.cluster, plan.runs_here),
            kind=ETCD.name,
            cluster=plan.cluster,
            target=ETCD.target_prefix + plan.runs_here,
            summary=plan.summary + (f": {reason}" if reason else ""),
            action=plan.runs_here,
            by=by,
            started_at=datetime.now(UTC),
        )

    def enter(self, step: str) -> None:
        self._close_step()
        self.status.step = step
        self.status.timeline.append(StepRecord(step=step, started_at=datetime.now(UTC)))

    def note(self, text: str) -> None:
        self.status.notes.append(Note(at=datetime.now(UTC), step=self.status.step, text=text))
        self._show(self.status)

    def warn(self, text: str) -> None:
        self.status.warnings.append(text)

    def override(self, what: str, by: str, reason: str, at: datetime) -> None:
        self.status.overrides.append(Override(at=at, what=what, by=by, reason=reason))

    def end(self, state: State, message: str) -> None:
        self._close_step()
        self.status.state, self.status.message = state, message
        self.status.finished_at = datetime.now(UTC)

    async def store(self, cluster: Cluster) -> None:
        run, kube = Run(**dict(self.status), run_id=str(uuid.uuid4())), cluster.kube
        await OWN_RUNS.update(
            kube, "own", lambda old: OwnRuns(runs=[*(old.runs if old else ()), run][-_KEPT:])
        )
        subject = InvolvedObject(kind="Namespace", name=SYSTEM, uid=cluster.uid)
        texts = [f"{run.summary}: {run.message}", *(each.describe() for each in run.overrides)]
        for text in texts:
            await publish_event(kube, subject, run.action.title().replace("-", ""), text, True)

    def _close_step(self) -> None:
        for step in self.status.timeline[-1:]:
            step.finished_at = step.finished_at or datetime.now(UTC)


async def until(what: str, look: Callable[[], Awaitable[T | None]], seconds: float) -> T:
    """Returns the first answer that is true. An error counts as no, and the last one is named."""
    deadline, why = time.monotonic() + seconds, ""
    while time.monotonic() < deadline:
        try:
            if found := await look():
                return found
        except RetryableError as error:
            why = f": {error.cause}"
        await asyncio.sleep(0.5)
    raise RetryableError(f"waited in vain for {what}{why}")
