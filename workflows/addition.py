"""Adding one machine to a group. If it fails to join, it is removed again."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta

from temporalio import workflow

from activities.addition import (
    CREATE,
    AboutJoin,
    Create,
    GiveUp,
    Joined,
    Watch,
    await_join,
    create_machine,
    enrol,
    give_up,
)
from activities.step import Step
from offramp.model.controls import Control, Release, SetTimeouts
from offramp.model.duration import format_duration
from offramp.model.rollout import AdditionRequest
from offramp.model.status import Blocker, State, Status
from offramp.rules.hooks import still_running
from offramp.temporal.operations import ADDITION
from workflows.children import start_child
from workflows.journal import new_journal
from workflows.operation import A, Aborted, Ended, Operation
from workflows.steering import Memory

_CREATE, _JOIN, _SOAK, _ROLL_BACK = "create-machine", "join", "min-ready", "roll-back"


class AdditionMemory(Memory):
    confirmed: bool = False
    rolling_back: tuple[State, str] | None = None
    rolled_back: bool = False


class _Failed(Exception):
    pass


@workflow.defn(name=ADDITION)
class Addition(Operation):
    memory: AdditionMemory

    @workflow.init
    def __init__(self, request: AdditionRequest) -> None:
        machine = request.machine
        memory = AdditionMemory(
            journal=new_journal(
                "addition", request.cluster, machine.node, request.summary, request.group
            ),
            operation_id=request.operation_id,
            machine=machine,
        )
        if request.carried:
            memory = AdditionMemory.model_validate(request.carried)
        super().__init__(request, memory)
        self.request = request.but(carried=None)

    @workflow.run
    async def run(self, request: AdditionRequest) -> Status:
        return await self.conduct(self._add)

    async def _add(self) -> str:
        memory = self.memory
        if self.status.reversible:
            try:
                if self.status.step != _SOAK:
                    await self._create()
                    await self._join()
                await self._soak()
                await self.checkpoint()  # An abort may have come with the last step's answer.
            except Aborted:
                memory.rolling_back = State.ABORTED, "aborted"
            except _Failed as failure:
                memory.rolling_back = State.FAILED, str(failure)
        if memory.rolling_back:
            state, why = memory.rolling_back
            raise Ended(state, await self._roll_back(why))
        self.status.reversible = False
        self.become_unstoppable()
        await self.do(enrol, "Count it in its group", AboutJoin(request=self.request))
        return f"{self.status.target} has joined group {self.request.group}"

    async def _create(self) -> None:
        request, memory = self.request, self.memory
        self.journal.enter(_CREATE)
        memory.clock = memory.clock or workflow.now()
        await self._in_time(
            create_machine,
            f"Create the machine through provider {request.provider}",
            lambda: Create(request=request, confirmed=memory.confirmed),
            still_running("provider", CREATE, request.machine.node),
        )

    async def _join(self) -> None:
        self.journal.enter(_JOIN)
        joined = await self._in_time(
            await_join,
            "Wait until it is Ready, and a caught-up voter if it runs etcd",
            lambda: Watch(request=self.request),
        )
        self.memory.subject, self.memory.clock = joined.subject, None

    async def _soak(self) -> None:
        limit = self.request.min_ready
        self.journal.enter(_SOAK)
        if not limit:
            self.journal.skip("minReady is 0s")
            return
        self.memory.clock = self.memory.clock or workflow.now()
        soaked = await self.until(
            await_join,
            f"See that it stays healthy for {format_duration(limit)}",
            lambda: None if self.ran_out(limit) else Watch(request=self.request, soaking=True),
        )
        if soaked:
            raise _Failed(soaked.failed)

    async def _roll_back(self, why: str) -> str:
        self.status.reversible = False
        self.become_unstoppable()
        self.journal.enter(_ROLL_BACK)
        await self.settle()
        if not self.memory.rolled_back and (unfinished := await self._remove_what_it_left(why)):
            return unfinished
        self.memory.rolled_back = True
        await self.do(enrol, "Strike it from its group", AboutJoin(request=self.request))
        return f"{why}; its member and machine were removed"

    async def _remove_what_it_left(self, why: str) -> str | None:
        ask = GiveUp(request=self.request, why=why)
        rollback = (await self.do(give_up, "Find what the join left behind", ask)).rollback
        assert rollback is not None

        async def remove() -> bool:
            """False if another workflow is at it already."""
            if child := await start_child(rollback):
                await child
            return child is not None

        message, remedy = f"{rollback.target} is being removed", f"offramp status {rollback.target}"
        self.journal.block(
            [Blocker(kind="child", name=rollback.target, message=message, remedy=remedy)]
        )
        removing = asyncio.create_task(remove())
        await self.wait(removing.done)
        if removing.exception() or not removing.result():
            return f"{why}; its rollback did not finish: offramp status {rollback.target}"
        return None

    async def _in_time(
        self,
        step: Step[A, Joined],
        summary: str,
        ask: Callable[[], A],
        if_slow: Blocker | None = None,
    ) -> Joined:
        limit = self.request.join_timeout
        progress = await self.until(
            step, summary, lambda: ask().but(last=self.ran_out(limit)), if_slow=if_slow
        )
        assert progress is not None
        if progress.failed:
            raise _Failed(progress.failed)
        return progress

    def why_not(self, name: str, control: Control) -> tuple[str, str] | None:
        if isinstance(control, SetTimeouts):
            return "BadInput", f"an addition drains nothing; set them on group/{self.request.group}"
        return super().why_not(name, control)

    def obey(self, name: str, control: Control) -> None:
        super().obey(name, control)
        self.memory.confirmed |= isinstance(control, Release)

    def alarm(self) -> tuple[datetime, str] | None:
        soaking = self.status.step == _SOAK
        limit: timedelta = self.request.min_ready if soaking else self.request.join_timeout
        deadline = self.deadline(limit)
        label = f"{'minReady' if soaking else 'joinTimeout'} {format_duration(limit)}"
        return (deadline, label) if deadline else None
