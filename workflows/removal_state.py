"""What a removal remembers, and how its limits, releases and pauses change what it asks for."""

from datetime import datetime, timedelta

from pydantic import Field
from temporalio import workflow

from activities.drain import Drain, Draining
from activities.etcd import AboutMember
from activities.machine import DESTROY
from offramp.model.base import Json
from offramp.model.config import Phase
from offramp.model.controls import Control, Release, SetTimeouts
from offramp.model.duration import format_duration
from offramp.model.limits import AppliedLimits, Inherited, Limits, OnDrainTimeout
from offramp.model.removal import DrainState, RemovalRequest, Step, Victim
from offramp.model.status import State
from offramp.rules.drain import Mode
from offramp.rules.limits import answerable_for, applied_limits, setters
from workflows.journal import new_journal
from workflows.operation import Operation
from workflows.steering import Memory


class RemovalMemory(Memory):
    victim: Victim | None = None
    done: list[Step] = Field(default_factory=list)
    limits: Limits = Limits()
    """The operator's own, which win over inherited ones."""
    set_by: dict[str, Control] = Field(default_factory=dict)
    """Who gave each of those, and why. The latest is last."""
    inherited: Inherited = Field(default_factory=Inherited)
    hooks: dict[Phase, list[str]] = Field(default_factory=dict)
    """Configured hooks that have yet to finish."""
    ran: list[str] = Field(default_factory=list)
    released: list[str] = Field(default_factory=list)
    came_back: dict[str, datetime] = Field(default_factory=dict)
    evicted: int = 0
    drain_clock: datetime | None = None
    mode: Mode = Mode.EVICT
    resumed: bool = False
    removing_member: bool = False
    undoing: tuple[State, str] | None = None
    """How it will end and why, once it has begun to undo."""


class RemovalState(Operation):
    memory: RemovalMemory

    def __init__(self, request: RemovalRequest) -> None:
        if request.carried:
            memory = RemovalMemory.model_validate(request.carried)
        else:
            journal = new_journal(
                "removal", request.cluster, request.target, request.summary, request.group
            )
            memory = RemovalMemory(journal=journal, limits=request.limits)
            if given := request.limits.model_dump(exclude_none=True):
                asked = SetTimeouts(**given, by=request.by or None, reason=request.reason)
                journal.override(f"set {asked.describe()}", asked)
                memory.set_by = setters({}, asked)
        super().__init__(request, memory)
        self.request = request.but(carried=None)
        self._hook = ""
        self._apply_limits()

    def obey(self, name: str, control: Control) -> None:
        if name == "resume" and self.memory.paused_at and self.memory.drain_clock:
            self.memory.drain_clock += workflow.now() - self.memory.paused_at  # It may yet go on.
        if name == "resume" and self.request.hold and not self.memory.resumed:
            # The resume that ends a pause does not also confirm the mass deletion.
            self.memory.resumed = not (
                self.memory.paused_at and workflow.patched("one-resume-each")
            )
        super().obey(name, control)
        if isinstance(control, SetTimeouts):
            self.memory.limits = self.memory.limits.but(**control.changes())
            self.memory.set_by = setters(self.memory.set_by, control)
            self._apply_limits()
        elif isinstance(control, Release):
            self.memory.released.append(f"{self._phase}/{control.hook}")

    def drain_state(self) -> DrainState:
        memory = self.memory
        if memory.victim is None:  # It has no record yet.
            return DrainState()
        clock = (
            memory.clock if self.status.step == Step.DRAIN and memory.clock else memory.drain_clock
        )
        paused_at = memory.paused_at if clock else None
        return DrainState(
            limits=memory.limits, set_by=memory.set_by, clock=clock, paused_at=paused_at
        )

    def _take_up(self, earlier: DrainState) -> None:
        """What this run was given wins over what an earlier one was."""
        memory = self.memory
        memory.limits = earlier.limits.but(**{k: v for k, v in memory.limits if v is not None})
        memory.set_by = {
            k: v for k, v in earlier.set_by.items() if k not in memory.set_by
        } | memory.set_by
        if earlier.clock:
            now = memory.paused_at or workflow.now()
            memory.drain_clock = earlier.clock + (now - (earlier.paused_at or now))

    def releasable(self) -> list[str]:
        destroying = self.status.step == Step.DESTROY_MACHINE and not self._victim.owner
        running = [self._hook] if self._hook else [DESTROY] if destroying else []
        return sorted({*super().releasable(), *running})

    def why_irreversible(self) -> str:
        victim = self.memory.victim
        what = "etcd member" if victim and victim.member_id else "machine or Node"
        return f"{super().why_irreversible()}: its {what} may be gone, so the removal must finish"

    def alarm(self) -> tuple[datetime, str] | None:
        draining, limits = self.status.step == Step.DRAIN, self._limits
        limit = limits.drain_timeout if draining else limits.volume_detach_timeout
        if (deadline := self.deadline(limit)) is None:
            return None
        then = limits.on_drain_timeout if draining else "go on"
        return (
            deadline,
            f"{'Drain' if draining else 'Volume'} limit {format_duration(limit)}, then {then}",
        )

    def _limit_overrides(self, key: str, limit: timedelta, what: str) -> None:
        who = answerable_for(key, self._limits, self.memory.set_by)
        self.journal.override(f"{what} at its limit of {format_duration(limit)}", who)

    def _apply_limits(self) -> None:
        self.status.limits = applied_limits(self.memory.limits, self.memory.inherited)

    def _released(self) -> list[str]:
        """A release is for one phase: a later hook of the same name is another hook."""
        prefix = f"{self._phase}/"
        return [key.removeprefix(prefix) for key in self.memory.released if key.startswith(prefix)]

    def _ask_after_drain(self) -> AboutMember:
        """The last checks before an irreversible step honour every release since the drain."""
        early = f"{Step.PRE_DRAIN_HOOKS}/"
        released = [
            key.partition("/")[2] for key in self.memory.released if not key.startswith(early)
        ]
        return AboutMember(**self._about, successors=self.request.successors, released=released)

    @property
    def _phase(self) -> str:
        late = self.status.step == Step.REMOVE_ETCD_MEMBER
        return Step.PRE_TERMINATE_HOOKS if late else self.status.step

    @property
    def _limits(self) -> AppliedLimits:
        assert self.status.limits is not None
        return self.status.limits

    @property
    def _victim(self) -> Victim:
        assert self.memory.victim is not None
        return self.memory.victim

    @property
    def _about(self) -> Json:
        return {"operation_id": self.memory.operation_id, "victim": self._victim}

    @property
    def _limited(self) -> Json:
        return self._about | {
            "inherited": self.memory.inherited,
            "came_back": self.memory.came_back,
        }

    def _ask_to_drain(self) -> Drain:
        limits, mode = self._limits, Mode.EVICT
        if self.ran_out(limits.drain_timeout):
            mode = Mode.HOLD if limits.on_drain_timeout is OnDrainTimeout.HOLD else Mode.FORCE
        if mode is Mode.FORCE and self.memory.mode is not Mode.FORCE:
            self._limit_overrides("drainTimeout", limits.drain_timeout, "forced the drain")
        self.memory.mode = mode
        return Drain(**self._limited, mode=mode)

    def _hear_of_drain(self, progress: Draining) -> None:
        memory = self.memory
        memory.evicted += progress.evicted
        memory.came_back = memory.came_back | progress.came_back
        if progress.inherited:
            before, memory.inherited = self._limits, progress.inherited
            self._apply_limits()
            if self._limits != before:
                self.journal.note(f"limits are now: {self._limits.describe()}")
