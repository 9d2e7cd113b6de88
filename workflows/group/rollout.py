"""Bringing a group to its spec: reconcile it, start the removals and additions, and repeat."""

import asyncio

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.group.controls import ControlInput, record_control
from activities.group.hooks import BetweenNodesInput, run_between_nodes_hooks
from activities.group.reconcile import ReconcileInput, ReconcileResult, reconcile_group
from activities.runtime.messages import ActivityResult
from offramp.model.base import Model
from offramp.model.batch import Timing
from offramp.model.controls import Control
from offramp.model.kinds import ROLLOUT, WorkflowId
from offramp.model.provider import REBOOT
from offramp.model.rollout import RolloutRequest
from offramp.model.status import Progress, State, Status
from offramp.rules.disruption.situation import ParentWord
from offramp.rules.progress import seconds_left
from offramp.temporal.operations import CHANGED
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.children import signal_child, start_child
from workflows.runtime.controls import approve_handlers
from workflows.runtime.operation import Operation
from workflows.runtime.patches import CONTINUES_IN_ANY_STEP, CONTROLS_KEEP_BLOCKERS
from workflows.runtime.state import OperationState
from workflows.runtime.status_log import new_log
from workflows.runtime.steps import always, execute, execute_while


class PendingControl(Model):
    """A control that has not yet been written to the cluster."""

    params: ControlInput
    rejected_because: str = ""
    refused: bool = False


class RolloutState(OperationState):
    pending: list[PendingControl] = Field(default_factory=list)
    aborted_by: Control | None = None


