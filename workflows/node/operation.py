"""What every operation that takes a node out of service shares: its victim, limits and releases."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import wraps
from typing import ClassVar, TypeVar

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.runtime import ActivityResult
from activities.runtime.definition import ActivityDefinition, In, Out
from activities.runtime.messages import Envelope, VictimInput
from offramp.model.base import Json
from offramp.model.blocker import APPROVAL, MAX_UNAVAILABLE
from offramp.model.claim import DrainState
from offramp.model.config import Phase
from offramp.model.controls import Approve, Control, ForcePods, Release, SetTimeouts
from offramp.model.duration import format_duration
from offramp.model.grant import releasing
from offramp.model.limits import AppliedLimits, InheritedLimits, Limits
from offramp.model.maintenance import FENCE
from offramp.model.node import ForcedPod, NodeRequest, Step, Victim
from offramp.model.policy import WINDOW
from offramp.model.status import State
from offramp.rules.drain.decision import DrainMode
from offramp.rules.node.limits import applied_limits, setters
from workflows.runtime.controls import approve_handlers, force_pods_handlers, forced_pods
from workflows.runtime.operation import Operation, Timer
from workflows.runtime.patches import HOOKS_KEEP_THEIR_NAMES, ONE_RESUME_EACH
from workflows.runtime.state import OperationState
from workflows.runtime.status_log import new_log


class NodeOperationState(OperationState):
    victim: Victim | None = None
    done: list[Step] = Field(default_factory=list)
    limits: Limits = Limits()
    """The operator's own limits, which win over inherited ones."""
    set_by: dict[str, Control] = Field(default_factory=dict)
    """Who gave each of those limits, and why. The latest is last."""
    inherited: InheritedLimits = Field(default_factory=InheritedLimits)
    pending_hooks: dict[Phase, list[str]] = Field(default_factory=dict)
    started_hooks: list[str] = Field(default_factory=list)
    released_own: list[str] = Field(default_factory=list)
    released_hooks: list[str] = Field(default_factory=list)
    """Each entry is <step>/<name>, because a release counts only for the step that it came in.
    Hooks, gates and actions are apart from Offramp's own waits, since users choose their names.
    """
    released: list[str] = Field(default_factory=list)
    """Releases 0.1 and 0.2 did not tell the two apart, so these count as both."""
    recreated_at: dict[str, datetime] = Field(default_factory=dict)
    evicted: int = 0
    evicted_owners: list[str] = Field(default_factory=list)
    forced: list[ForcedPod] = Field(default_factory=list)
    machine_is_off: bool = False
    awaits_recovery: bool = False
    drain_timeout_start: datetime | None = None
    """The drain's clock, kept while another step runs because the drain may start again."""
    mode: DrainMode = DrainMode.EVICT
    hold_confirmed: bool = False
    approvals: dict[str, Approve] = Field(default_factory=dict)
    approved_limits: str | None = None
    """If it needed an approval, the limits that it had then."""
    giving_back: bool = False
    must_ask: bool = False
    removing_member: bool = False
    undoing: tuple[State, str] | None = None
    """Once it has begun to undo, the state in which it will end and the reason."""


class MustWait(Exception):
    """The check before a disruption has failed. The state says where the node waits."""


