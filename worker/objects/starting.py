"""Planning, starting and steering operations for an object, as a person's command would."""

import uuid
from functools import partial

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.cluster.planning import PlanOptions
from offramp.cluster.plans import make_plan
from offramp.kube.grants import own_name, write_grant
from offramp.local.processes import this_host
from offramp.model.base import Request
from offramp.model.controls import Control
from offramp.model.grant import NEED_NO_GRANT, for_control, for_start
from offramp.model.plan import Plan
from offramp.model.planning import PlanRequest
from offramp.operations.planning import batch_ended
from offramp.rules.group.children import Run
from offramp.temporal import operations
from offramp.temporal.operations import CALL, describe, pollers, remembered_status
from offramp.temporal.statuses import final_status


class Starter:
    """Under `authorization: Cluster`, the service writes the grants, since the object asks."""

    def __init__(self, cluster: Cluster, client: Client) -> None:
        self._cluster = cluster
        self._client = client

    async def plan(self, request: PlanRequest) -> Plan:
        cluster, client = self._cluster, self._client
        await cluster.identify()
        replicas = await pollers(client, cluster.name)
        options = PlanOptions(
            client.service_client.config.target_host,
            partial(batch_ended, client, cluster.name),
            has_own_disk=all(each.endswith(this_host()) for each in replicas),
        )
        return (await make_plan(cluster, request, options)).plan

    async def user(self, subject: str) -> str:
        return await own_name(self._cluster.kube) if self._cluster.config.needs_grants else subject

    async def start(self, request: Request) -> None:
        if self._cluster.config.needs_grants:
            request = request.but(grant=uuid.uuid4().hex)
            await write_grant(self._cluster.kube, request.grant, for_start(request))
        await operations.start(self._client, request)

    async def signal(self, run: Run, name: str, control: Control) -> None:
        workflow_id = run.status.workflow_id
        if self._cluster.config.needs_grants and name not in NEED_NO_GRANT:
            control = control.but(grant=(grant := uuid.uuid4().hex))
            await write_grant(
                self._cluster.kube, grant, for_control(workflow_id, run.first, name, control)
            )
        handle = self._client.get_workflow_handle(workflow_id)
        await handle.signal(
            name, control.payload() | {"id": f"{name}-{run.first}"}, rpc_timeout=CALL
        )

    async def run(self, workflow_id: str, first_run: str = "") -> Run | None:
        """Returns the latest run, or else the one that began as `first_run`."""
        found = await describe(self._client, workflow_id)
        if found and first_run not in ("", found.raw_info.first_run_id):
            found = await describe(self._client, workflow_id, first_run)
        if found is None:
            return None
        is_open = found.close_time is None
        status = await (remembered_status(found) if is_open else final_status(self._client, found))
        return Run(found.raw_info.first_run_id, is_open, status)
