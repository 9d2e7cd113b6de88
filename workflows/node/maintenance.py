"""Taking one machine out of service for a while, and putting it back once it is proved well."""

from temporalio import workflow

from offramp.model.kinds import MAINTENANCE
from offramp.model.maintenance import MaintenanceRequest
from offramp.model.status import State, Status
from workflows.node.drain import drain_and_detach_volumes
from workflows.node.maintenance_operation import MaintenanceOperation
from workflows.node.maintenance_steps import (
    act,
    act_in_service,
    admit,
    cordon_if_dead,
    release_claim,
    run_post_action_hooks,
    run_pre_action_hooks,
    soak,
    stay_out_of_service,
    uncordon,
    verify,
)
from workflows.node.steps import run_pre_drain_hooks, transfer_leadership
from workflows.node.undo import run_or_undo
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.operation import Aborted


@workflow.defn(name=MAINTENANCE.workflow_type)
class Maintenance(MaintenanceOperation):
    @workflow.init
    def __init__(self, request: MaintenanceRequest) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: MaintenanceRequest) -> Status:
        return await self.run_to_end(self._run_or_undo)

    async def _runbook(self) -> str:
        await admit(self)
        if self.state.nothing_to_do:
            await release_claim(self)
            return f"{self.request.target} {self.state.nothing_to_do}"
        if self.request.work.drains:
            await self._drain_and_act()
        elif await act_in_service(self):
            try:
                await self._drain_and_act()
            except Aborted:  # Its action has run, so it must still be proved.
                self.defer_abort()
        await verify(self)
        await run_post_action_hooks(self)
        await uncordon(self)
        await soak(self)
        await release_claim(self)
        return f"{self.request.target} is back in service"

    async def _drain_and_act(self) -> None:
        await transfer_leadership(self)
        await run_pre_drain_hooks(self)
        if self.request.is_repair:
            await cordon_if_dead(self)
        await drain_and_detach_volumes(self)
        if self.kind.stays_out:
            await stay_out_of_service(self)
        elif not self.kind.only_returns:
            await run_pre_action_hooks(self)
            await act(self)

    async def _run_or_undo(self) -> str:
        state = self.state
        try:
            message = await run_or_undo(self, self._runbook)
        except Unsuccessful as ended:
            if ended.state is State.ABORTED and state.returned_early and self.status.reversible:
                return f"{self.request.target} is back in service; its drain was called off"
            raise
        if state.failure:
            raise Unsuccessful(State.FAILED, f"{message}, but {state.failure}")
        if state.stopping:
            raise Unsuccessful(State.ABORTED, f"{self.aborted_by()}; {message}")
        if state.not_done and not self.kind.only_returns:
            raise Unsuccessful(State.INCOMPLETE, f"{message}, but {state.not_done}")
        return message
