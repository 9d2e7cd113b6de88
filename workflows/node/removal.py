"""Taking one machine out of service for good."""

from temporalio import workflow

from offramp.model.kinds import REMOVAL
from offramp.model.node import RemovalRequest, Step
from offramp.model.provider import DESTROY
from offramp.model.status import Status
from workflows.node.drain import drain_and_detach_volumes
from workflows.node.operation import NodeOperation
from workflows.node.removal_steps import (
    await_recovery,
    await_shutdown,
    delete_node,
    destroy_machine,
    release_claim,
    remove_etcd_member,
)
from workflows.node.steps import (
    admit,
    run_pre_drain_hooks,
    run_pre_terminate_hooks,
    transfer_leadership,
)
from workflows.node.undo import run_or_undo
from workflows.runtime.patches import AWAITS_SHUTDOWN


@workflow.defn(name=REMOVAL.workflow_type)
class Removal(NodeOperation):
    @workflow.init
    def __init__(self, request: RemovalRequest) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RemovalRequest) -> Status:
        return await self.run_to_end(lambda: run_or_undo(self, self._runbook))

    async def _runbook(self) -> str:
        await admit(self)
        await transfer_leadership(self)
        await run_pre_drain_hooks(self)
        await drain_and_detach_volumes(self)
        await run_pre_terminate_hooks(self)
        # The steps above need a live kubelet, and a kubelet loses its API server with its member.
        await remove_etcd_member(self)
        await destroy_machine(self)
        # If the Node went first, a kubelet that restarted would register it again, uncordoned.
        await delete_node(self)
        victim = self.victim
        if victim.control_plane and not victim.provider and workflow.patched(AWAITS_SHUTDOWN):
            # This comes last because resetting a host is quick only when it finds no Node.
            await await_shutdown(self)
        if self.state.awaits_recovery:
            await await_recovery(self)
        await release_claim(self)
        still_on = "" if victim.is_destroyed else "; its machine is still on"
        return f"{self.request.target} is out of service for good{still_on}"

    def releasable(self) -> list[str]:
        if self.status.step == Step.DESTROY_MACHINE and not self.victim.owner:
            return sorted({*super().releasable(), DESTROY})
        return super().releasable()

    def why_irreversible(self) -> str:
        victim = self.state.victim
        what = "etcd member" if victim and victim.member_id else "machine or Node"
        return f"{super().why_irreversible()}: its {what} may be gone, so the removal must finish"
