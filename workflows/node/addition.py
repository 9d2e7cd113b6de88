"""Adding one machine to a group. If it fails to join, it is removed again."""

import asyncio
from collections.abc import Callable

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.node import addition
from activities.node.addition import AdditionInput, CreateInput, JoinInput, JoinResult
from activities.node.addition_admission import AdmitAdditionInput, admit_addition
from activities.runtime.definition import ActivityDefinition, In
from offramp.model.blocker import Blocker
from offramp.model.controls import Approve, Control, Release, SetTimeouts
from offramp.model.duration import format_duration
from offramp.model.grant import releasing
from offramp.model.kinds import ADDITION
from offramp.model.node import Step
from offramp.model.provider import CREATE
from offramp.model.rollout import AdditionRequest
from offramp.model.status import HostRef, State, Status
from offramp.rules.node.hooks import still_running
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.children import start_child
from workflows.runtime.controls import approve_handlers
from workflows.runtime.operation import Aborted, Operation, Timer
from workflows.runtime.state import OperationState
from workflows.runtime.status_log import new_log
from workflows.runtime.steps import execute, execute_while

_MIN_READY = "min-ready"


class AdditionState(OperationState):
    confirmed: bool = False
    """A person has confirmed that the machine exists."""
    rolling_back: tuple[State, str] | None = None
    rolled_back: bool = False
    is_admitted: bool = False
    released: list[str] = Field(default_factory=list)
    approval: Approve | None = None


class _JoinFailed(Exception):
    pass


@workflow.defn(name=ADDITION.workflow_type)
class Addition(Operation):
    request: AdditionRequest
    state: AdditionState

    @workflow.init
    def __init__(self, request: AdditionRequest) -> None:
        log = new_log(request, request.machine.node, request.group or None)
        new = AdditionState(log=log, operation_id=request.operation_id, machine=request.machine)
        for name, control in () if request.saved_state else request.waived.items():
            log.override(releasing(name), control)
            new.released.append(name)
        super().__init__(request, AdditionState.model_validate(request.saved_state or new))
        self.status.action = "add"
        self.status.host = HostRef(
            operation_id=request.operation_id, provider=request.provider, machine=request.machine
        )

    approve_signal, approve_update = approve_handlers()

    @workflow.run
    async def run(self, request: AdditionRequest) -> Status:
        return await self.run_to_end(self._runbook)

    async def _runbook(self) -> str:
        if not (self.request.group or self.state.is_admitted):
            await _admit(self)
        try:
            if self.status.reversible:
                if self.status.step != _MIN_READY:
                    await _create_machine(self)
                    await _await_join(self)
                await _await_min_ready(self)
                await (
                    self.handle_interruptions()
                )  # An abort may have come with the last step's result.
        except Aborted:
            self.state.rolling_back = State.ABORTED, "aborted"
        except _JoinFailed as failure:
            self.state.rolling_back = State.FAILED, str(failure)
        self.status.reversible = False
        self.begin_cleanup()
        if self.state.rolling_back:
            outcome, why = self.state.rolling_back
            raise Unsuccessful(outcome, await _roll_back(self, why))
        await _close(self, "Record that it has joined")
        joined = f"group {self.request.group}" if self.request.group else "the cluster"
        return f"{self.status.target} has joined {joined}"

    def check_control(self, name: str, control: Control) -> None:
        if isinstance(control, SetTimeouts):
            message = "an addition drains nothing"
            message += f"; set them on group/{group}" if (group := self.request.group) else ""
            raise ApplicationError(message, type="BadInput")
        super().check_control(name, control)

    def apply_control(self, name: str, control: Control) -> None:
        super().apply_control(name, control)
        if isinstance(control, Approve):
            self.state.approval = control
        elif isinstance(control, Release) and self.status.step == Step.ADMIT:
            self.state.released.append(control.hook)
        elif isinstance(control, Release):
            self.state.confirmed |= control.hook == CREATE

    def step_timer(self) -> Timer | None:
        name, limit = "joinTimeout", self.request.join_timeout
        if self.status.step == _MIN_READY:
            name, limit = "minReady", self.request.min_ready
        due = self.state.deadline(limit)
        return Timer(due, f"{name} {format_duration(limit)}") if due else None


