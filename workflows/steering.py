"""How every operation is steered: its signals, updates and query, and its pausable clock."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import Field
from temporalio import workflow
from temporalio.common import RawValue

from activities.protocol import Setup
from offramp.model.base import Model
from offramp.model.controls import Control, Release, SetTimeouts
from offramp.model.removal import Machine
from offramp.model.status import State, Status, Subject
from workflows.handlers import control
from workflows.journal import Journal

_CONTROLS = "set_timeouts, pause, resume, abort or release"


class Memory(Model):
    """All that one run hands to the next when its history has grown long."""

    journal: Journal
    setup: Setup | None = None
    subject: Subject | None = None
    operation_id: str = ""
    machine: Machine | None = None
    paused_at: datetime | None = None
    clock: datetime | None = None
    """When the current step's limit began to count, moved on by every pause."""
    abort: Control | None = None
    applied: list[str] = Field(default_factory=list)
    """The ids of the latest controls."""
    notified: bool = False


class Steerable:
    memory: Memory

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.journal = memory.journal
        self.status = memory.journal.status
        self._messages = 0
        self._unstoppable = False
        self._cancel_noticed = False

    set_timeouts_signal, set_timeouts_update = control(
        "set_timeouts",
        SetTimeouts,
        'Change limits, such as {"drainTimeout": "10m", "onDrainTimeout": "Hold", '
        '"volumeDetachTimeout": "5m", "reason": "why"}. An absent key keeps; null clears.',
    )
    pause_signal, pause_update = control("pause", Control, "Stop until resume. Clocks stop too.")
    resume_signal, resume_update = control("resume", Control, "Go on after a pause or a hold.")
    abort_signal, abort_update = control(
        "abort", Control, "Undo and end. Refused past the point of no return."
    )
    release_signal, release_update = control(
        "release", Release, 'Let go of a hook, or confirm a manual step: {"hook": "its name"}.'
    )

    @workflow.query(name="status", description="State, step, blockers, limits and timeline.")
    def query_status(self) -> Status:
        return self.status

    @workflow.signal(dynamic=True)
    def unknown_signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        self.reject(name, f"there is no such signal; send {_CONTROLS}")

    def why_not(self, name: str, control: Control) -> tuple[str, str] | None:
        status = self.status
        if status.state.is_final:
            return "Ended", f"it has already ended: {status.state}"
        if name == "abort" and not status.reversible:
            return "Refused", self.why_irreversible()
        if isinstance(control, Release) and control.hook not in (held := self.releasable()):
            waits = f"it waits for {', '.join(held)}" if held else "it waits for no hook"
            return "BadInput", f"nothing named {control.hook!r} holds {status.target}; {waits}"
        return None

    def why_irreversible(self) -> str:
        return f"{self.status.target} is past the point of no return, at {self.status.step}"

    def releasable(self) -> list[str]:
        return [blocker.name for blocker in self.status.releasable()]

    def is_repeat(self, control: Control) -> bool:
        return control.id in self.memory.applied

    def accept(self, name: str, control: Control) -> None:
        what = name
        if isinstance(control, SetTimeouts):
            what = f"set {control.describe()}"
        elif isinstance(control, Release):
            what = f"release {control.hook}"
        if control.id:
            self.memory.applied = [*self.memory.applied[-99:], control.id]
        self.journal.override(what, control)
        self.obey(name, control)
        self.wake()
        self._refresh_state()

    def obey(self, name: str, control: Control) -> None:
        memory = self.memory
        if name == "abort":
            memory.abort = control
        elif name == "pause":
            memory.paused_at = memory.paused_at or workflow.now()
        elif name == "resume" and memory.paused_at:
            if memory.clock:
                memory.clock += workflow.now() - max(memory.paused_at, memory.clock)
            memory.paused_at = None

    def reject(self, name: str, why: str) -> None:
        self.journal.reject(name, why)
        self.wake()

    def wake(self) -> None:
        self._messages += 1

    async def applied(self) -> None:
        """An update answers once this returns."""

    @property
    def is_paused(self) -> bool:
        return self.memory.paused_at is not None and not self._unstoppable

    def shows_paused(self) -> bool:
        return self.is_paused

    def ran_out(self, limit: timedelta) -> bool:
        """Zero is no limit."""
        deadline = self.deadline(limit)
        return deadline is not None and (self.memory.paused_at or workflow.now()) >= deadline

    def deadline(self, limit: timedelta) -> datetime | None:
        return self.memory.clock + limit if self.memory.clock and limit else None

    def _notice_cancel(self) -> bool:
        """Cancelling the workflow is an abort, and is refused where an abort would be."""
        reason = workflow.cancellation_reason()
        if reason is None or self._cancel_noticed:
            return False
        self._cancel_noticed = True
        cancel = Control(by="cancelling the workflow", reason=reason)
        if refusal := self.why_not("abort", cancel):
            self.reject("cancel", refusal[1])
        else:
            self.accept("abort", cancel)
        return True

    def _refresh_state(self) -> None:
        if not self.status.state.is_final:
            waiting = State.WAITING if self.status.blockers else State.RUNNING
            self.status.state = State.PAUSED if self.shows_paused() else waiting
