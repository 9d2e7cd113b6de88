"""Maintaining several nodes: choose the next ones, start their maintenances, and repeat."""

import asyncio
from contextlib import suppress

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.batch.record import CloseInput, OpenInput, close_batch, open_batch
from activities.batch.select_nodes import SelectInput, SelectResult, digest_of, select_nodes
from offramp.model.base import Json, Model
from offramp.model.batch import BatchRequest
from offramp.model.controls import (
    Approve,
    Control,
    ForcePods,
    Release,
    SetMaxUnavailable,
    SetTimeouts,
    Skip,
)
from offramp.model.grant import releasing
from offramp.model.group import Amount
from offramp.model.kinds import BATCH, WorkflowId
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.node import ForcedPod
from offramp.model.status import State, Status
from offramp.model.wording import count, join_some
from offramp.rules.node.limits import applied_limits
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.children import signal_child, start_child
from workflows.runtime.controls import approve_handlers, force_pods_handlers, forced_pods, handlers
from workflows.runtime.operation import Aborted, Operation
from workflows.runtime.state import OperationState
from workflows.runtime.status_log import new_log
from workflows.runtime.steps import execute, execute_while


class Forwarded(Model):
    """A control that is still to be sent to the running maintenances."""

    name: str
    payload: Json


class BatchWorkflowState(OperationState):
    max_unavailable: Amount
    limits: Limits
    forced: list[ForcedPod] = Field(default_factory=list)
    waived: dict[str, Control] = Field(default_factory=dict)
    skipped: dict[str, Control] = Field(default_factory=dict)
    given_up: list[str] = Field(default_factory=list)
    is_open: bool = False
    is_over: bool = False
    stopped: str = ""
    is_called_off: bool = False
    to_forward: list[Forwarded] = Field(default_factory=list)
    aborted_children: list[str] = Field(default_factory=list)
    releasable: dict[str, list[str]] = Field(default_factory=dict)
    outage_of: str = ""