async def _admit(op: Addition) -> None:
    def current_input() -> AdmitAdditionInput:
        released = list(op.state.released)
        return AdmitAdditionInput(request=op.request, released=released, approval=op.state.approval)

    op.log.enter_step(Step.ADMIT)
    try:
        result = await execute_while(op, admit_addition, "Wait until it may join", current_input)
    except Aborted:
        op.begin_cleanup()
        await op.wait_for_unfinished()
        await _close(op, "Release locks and records")
        raise Unsuccessful(State.ABORTED, "aborted; nothing was changed") from None
    if result and result.is_verified:
        op.log.verify_requester()
    op.state.is_admitted = True


async def _create_machine(op: Addition) -> None:
    op.log.enter_step("create-machine")
    op.state.timeout_start = op.state.timeout_start or workflow.now()
    await _within_join_timeout(
        op,
        addition.create_machine,
        f"Create the machine through provider {op.request.provider}",
        lambda: CreateInput(request=op.request, confirmed=op.state.confirmed),
        still_running("provider", CREATE, op.request.machine.node),
    )


async def _await_join(op: Addition) -> None:
    op.log.enter_step("join")
    summary = "Wait until it is Ready, and a caught-up voter if it runs etcd"
    params = JoinInput(request=op.request)
    result = await _within_join_timeout(op, addition.await_join, summary, lambda: params)
    op.state.subject, op.state.timeout_start = result.subject, None


async def _await_min_ready(op: Addition) -> None:
    op.log.enter_step(_MIN_READY)
    if not (limit := op.request.min_ready):
        op.log.skip_step("minReady is 0s")
        return
    op.state.timeout_start = op.state.timeout_start or workflow.now()
    summary = f"See that it stays healthy for {format_duration(limit)}"
    params = JoinInput(request=op.request, soaking=True)
    if result := await execute_while(
        op, addition.await_join, summary, lambda: None if op.state.has_exceeded(limit) else params
    ):
        raise _JoinFailed(result.failed)


async def _within_join_timeout(
    op: Addition,
    activity: ActivityDefinition[In, JoinResult],
    summary: str,
    params: Callable[[], In],
    if_slow: Blocker | None = None,
) -> JoinResult:
    def current_input() -> In:
        return params().but(timed_out=op.state.has_exceeded(op.request.join_timeout))

    result = await execute_while(op, activity, summary, current_input, if_slow=if_slow)
    assert result is not None
    if result.failed:
        raise _JoinFailed(result.failed)
    return result


async def _roll_back(op: Addition, why: str) -> str:
    """Has an ordinary removal take away whatever the join left. Returns the final message."""
    op.log.enter_step("roll-back")
    await op.wait_for_unfinished()
    if not op.state.rolled_back:
        params = addition.RollbackInput(request=op.request, why=why)
        result = await execute(
            op, addition.prepare_rollback, "Find what the join left behind", params
        )
        removal = result.rollback
        assert removal is not None

        async def remove() -> bool:
            """Returns False if another workflow is already removing it."""
            if child := await start_child(removal, op.needs_grants):
                await child
            return child is not None

        name, remedy = removal.target, f"offramp status {removal.target}"
        message = f"{name} is being removed"
        op.log.set_blockers([Blocker(kind="child", name=name, message=message, remedy=remedy)])
        task = asyncio.create_task(remove())
        await op.wait(task.done)
        if task.exception() or not task.result():
            return f"{why}; its rollback did not finish: {remedy}"
    op.state.rolled_back = True
    await _close(op, "Forget the join")
    return f"{why}; its member and machine were removed"


async def _close(op: Addition, summary: str) -> None:
    await execute(op, addition.close_addition, summary, AdditionInput(request=op.request))
