"""A maintenance's state, and how it takes the controls that a removal treats otherwise."""

from temporalio.exceptions import ApplicationError

from offramp.model.controls import Control, Return
from offramp.model.maintenance import FENCE, RETURN, MaintenanceRequest
from offramp.model.node import Step
from offramp.model.provider import NEEDS_REBOOT
from offramp.rules.node.hooks import give_up_command
from offramp.work.kinds import kind_of
from workflows.node.operation import NodeOperation, NodeOperationState
from workflows.runtime.controls import handlers

DRAINING = [Step.PRE_DRAIN_HOOKS, Step.DRAIN, Step.DETACH_VOLUMES]


class MaintenanceOperationState(NodeOperationState):
    nothing_to_do: str = ""
    returned: Return | None = None
    returned_early: bool = False
    """It was returned before it was out of service, so it is undone as after an abort."""
    stopping: Control | None = None
    """An abort that came once the host may have been touched. The node gets one last look."""
    must_reboot: bool | None = None
    drains_for_reboot: bool = False
    failure: str = ""
    """Why the maintenance fails, although it puts the node back."""
    not_done: str = ""


class MaintenanceOperation(NodeOperation):
    request: MaintenanceRequest
    state: MaintenanceOperationState
    state_type = MaintenanceOperationState
    signals = "return, set_timeouts, force_pods, approve, pause, resume, abort or release"

    def __init__(self, request: MaintenanceRequest) -> None:
        super().__init__(request)
        self.kind = kind_of(request.work)
        self.status.action = request.work.action
        self.host_work = ""
        """While this names a reboot or an action, neither a pause nor an abort holds the step."""
        for what in () if request.saved_state else request.work.exceptions:
            self.log.override(what, Control(by=request.by or None, reason=request.reason))
        if self.kind.only_returns and not request.saved_state:
            self.state.returned = returned = request.returned or Return(by=request.by or None)
            self.log.override(returned.describe(RETURN), returned)

    return_signal, return_update = handlers(
        RETURN,
        Return,
        'Prove the node and put it back. To skip the proof: {"force": true, "reason": "why"}.',
    )

    @property
    def is_paused(self) -> bool:
        return super().is_paused and not self.host_work

    @property
    def is_aborting(self) -> bool:
        return super().is_aborting and not self.host_work

    @property
    def is_forced(self) -> bool:
        return bool(self.state.returned and self.state.returned.force)

    @property
    def may_start_host_work(self) -> bool:
        state = self.state
        return not (state.paused_at or state.abort or state.stopping or state.returned)

    @property
    def has_given_up(self) -> bool:
        return bool(self.state.returned or self.state.stopping)

    def is_running(self, name: str) -> bool:
        return super().is_running(name) or name == self.host_work

    def aborted_by(self) -> str:
        by = self.state.stopping.by if self.state.stopping else None
        return f"aborted by {by}" if by else "aborted"

    def defer_abort(self) -> None:
        """Once the host may have been touched, an abort first looks whether the node is well."""
        state = self.state
        if state.abort and not self.status.reversible:
            state.stopping, state.abort = state.abort, None
            state.resume()

    def check_control(self, name: str, control: Control) -> None:
        if name == "abort" and not self.status.state.is_final:
            return
        super().check_control(name, control)
        is_asking = any(
            (b.kind, b.name) == ("provider", NEEDS_REBOOT) for b in self.status.blockers
        )
        has_work = self.kind.touches_host
        is_before = self.status.reversible or self.status.step in DRAINING
        if name == RETURN and has_work and is_before and not is_asking:
            target = self.status.target
            give_up = give_up_command(target, self.request.batch is not None)
            message = f"the work on {target} has not begun. To call it off: {give_up}"
            message += f". To go on: offramp resume {target}" if self.state.paused_at else ""
            raise ApplicationError(message, type="Refused")

    def apply_control(self, name: str, control: Control) -> None:
        super().apply_control(name, control)
        if isinstance(control, Return):
            self.state.returned = self.state.returned if self.is_forced else control
            self.state.resume()
            if self.kind.stays_out and self.status.reversible:
                self.return_early()
        if self.status.step in (Step.OUT_OF_SERVICE, Step.VERIFY):
            self.defer_abort()

    def return_early(self) -> None:
        self.state.returned_early, self.state.abort = True, self.state.returned

    def releasable(self) -> list[str]:
        is_fencing = self.host_work == FENCE and self.request.work.by_power
        return sorted({*super().releasable(), "" if is_fencing else self.host_work} - {""})
