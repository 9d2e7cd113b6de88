"""A client's handle on one operation, for reading its status and sending it controls."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Unpack
from urllib.parse import quote

from temporalio.client import (
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from offramp.local.folders import DiskFull
from offramp.model.base import Json
from offramp.model.blocker import Blocker
from offramp.model.controls import (
    Approve,
    Control,
    ForcePods,
    Release,
    Return,
    SetMaxUnavailable,
    SetTimeouts,
    Skip,
    SkipCluster,
    checked,
)
from offramp.model.errors import BadInput, OfframpError, Refused
from offramp.model.grant import NEED_NO_GRANT, for_control
from offramp.model.kinds import BATCH, FLEET
from offramp.model.limits import GivenLimits
from offramp.model.status import State, Status
from offramp.temporal.operations import CALL, TemporalError, describe, unanswered
from offramp.temporal.session import TemporalSession
from offramp.temporal.statuses import final_status, full_status

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.2, 3.0


class Operation:
    def __init__(
        self,
        session: TemporalSession,
        workflow_id: str,
        revive: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._session = session
        self.workflow_id = workflow_id
        self._revive = revive

    @property
    def ui(self) -> str | None:
        """The address of the UI of the Temporal that has it."""
        return self._session.ui

    async def status(self) -> Status:
        return await self._status_of(await self._latest())

    async def _latest(self) -> WorkflowExecutionDescription:
        if (run := await describe(await self._session.client(), self.workflow_id)) is None:
            raise BadInput(f"there is no operation {self.workflow_id}", "See: offramp status")
        return run

    async def link(self) -> str | None:
        """Returns the UI's page that says what it waits for, if the UI's address is known."""
        run, client = await self._latest(), await self._session.client()
        # The embedded UI stops soon after the last operation has ended.
        if not self._session.ui or (self._session.embedded and run.close_time):
            return None
        path = ("namespaces", client.namespace, "workflows", run.id, run.run_id, "user-metadata")
        return "/".join([self._session.ui, *(quote(part, safe="") for part in path)])

    async def _status_of(self, run: WorkflowExecution) -> Status:
        return await full_status(await self._session.client(), run)

    async def follow(self) -> AsyncIterator[Status]:
        """Yields each new status until the final one. Keeps trying while Temporal is down."""
        run = await self._latest()
        last = await self._status_of(run)
        yield last
        took = 0.0
        while not last.state.is_final:
            # Poll less often when replies are slow, as when many operations are followed at once.
            await asyncio.sleep(min(max(_MIN_POLL_SECONDS, 5 * took), _MAX_POLL_SECONDS))
            began = time.monotonic()
            try:
                # The controller may start a group's next rollout the moment that this one ends.
                latest = await self._latest()
                if latest.raw_info.first_run_id == run.raw_info.first_run_id:
                    run = latest
                    status = await self._status_of(run)
                else:
                    status = await final_status(await self._session.client(), run)
            except TemporalError as problem:
                status = last.but(state=State.WAITING, blockers=[Blocker.of(problem)])
                try:
                    await self._session.revive()
                except DiskFull as full:
                    status.blockers = [Blocker.of(full)]
            took = time.monotonic() - began
            if status != last:
                yield (last := status)

    async def result(self) -> Status:
        """Waits for the final status. A failure is reported in its `state`, not raised."""
        async for status in self.follow():
            last = status
        return last

    async def set_timeouts(
        self, *, reason: str | None = None, **limits: Unpack[GivenLimits]
    ) -> Status:
        """A limit that is left out stays as it is. None clears one."""
        return await self._send("set_timeouts", SetTimeouts, reason=reason, **limits)

    async def pause(self, reason: str | None = None) -> Status:
        return await self._send("pause", Control, reason=reason)

    async def resume(self, reason: str | None = None) -> Status:
        return await self._send("resume", Control, reason=reason)

    async def abort(self, reason: str | None = None) -> Status:
        """Raises Refused past the point of no return. `result` waits for the rollback."""
        return await self._send("abort", Control, reason=reason)

    async def release(self, hook: str, reason: str | None = None) -> Status:
        return await self._send("release", Release, hook=hook, reason=reason)

    async def approve(self, plan: str | None = None, reason: str | None = None) -> Status:
        """`plan` is the name of the `approval` blocker that was seen. No other is approved."""
        return await self._send("approve", Approve, plan=plan, reason=reason)

    async def force_pods(self, uids: Mapping[str, str], reason: str) -> Status:
        """Takes the pods' UIDs by NAMESPACE/NAME. `Offramp.force` looks them up."""
        return await self._send(
            "force_pods", ForcePods, pods=list(uids), uids=dict(uids), reason=reason
        )

    async def return_to_service(self, reason: str | None = None, *, force: bool = False) -> Status:
        """Has a maintenance prove its node and put it back. `force` skips the proof."""
        return await self._send("return", Return, reason=reason, force=force)

    async def set_max_unavailable(self, amount: int | str, reason: str | None = None) -> Status:
        """Changes how many of a batch's worker nodes may be out at once."""
        if not self.workflow_id.startswith(f"{BATCH.id_prefix}/"):
            raise BadInput("only a batch has maxUnavailable to set", "For a group, edit its spec.")
        name, fields = "set_max_unavailable", {"max_unavailable": amount, "reason": reason}
        return await self._send(name, SetMaxUnavailable, **fields)

    async def skip(self, node: str, reason: str) -> Status:
        """Has a batch give up on one of its nodes. `Offramp.skip` finds the batch."""
        if not self.workflow_id.startswith(f"{BATCH.id_prefix}/"):
            raise BadInput("only a batch can skip a node", "To call this one off, abort it.")
        return await self._send("skip", Skip, node=node, reason=reason)

    async def skip_cluster(self, cluster: str, reason: str) -> Status:
        """Has a fleet's run leave one cluster out."""
        if not self.workflow_id.startswith(FLEET.target_prefix):
            raise BadInput("only a fleet's run can skip a cluster", "Give fleet/NAME.")
        return await self._send("skip", SkipCluster, cluster=cluster, reason=reason)

    async def _send(self, name: str, model: type[Control], **fields: object) -> Status:
        control = checked(model, fields | {"by": await self._session.sender.user()})
        if self._session.needs_grants and name not in NEED_NO_GRANT:
            # A group at rest has no run yet.
            run = "" if self._revive else (await self._latest()).raw_info.first_run_id
            control = control.but(grant=(grant := uuid.uuid4().hex))
            await self._session.sender.grant(
                grant, for_control(self.workflow_id, run, name, control)
            )
        payload = control.payload()
        for _ in range(5):
            if self._revive:
                await self._revive()
            if status := await self._update(name, payload):
                return status
            if not self._revive:
                break
        final = await self.status()
        raise Refused(f"{final.target} has already ended: {final.state}")

    async def _update(self, name: str, payload: Json) -> Status | None:
        """Returns None if the workflow has closed."""
        client = await self._session.client()
        handle, key = client.get_workflow_handle(self.workflow_id), str(uuid.uuid4())
        try:
            # Without a Temporal worker, an update would wait and a later signal could overtake it.
            # A signal also waits, but Temporal keeps signals in order.
            if not await self._has_worker():
                await handle.signal(name, payload, rpc_timeout=CALL)
                return await self.status()
            try:
                async with asyncio.timeout(CALL.total_seconds()):
                    status: Status = await handle.execute_update(
                        name, payload, id=key, result_type=Status
                    )
            except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
                # The update may still arrive. The workflow applies only the first with this id.
                await handle.signal(name, payload | {"id": key}, rpc_timeout=CALL)
                return await self.status()
        except WorkflowUpdateFailedError as error:
            cause = error.cause
            kind = cause.type if isinstance(cause, ApplicationError) else None
            if kind in ("Ended", "AcceptedUpdateCompletedWorkflow"):
                return None
            failure = {"Refused": Refused, "BadInput": BadInput}.get(kind or "", OfframpError)
            raise failure(getattr(cause, "message", str(cause))) from None
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return None
            raise unanswered(client, error) from None
        return status

    async def _has_worker(self) -> bool:
        handle = (await self._session.client()).get_workflow_handle(self.workflow_id)
        try:
            await handle.query("status", rpc_timeout=CALL)
        except (RPCError, WorkflowQueryFailedError):
            return False
        return True