class NodeOperation(Operation):
    request: NodeRequest
    state: NodeOperationState
    state_type: ClassVar[type[NodeOperationState]] = NodeOperationState
    signals = "set_timeouts, force_pods, approve, pause, resume, abort or release"

    force_pods_signal, force_pods_update = force_pods_handlers()
    approve_signal, approve_update = approve_handlers()

    def __init__(self, request: NodeRequest) -> None:
        if request.saved_state:
            state = self.state_type.model_validate(request.saved_state)
        else:
            log = new_log(request, request.target, request.group)
            log.status.request_uid = request.request_uid
            state = self.state_type(log=log, limits=request.limits, forced=request.forced_pods)
            if given := request.limits.model_dump(exclude_none=True):
                control = SetTimeouts(**given, by=request.by or None, reason=request.reason)
                log.override(control.describe(), control)
                state.set_by = setters({}, control)
            for name, waiver in request.waived.items():
                log.override(releasing(name), waiver)
                released = state.released_own if name == WINDOW else state.released_hooks
                released.append(f"{Step.ADMIT}/{name}")
        super().__init__(request, state)
        self.is_asking = False
        self.running_hook = ""
        self._drain_state_in_claim = DrainState()
        self.update_limits()

    @property
    def victim(self) -> Victim:
        assert self.state.victim is not None
        return self.state.victim

    @property
    def victim_input(self) -> Json:
        """The fields that every `VictimInput` needs."""
        return {"operation_id": self.state.operation_id, "victim": self.victim}

    def input_with_releases(self) -> VictimInput:
        return VictimInput(**self.victim_input, released=self.released_in_step())

    @property
    def releases_since_drain(self) -> Json:
        """Those that still count at the checks after a drain, as fields of a `VictimInput`."""

        def names(hooks: bool) -> list[str]:
            keys = (key.partition("/") for key in self._released(hooks))
            return [name for step, _, name in keys if step != Step.PRE_DRAIN_HOOKS]

        return {"released": names(hooks=False), "released_hooks": names(hooks=True)}

    @property
    def has_given_up(self) -> bool:
        """Whether a person has said that no more work is to start, and to put the node back."""
        return False

    @property
    def limits(self) -> AppliedLimits:
        assert self.status.limits is not None
        return self.status.limits

    def update_limits(self) -> None:
        self.status.limits = applied_limits(self.state.limits, self.state.inherited)

    def released_in_step(self, hooks: bool = False) -> list[str]:
        prefix = self._release_prefix()
        return [key.removeprefix(prefix) for key in self._released(hooks) if key.startswith(prefix)]

    def _released(self, hooks: bool) -> list[str]:
        state = self.state
        return state.released + (state.released_hooks if hooks else state.released_own)

    def pass_point_of_no_return(self) -> None:
        self.status.reversible = False
        if self.state.abort:
            self.state.abort = None
            self.reject("abort", self.why_irreversible())

    def check_control(self, name: str, control: Control) -> None:
        super().check_control(name, control)
        is_vouching = isinstance(control, Release) and control.hook == FENCE
        if is_vouching and self.request.is_repair and not control.reason:
            message = "say as the reason how you know that the machine is off"
            raise ApplicationError(message, type="BadInput")
        if isinstance(control, Release) and control.hook == MAX_UNAVAILABLE and not control.reason:
            message = f"an exception from {MAX_UNAVAILABLE} needs a reason"
            raise ApplicationError(message, type="BadInput")
        if isinstance(control, ForcePods) and Step.DETACH_VOLUMES in self.state.done:
            message = f"the drain of {self.status.target} is over, so it forces no more pods"
            raise ApplicationError(message, type="Refused")

    def apply_control(self, name: str, control: Control) -> None:
        state = self.state
        if name == "resume" and state.paused_at and state.drain_timeout_start:
            state.drain_timeout_start += workflow.now() - state.paused_at
        if name == "resume" and self.request.hold and not state.hold_confirmed:
            # The resume that ends a pause does not also confirm the mass deletion.
            state.hold_confirmed = not (state.paused_at and workflow.patched(ONE_RESUME_EACH))
        super().apply_control(name, control)
        if isinstance(control, SetTimeouts):
            state.limits = state.limits.but(**control.changes())
            state.set_by = setters(state.set_by, control)
            self.update_limits()
        elif isinstance(control, ForcePods):
            state.forced = [*state.forced, *forced_pods(control)]
        elif isinstance(control, Approve):
            shown = next(each.name for each in self.status.blockers if each.kind == APPROVAL)
            state.approvals = state.approvals | {shown: control}
        elif isinstance(control, Release):
            self._release(control.hook)

    def _release(self, name: str) -> None:
        """What is waited for now under that name comes before a window or a gate."""
        state, shown = self.state, [b for b in self.status.releasable() if b.name == name]
        is_hook = self.is_running(name) or any(each.is_named_by_user for each in shown)
        is_other = self.is_running(name) or any(b.kind not in (WINDOW, "gate") for b in shown)
        if name in self.waivable and not (is_other and workflow.patched(HOOKS_KEEP_THEIR_NAMES)):
            released = state.released_own if name == WINDOW else state.released_hooks
            released.append(f"{Step.ADMIT}/{name}")
        else:
            released = state.released_hooks if is_hook else state.released_own
            released.append(self._release_prefix() + name)

    def is_running(self, name: str) -> bool:
        return name == self.running_hook

    def releasable(self) -> list[str]:
        return sorted({*super().releasable(), self.running_hook} - {""})

    def must_ask_again(self) -> bool:
        has_lapsed = self.state.approved_limits not in (None, self.limits.key)
        return has_lapsed and self.status.reversible and not (self.is_asking or self.cleaning_up)

    def note_result(self, result: ActivityResult) -> None:
        for what, why in result.exceptions.items():
            if all(each.what != what for each in self.status.overrides):
                self.log.override(what, Control(by="offramp", reason=why), claimed=False)
        # This is how release 0.2 said that a node must be given back.
        is_closed = not self.is_asking and any(each.kind == WINDOW for each in result.blockers)
        if result.must_give_back or is_closed:
            self.state.giving_back = True
            raise MustWait
        if result.must_ask:
            self.state.must_ask, self.state.removing_member = True, False
            self.status.reversible |= result.reversible_again
            raise MustWait

    def step_timer(self) -> Timer | None:
        name, limit, then = "Volume", self.limits.volume_detach_timeout, "go on"
        if self.status.step == Step.DRAIN:
            name, limit, then = "Drain", self.limits.drain_timeout, self.limits.on_drain_timeout
        due = self.state.deadline(limit)
        return Timer(due, f"{name} limit {format_duration(limit)}, then {then}") if due else None

    def start(
        self,
        activity: ActivityDefinition[In, Out],
        params: In,
        summary: str,
        heartbeat_timeout: float | None = None,
    ) -> asyncio.Task[Out]:
        """Also has the activity save the limits and the drain's clock, if they have changed."""
        if (current := self._drain_state()) != self._drain_state_in_claim:
            envelope = Envelope(target=self.status.target, drain=current.but(at=workflow.now()))
            params = params.but(envelope=envelope)

        def note_saved(task: asyncio.Task[Out]) -> None:
            answered = not task.cancelled() and not task.exception()
            if answered and all(blocker.kind != "api" for blocker in task.result().blockers):
                self._drain_state_in_claim = current

        task = super().start(activity, params, summary, heartbeat_timeout)
        task.add_done_callback(note_saved)
        return task

    def _drain_state(self) -> DrainState:
        state = self.state
        if state.victim is None:  # It has no claim yet.
            return DrainState()
        start = (
            state.timeout_start if self.status.step == Step.DRAIN else None
        ) or state.drain_timeout_start
        paused_at = state.paused_at if start else None
        return DrainState(
            limits=state.limits, set_by=state.set_by, timeout_start=start, paused_at=paused_at
        )

    def _release_prefix(self) -> str:
        # The last check before the member is removed looks at the pre-terminate hooks again.
        checking = self.status.step == Step.REMOVE_ETCD_MEMBER
        return f"{Step.PRE_TERMINATE_HOOKS if checking else self.status.step}/"


Op = TypeVar("Op", bound=NodeOperation)
StepFunction = Callable[[Op], Awaitable[str | None]]


def step(name: Step) -> Callable[[StepFunction[Op]], StepFunction[Op]]:
    """Makes a function a step, which shows in the timeline and is not repeated by a later run.

    If the function had nothing to do, it returns the reason.
    """

    def define(function: StepFunction[Op]) -> StepFunction[Op]:
        @wraps(function)
        async def run(op: Op) -> None:
            if name not in op.state.done:
                op.log.enter_step(name)
                if skipped := await function(op):
                    op.log.skip_step(skipped)
                op.state.done.append(name)

        return run

    return define