@workflow.defn(name=ROLLOUT.workflow_type)
class Rollout(Operation):
    request: RolloutRequest
    state: RolloutState

    @workflow.init
    def __init__(self, request: RolloutRequest) -> None:
        log = new_log(request, f"group/{request.group}", request.group)
        new = RolloutState(log=log, operation_id=workflow.info().first_execution_run_id)
        super().__init__(request, RolloutState.model_validate(request.saved_state or new))
        self._unseen_change = False
        self._called_off: dict[str, str] = {}
        self._hooks: BetweenNodesInput | None = None
        self._hooks_task: asyncio.Task[ActivityResult] | None = None

    @workflow.run
    async def run(self, request: RolloutRequest) -> Status:
        return await self.run_to_end(self._runbook)

    approve_signal, approve_update = approve_handlers()

    @workflow.signal(name=CHANGED, description="Look at the group again. The controller sends it.")
    def changed(self, *_: object) -> None:
        self._unseen_change = True
        self.wake()

    async def _runbook(self) -> str:
        state = self.state
        self.log.enter_step(ROLLOUT.first_step)
        while True:
            await self._record_controls()
            if state.aborted_by and not self.status.children:
                message = f"aborted; to go on: offramp resume {self.status.target}"
                raise Unsuccessful(State.ABORTED, message)
            if (result := await self._reconcile()) is None:
                continue
            if result.hooks_changed:
                self._restart_hooks(result.hooks)
            if result.called_off is not None:
                await self._call_off(result.called_off)
            await self._start_children(result)
            if not result.done:
                continue
            await self.wait_for_unfinished()
            # The last reconcile may have missed a change or a control that came while it ran.
            if not (self._unseen_change or state.pending or state.aborted_by):
                if result.refused:
                    raise Unsuccessful(State.REFUSED, result.refused)
                return f"group {self.request.group}: {result.purpose}"

    async def _reconcile(self) -> ReconcileResult | None:
        """Returns None if a control has arrived, which must be recorded first."""

        def current_input() -> ReconcileInput | None:
            group, children = self.request.group, self.status.children
            params = ReconcileInput(
                group=group, children=children, hooks=self._hooks, called_off=self._called_off
            )
            return None if self.state.pending else params

        self._unseen_change = False
        summary = "Choose the nodes to remove and to add"
        return await execute_while(
            self, reconcile_group, summary, current_input, self._show_result, always
        )

    def _show_result(self, result: ReconcileResult) -> None:
        status = self.status
        self.state.subject = result.subject or self.state.subject
        status.by = result.by or status.by
        status.limits = result.limits or status.limits
        if result.progressing and not self.state.pending:
            self.state.aborted_by = None  # Somebody has confirmed a plan, which resumes the group.
        if result.to_come is not None:
            self._show_progress(result, result.to_come)
        if result.children is not None:
            status.children = result.children
        if result.purpose and not result.done:
            status.summary = f"{self.request.summary}: {result.purpose}"

    def _show_progress(self, result: ReconcileResult, to_come: int) -> None:
        status = self.status
        running = status.children if result.children is None else result.children
        done = status.progress.done if status.progress else 0
        if result.progressing or result.done:  # A child that ends early stops its group.
            done += len(set(status.children) - {*running, *self._called_off})
        under_way = [WorkflowId.parse(child).target for child in running]
        progress = Progress(done=done, under_way=under_way, to_come=to_come)
        shown = (status.progress or Progress()).but(seconds_left=None)
        if progress != shown:
            so_far = Timing(
                nodes=done, seconds=(workflow.now() - status.started_at).total_seconds()
            )
            status.progress = progress.but(
                seconds_left=seconds_left(so_far, len(running) + to_come, 1)
            )

    def _restart_hooks(self, hooks: BetweenNodesInput | None) -> None:
        if self._hooks_task:
            self._hooks_task.cancel()
        self._hooks, summary = hooks, "Run the between-nodes hooks"
        self._hooks_task = self.start(run_between_nodes_hooks, hooks, summary) if hooks else None

    async def _call_off(self, reasons: dict[str, str]) -> None:
        new, self._called_off, aborts = (
            sorted(reasons.keys() - self._called_off.keys()),
            reasons,
            [],
        )
        for child in new:
            kind, _, name = WorkflowId.parse(child)
            self.log.note(f"called off the {kind.name} of {name}: {reasons[child]}")
            abort = Control(by=self.status.target, reason=reasons[child]).payload()
            aborts.append(asyncio.create_task(signal_child(child, "abort", abort)))
        await self.wait_for_all(aborts)

    async def _start_children(self, result: ReconcileResult) -> None:
        for removal in result.removals:
            self.log.note(f"selected {removal.target}: {removal.chosen_because}")
        for addition in result.additions:
            where = f" in zone {zone}" if (zone := addition.machine.zone) else ""
            self.log.note(f"adding {addition.machine.node}{where}: {addition.reason}")
        for reboot in result.reboots:
            self.log.note(f"{reboot.work.action}ing {reboot.target}: {reboot.chosen_because}")
        reboots = [each for each in result.reboots if each.work.action == REBOOT]
        for step, requests in (("Replace", result.removals), ("Reboot", reboots)):
            repairs = [each for each in requests if each.is_repair]
            counter = workflow.metric_meter().create_counter("offramp_repairs", "Repairs begun")
            counter.add(len(repairs), {"cluster": self.request.cluster, "step": step})
        await self.wait_for_all(
            [asyncio.create_task(start_child(each, self.needs_grants)) for each in result.to_start]
        )

    async def _record_controls(self) -> None:
        pending = self.state.pending
        while pending:
            control = pending[0].params
            summary = f"Record {control.name}"
            result = await execute(self, record_control, summary, control, interruptible=False)
            self._show_result(result)
            if result.skipped:
                pending[0].rejected_because = result.skipped
                pending[0].refused = bool(result.refused)
                self.reject(control.name, result.skipped)
                if control.name == "abort":
                    self.state.aborted_by = None
            elif control.name in ("abort", "approve"):
                signals = [
                    signal_child(child, control.name, control.payload)
                    for child in self.status.children
                ]
                await self.wait_for_all([asyncio.create_task(each) for each in signals])
            pending.pop(0)

    def apply_control(self, name: str, control: Control) -> None:
        """A group's controls take effect through the cluster, so that they outlast the workflow."""
        params = ControlInput(group=self.request.group, name=name, payload=control.payload())
        self.state.pending.append(PendingControl(params=params))
        if name in ("abort", "resume"):
            self.state.aborted_by = control if name == "abort" else None

    async def wait_until_applied(self) -> None:
        pending = self.state.pending
        sent = pending[-1]
        await workflow.wait_condition(
            lambda: (
                not pending
                or self.status.state.is_final
                or (self.continuing_as_new and self._cannot_record_control())
            )
        )
        if why := sent.rejected_because:
            raise ApplicationError(why, type="Refused" if sent.refused else "BadInput")

    def clear_blockers(self) -> None:
        """A control clears only the blockers that it answers. The others keep their `since`."""
        name, blockers = self.state.pending[0].params.name, self.status.blockers
        answered = {"resume": ("resume", "pause"), "release": ("hook",)}.get(name, ())
        keep = blockers and workflow.patched(CONTROLS_KEEP_BLOCKERS)
        self.log.set_blockers([each for each in blockers if keep and each.kind not in answered])

    def shows_paused(self) -> bool:
        return any(blocker.kind == "pause" for blocker in self.status.blockers)

    def parent_word(self) -> ParentWord:
        """Once a control is recorded, the group's record speaks for it."""
        names = [each.params.name for each in self.state.pending]
        if "abort" in names:
            return ParentWord.ABORTING
        return ParentWord.PAUSED if "pause" in names else ParentWord.GO

    def must_run_again(self) -> bool:
        return self._unseen_change and self.status.state is not State.ABORTED

    def can_continue_as_new(self) -> bool:
        # An update's sender waits for its answer, unless the control cannot be recorded for now.
        return super().can_continue_as_new() and (
            not self.state.pending or self._cannot_record_control()
        )

    def _cannot_record_control(self) -> bool:
        failing = any(blocker.kind in ("api", "error") for blocker in self.status.blockers)
        return failing and workflow.patched(CONTINUES_IN_ANY_STEP)
