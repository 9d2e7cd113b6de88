"""Bringing a group to its spec: observe, select a victim or place a machine, start it, repeat."""

import asyncio
from contextlib import suppress
from functools import partial

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from activities.gate import Gate, run_gate
from activities.group import Advance, Advancing, advance
from activities.group_controls import Steer, steer
from activities.protocol import Progress
from offramp.model.base import Model
from offramp.model.controls import Control
from offramp.model.rollout import RolloutRequest
from offramp.model.status import State, Status
from offramp.temporal.operations import CHANGED, ROLLOUT
from workflows.children import start_child
from workflows.journal import new_journal
from workflows.operation import CONTINUES_ANYWHERE, Ended, Operation
from workflows.steering import Memory


class Pending(Model):
    """A control that is not yet written to the cluster."""

    ask: Steer
    turned_down: str = ""
    refused: bool = False


class RolloutMemory(Memory):
    pending: list[Pending] = Field(default_factory=list)
    aborted_by: Control | None = None


@workflow.defn(name=ROLLOUT)
class Rollout(Operation):
    memory: RolloutMemory

    @workflow.init
    def __init__(self, request: RolloutRequest) -> None:
        target = f"group/{request.group}"
        memory = RolloutMemory(
            journal=new_journal("rollout", request.cluster, target, request.summary, request.group),
            operation_id=workflow.info().first_execution_run_id,
        )
        if request.carried:
            memory = RolloutMemory.model_validate(request.carried)
        super().__init__(request, memory)
        self.request = request.but(carried=None)
        self._unseen_change = False
        self._gate: tuple[Gate, asyncio.Task[Progress]] | None = None

    @workflow.run
    async def run(self, request: RolloutRequest) -> Status:
        return await self.conduct(self._roll_out)

    @workflow.signal(name=CHANGED, description="Look at the group again. The controller sends it.")
    def changed(self, *_: object) -> None:
        self._unseen_change = True
        self.wake()

    async def _roll_out(self) -> str:
        memory = self.memory
        self.journal.enter("select-victim")
        while True:
            await self._apply_controls()
            if memory.aborted_by and not self.status.children:
                raise Ended(
                    State.ABORTED, f"aborted; to go on: offramp resume {self.status.target}"
                )
            self._unseen_change = False
            moves = await self.until(
                advance,
                "Observe the group; select victims and place machines",
                lambda: (
                    None
                    if memory.pending
                    else Advance(
                        group=self.request.group,
                        children=self.status.children,
                        gate=self._gate[0] if self._gate else None,
                    )
                ),
                self._hear,
                hurry=lambda: True,
                on_stop=self._drop_blockers,
            )
            if moves is None:
                continue
            if moves.gate_changed:
                self._run_gate(moves.gate)
            await self._start_children(moves)
            if moves.done:
                await self.settle()
            # A change that came during the last look may not have been in it.
            if (
                moves.done
                and not self._unseen_change
                and not memory.pending
                and not memory.aborted_by
            ):
                if moves.refused:
                    raise Ended(State.REFUSED, moves.refused)
                return f"group {self.request.group}: {moves.purpose}"

    def _hear(self, moves: Advancing) -> None:
        status = self.status
        self.memory.subject = moves.subject or self.memory.subject
        status.limits = moves.limits or status.limits
        if moves.going_on and not self.memory.pending:
            self.memory.aborted_by = None  # A confirmed plan has resumed it.
        if moves.children is not None:
            status.children = moves.children
        if moves.purpose and not moves.done:
            status.summary = f"{self.request.summary}: {moves.purpose}"

    def _run_gate(self, gate: Gate | None) -> None:
        if self._gate:
            self._gate[1].cancel()
        self._gate = (
            (gate, self._start(run_gate, gate, "Run the between-nodes hooks")) if gate else None
        )

    async def _start_children(self, moves: Advancing) -> None:
        for removal in moves.removals:
            self.journal.note(f"selected {removal.target}: {removal.chosen_because}")
        for addition in moves.additions:
            where = f" in zone {zone}" if (zone := addition.machine.zone) else ""
            self.journal.note(f"placed {addition.machine.node}{where}: {addition.reason}")
        await self.all_of([*map(start_child, moves.removals), *map(start_child, moves.additions)])

    async def _apply_controls(self) -> None:
        pending = self.memory.pending
        while pending:
            control = pending[0].ask
            outcome = await self.until(
                steer,
                f"Record {control.name}",
                partial(Steer.but, control),
                interruptible=False,
                on_stop=self._drop_blockers,
            )
            assert outcome is not None
            self._hear(outcome)
            if outcome.skipped:
                pending[0].turned_down, pending[0].refused = outcome.skipped, bool(outcome.refused)
                self.reject(control.name, outcome.skipped)
                if control.name == "abort":
                    self.memory.aborted_by = None
            elif control.name == "abort":
                await self.all_of(
                    self._abort(child, control.payload) for child in self.status.children
                )
            pending.pop(0)

    def _drop_blockers(self) -> None:
        """A control takes away only the blockers that it answers. The rest keep their `since`."""
        control, blockers = self.memory.pending[0].ask, self.status.blockers
        kinds = {"resume": ("resume", "pause"), "release": ("hook",)}.get(control.name, ())
        keeps = blockers and workflow.patched("controls-keep-blockers")
        self.journal.block([blocker for blocker in blockers if keeps and blocker.kind not in kinds])

    async def _abort(self, child: str, payload: object) -> None:
        with suppress(FailureError):  # It has just finished.
            handle = workflow.get_external_workflow_handle(child)
            await handle.signal("abort", payload)

    def obey(self, name: str, control: Control) -> None:
        ask = Steer(group=self.request.group, name=name, payload=control.payload())
        self.memory.pending.append(Pending(ask=ask))
        if name in ("abort", "resume"):
            self.memory.aborted_by = control if name == "abort" else None

    async def applied(self) -> None:
        pending = self.memory.pending
        sent = pending[-1]
        await workflow.wait_condition(
            lambda: (
                not pending
                or self.status.state.is_final
                or (self._handing_over and self._is_stuck_on_a_control())
            )
        )
        if sent.turned_down:
            raise ApplicationError(sent.turned_down, type="Refused" if sent.refused else "BadInput")

    def must_look_again(self) -> bool:
        return self._unseen_change and self.status.state is not State.ABORTED

    def can_hand_over(self) -> bool:
        return super().can_hand_over() and (
            not self.memory.pending or self._is_stuck_on_a_control()
        )

    def _is_stuck_on_a_control(self) -> bool:
        """It cannot be recorded for now. The next run goes on trying."""
        failing = any(blocker.kind in ("api", "error") for blocker in self.status.blockers)
        return failing and workflow.patched(CONTINUES_ANYWHERE)

    def shows_paused(self) -> bool:
        return any(blocker.kind == "pause" for blocker in self.status.blockers)
