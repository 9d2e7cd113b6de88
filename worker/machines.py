"""The controller for Cluster API: keeps our hooks and finalizers on, and forwards deletions."""

from temporalio.client import Client

from offramp.kube.nodes import ALL_NODES, set_finalizer
from offramp.model.cluster_api import NODE_FINALIZER, Managed
from offramp.model.removal import RemovalRequest
from offramp.providers.cluster_api import Management
from offramp.rules.cluster_api import (
    awaits_our_removal,
    hook_changes,
    is_alive,
    is_moot,
    node_duties,
)
from offramp.site import Site
from offramp.temporal.operations import CALL, describe, listed, start
from offramp.tracing import begin
from worker.watching import Watching


class MachineController(Watching):
    def __init__(self, site: Site, management: Management, client: Client) -> None:
        super().__init__(site, client)
        self._management = management
        self._told: set[str] = set()

    async def look(self) -> None:
        management, provider = self._management, self._management.provider
        there = self.reader(management.watches)
        cluster, machines = await management.cluster(there), await management.machines(there)
        # First, and without the workload cluster: in a teardown its API is the first to go.
        for machine in machines:
            if changes := hook_changes(machine, cluster, provider):
                await management.annotate(machine, changes)
        alive = is_alive(cluster)
        self._told &= {machine.uid for machine in machines}
        for machine in machines:
            if awaits_our_removal(machine, cluster):
                await self._remove(machine, f"{machine} is being deleted")
        if not alive:
            async for status in listed(self.client, self.site.name, running=True):
                if is_moot(status, machines, cluster):
                    await self._call_off(status.workflow_id)

        nodes = await self.reader(self.site.watches)(ALL_NODES)
        duties = node_duties(
            nodes, machines, alive and provider.on_node_delete, self.site.kube.now()
        )
        for held, changed in ((True, duties.guard), (False, duties.release)):
            for node in changed:
                await set_finalizer(
                    self.site.kube, node.name, node.uid, held, finalizer=NODE_FINALIZER
                )
        for machine, hold in duties.remove:
            await self._remove(machine, "its Node was deleted", hold)
        if duties.settling:
            self.again_soon()

    async def _remove(self, machine: Managed, reason: str, hold: str = "") -> None:
        if machine.uid in self._told or not machine.node:
            return
        await self.site.identify()
        request = RemovalRequest(
            cluster=self.site.name,
            target=machine.node,
            provider=self._management.name,
            owner_uid=machine.uid,
            by="Cluster API",
            reason=reason,
            hold=hold,
        )
        with begin("controller: machine leaving", cluster=self.site.name, node=machine.node):
            await start(self.client, request)
        self._told.add(machine.uid)

    async def _call_off(self, workflow_id: str) -> None:
        """Its API is going away, so it could neither finish nor undo."""
        if (run := await describe(self.client, workflow_id)) and run.close_time is None:
            handle = self.client.get_workflow_handle(workflow_id)
            await handle.terminate(reason="the Cluster is being deleted", rpc_timeout=CALL)
