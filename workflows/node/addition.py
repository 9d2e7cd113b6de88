"""Adding one machine to a group. If it fails to join, it is removed again."""

import asyncio
from collections.abc import Callable

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.node import addition
from activities.node.addition import AdditionInput, CreateInput, JoinInput, JoinResult
from activities.runtime.definition import ActivityDefinition, In
from offramp.model.blocker import Blocker
from offramp.model.controls import Control, Release, SetTimeouts
from offramp.model.duration import format_duration
from offramp.model.kinds import ADDITION
from offramp.model.provider import CREATE
from offramp.model.rollout import AdditionRequest
from offramp.model.status import State, Status
from offramp.rules.node.hooks import still_running
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.children import start_child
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


class _JoinFailed(Exception):
    pass


@workflow.defn(name=ADDITION.workflow_type)
class Addition(Operation):
    request: AdditionRequest
    state: AdditionState

    @workflow.init
    def __init__(self, request: AdditionRequest) -> None:
        log = new_log(request, request.machine.node, request.group)
        new = AdditionState(log=log, operation_id=request.operation_id, machine=request.machine)
        super().__init__(request, AdditionState.model_validate(request.saved_state or new))

    @workflow.run
    async def run(self, request: AdditionRequest) -> Status:
        return await self.run_to_end(self._runbook)

    async def _runbook(self) -> str:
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
        await _update_group(self, "Add it to its group")
        return f"{self.status.target} has joined group {self.request.group}"

    def check_control(self, name: str, control: Control) -> None:
        if isinstance(control, SetTimeouts):
            message = f"an addition drains nothing; set them on group/{self.request.group}"
            raise ApplicationError(message, type="BadInput")
        super().check_control(name, control)

    def apply_control(self, name: str, control: Control) -> None:
        super().apply_control(name, control)
        self.state.confirmed |= isinstance(control, Release)

    def step_timer(self) -> Timer | None:
        name, limit = "joinTimeout", self.request.join_timeout
        if self.status.step == _MIN_READY:
            name, limit = "minReady", self.request.min_ready
        due = self.state.deadline(limit)
        return Timer(due, f"{name} {format_duration(limit)}") if due else None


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
    await _update_group(op, "Remove it from its group")
    return f"{why}; its member and machine were removed"


async def _update_group(op: Addition, summary: str) -> None:
    await execute(op, addition.close_addition, summary, AdditionInput(request=op.request))