@workflow.defn(name=BATCH.workflow_type)
class Batch(Operation):
    request: BatchRequest
    state: BatchWorkflowState
    signals = (
        "set_timeouts, set_max_unavailable, skip, force_pods, approve, pause, resume, abort "
        "or release"
    )

    @workflow.init
    def __init__(self, request: BatchRequest) -> None:
        new = BatchWorkflowState(
            log=new_log(request, f"batch/{request.name}", None),
            operation_id=workflow.info().first_execution_run_id,
            max_unavailable=request.max_unavailable,
            limits=request.limits,
            waived=request.waived,
        )
        for name, control in () if request.saved_state else request.waived.items():
            new.log.override(releasing(name), control)
        for what in () if request.saved_state else request.spec.work.exceptions:
            new.log.override(what, Control(by=request.spec.by or None, reason=request.spec.reason))
        super().__init__(request, BatchWorkflowState.model_validate(request.saved_state or new))
        self.status.limits = applied_limits(self.state.limits, InheritedLimits())
        self.status.action = request.spec.work.action

    @workflow.run
    async def run(self, request: BatchRequest) -> Status:
        return await self.run_to_end(self._runbook)

    force_pods_signal, force_pods_update = force_pods_handlers()
    approve_signal, approve_update = approve_handlers()
    skip_signal, skip_update = handlers(
        "skip", Skip, 'Give up on one node, and go on: {"node": "its name", "reason": "why"}.'
    )
    set_max_unavailable_signal, set_max_unavailable_update = handlers(
        "set_max_unavailable",
        SetMaxUnavailable,
        'Change how many worker nodes may be out at once, such as {"maxUnavailable": 3}.',
    )

    async def _runbook(self) -> str:
        state = self.state
        self.log.enter_step(BATCH.first_step)
        with suppress(Aborted):
            if not state.is_open:
                params = OpenInput(request=self.request)
                if (await execute(self, open_batch, "Record its nodes", params)).is_verified:
                    self.log.verify_requester()
                state.is_open = True
            while not state.is_over:
                await self._forward_controls()
                summary = "Work through the nodes"
                if result := await execute_while(
                    self, select_nodes, summary, self._input, self._show_result
                ):
                    await self.wait_for_all(
                        [
                            asyncio.create_task(start_child(each, self.needs_grants))
                            for each in result.start
                        ]
                    )
                    state.is_over, state.stopped = result.done, result.stopped
                    state.is_called_off = result.is_called_off
        self.begin_cleanup()
        await execute(
            self, close_batch, "Remove the batch's taints", CloseInput(name=self.request.name)
        )
        return self._ending()

    def _input(self) -> SelectInput | None:
        """Returns None if a control must be forwarded first."""
        state = self.state
        if state.to_forward or self._children_to_abort():
            return None
        return SelectInput(
            name=self.request.name,
            max_unavailable=state.max_unavailable,
            limits=state.limits,
            may_start=not (state.paused_at or state.abort),
            aborting=state.abort is not None,
            shown=digest_of(self.status.children, self.status.progress),
            skipped=state.skipped,
            aborted=[each for each in state.aborted_children if each in self.status.children],
            forced=state.forced,
            waived=state.waived,
            outage_of=state.outage_of,
        )

    def _show_result(self, result: SelectResult) -> None:
        if result.children is not None:
            self.status.children, self.status.progress = result.children, result.progress
            self.state.releasable, self.state.given_up = result.releasable, result.to_abort
            self.state.outage_of = result.outage_of

    def _children_to_abort(self) -> list[str]:
        children = self.status.children if self.state.abort else self.state.given_up
        return [child for child in children if child not in self.state.aborted_children]

    async def _forward_controls(self) -> None:
        state, signals = self.state, []
        for each in state.to_forward:
            for child in self.status.children:
                held = [*self.waivable, *state.releasable.get(child, ())]
                if each.name != "release" or each.payload["hook"] in held:
                    signals.append(signal_child(child, each.name, each.payload))
        for child in self._children_to_abort():
            skip = state.skipped.get(WorkflowId.parse(child).name)
            abort = state.abort or skip or Control(by=self.status.target, reason="it is overdue")
            state.aborted_children.append(child)
            signals.append(signal_child(child, "abort", abort.payload()))
        state.to_forward = []
        await self.wait_for_all([asyncio.create_task(each) for each in signals])

    def _ending(self) -> str:
        progress, abort = self.status.progress, self.state.abort
        done = f"{count(progress.done if progress else 0, 'node')} done"
        done = ", ".join([done, *(progress.others() if progress else ())])
        if progress and progress.not_done:
            done += f". Not done: {join_some(progress.not_done, 8)}"
        if progress and not progress.to_come and not progress.not_done:
            return done
        if progress and not progress.to_come and not abort:
            raise Unsuccessful(State.INCOMPLETE, done)
        rest = f"{done}. To go on with the rest, run the command again"
        if self.state.is_called_off and not abort:
            raise Unsuccessful(State.ABORTED, f"{self.state.stopped}; {done}. The rest stay due")
        if policy := self.request.spec.policy:
            rest = f"{done}. To go on with the rest: offramp resume policy/{policy.name}"
        if abort:
            raise Unsuccessful(
                State.ABORTED, f"aborted{f' by {abort.by}' if abort.by else ''}; {rest}"
            )
        raise Unsuccessful(State.FAILED, f"{self.state.stopped.rstrip('.')}. {rest}")

    def check_control(self, name: str, control: Control) -> None:
        super().check_control(name, control)
        if isinstance(control, Skip) and control.node not in self.request.nodes.values():
            message = f"{control.node!r} is not a node of {self.status.target}"
            raise ApplicationError(message, type="BadInput")

    def apply_control(self, name: str, control: Control) -> None:
        super().apply_control(name, control)
        state = self.state
        if isinstance(control, SetMaxUnavailable):
            state.max_unavailable = control.max_unavailable
        if isinstance(control, Skip):
            skip = Control(by=control.by, reason=control.reason)
            state.skipped = state.skipped | {control.node: skip}
        if isinstance(control, SetTimeouts):
            state.limits = state.limits.but(**control.changes())
            self.status.limits = applied_limits(state.limits, InheritedLimits())
        if isinstance(control, ForcePods):
            state.forced = [*state.forced, *forced_pods(control)]
        if isinstance(control, Release) and control.hook in self.waivable:
            state.waived = state.waived | {
                control.hook: Control(by=control.by, reason=control.reason)
            }
        if isinstance(control, SetTimeouts | Release | ForcePods | Approve):
            state.to_forward.append(Forwarded(name=name, payload=control.payload()))

    def releasable(self) -> list[str]:
        return sorted({name for names in self.state.releasable.values() for name in names})

    def clear_blockers(self) -> None:
        """The children's blockers outlast a control, and keep their `since`."""

    # Once it is open, a pause or an abort only stops new nodes, and it still follows the others.

    @property
    def is_paused(self) -> bool:
        return super().is_paused and not self.state.is_open

    @property
    def is_aborting(self) -> bool:
        return super().is_aborting and not self.state.is_open

    def shows_paused(self) -> bool:
        return bool(self.state.paused_at) and not (self.state.abort or self.cleaning_up)
