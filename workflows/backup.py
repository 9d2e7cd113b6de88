"""A backup of etcd. It disrupts no node, so it waits for no window, gate or approval."""

from temporalio import workflow

from activities.backup import BackUpInput, back_up
from offramp.model.backup import BackupRequest
from offramp.model.control_plane import BACKUP
from offramp.model.kinds import ETCD
from offramp.model.status import State, Status
from workflows.runtime.activities import Unsuccessful
from workflows.runtime.operation import Aborted, Operation
from workflows.runtime.state import OperationState
from workflows.runtime.status_log import new_log
from workflows.runtime.steps import execute


@workflow.defn(name=ETCD.workflow_type)
class Backup(Operation):
    request: BackupRequest
    signals = "pause, resume or abort"

    @workflow.init
    def __init__(self, request: BackupRequest) -> None:
        new = OperationState(log=new_log(request, "etcd/backup", None))
        super().__init__(request, OperationState.model_validate(request.saved_state or new))
        self.status.action = BACKUP

    @workflow.run
    async def run(self, request: BackupRequest) -> Status:
        return await self.run_to_end(self._runbook)

    async def _runbook(self) -> str:
        self.log.enter_step(ETCD.first_step)
        summary, params = "Save a snapshot, and read it back", BackUpInput(request=self.request)
        try:
            result = await execute(self, back_up, summary, params)
        except Aborted:
            raise Unsuccessful(State.ABORTED, "aborted") from None
        if result.is_verified:
            self.log.verify_requester()
        if result.failure:
            raise Unsuccessful(State.FAILED, result.failure)
        return f"the backup is {result.path}"
