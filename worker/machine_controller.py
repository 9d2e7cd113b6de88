"""The controller for Cluster API. It sets our hooks and finalizers, and starts removals."""

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.kube.nodes import ALL_NODES, set_finalizer
from offramp.model.cluster_api import NODE_FINALIZER, ClusterApiObject
from offramp.model.grant import FROM_PARENT
from offramp.model.node import RemovalRequest
from offramp.providers.cluster_api.management import ManagementCluster
from offramp.rules.cluster_api import (
    awaits_our_removal,
    hook_changes,
    is_alive,
    is_obsolete,
    node_actions,
)
from offramp.temporal.operations import CALL, describe, listed, start
from offramp.tracing import begin
from worker.controller import Controller


class MachineController(Controller):
    def __init__(self, cluster: Cluster, management: ManagementCluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._management = management
        self._signalled: set[str] = set()

    def start_over(self) -> None:
        self._signalled = set()

    async def reconcile(self) -> None:
        management, provider = self._management, self._management.provider
        read = self.reader(management.watches)
        cluster_object, machines = await management.cluster(read), await management.machines(read)
        # This comes first and needs no workload cluster, whose API disappears early in a teardown.
        for machine in machines:
            if changes := hook_changes(machine, cluster_object, provider):
                await management.annotate(machine, changes)
        alive = is_alive(cluster_object)
        self._signalled &= {machine.uid for machine in machines}
        for machine in machines:
            if awaits_our_removal(machine, cluster_object):
                await self._start_removal(machine, f"{machine} is being deleted")
        if not alive:
            async for status in listed(self.client, self.cluster.name, running=True):
                if is_obsolete(status, machines, cluster_object):
                    await self._terminate(status.workflow_id)

        nodes = await self.reader(self.cluster.watches)(ALL_NODES)
        kube = self.cluster.kube
        actions = node_actions(nodes, machines, alive and provider.on_node_delete, kube.now())
        for held, changed in ((True, actions.guard), (False, actions.release)):
            for node in changed:
                await set_finalizer(kube, node.name, node.uid, held, finalizer=NODE_FINALIZER)
        for machine, hold in actions.remove:
            await self._start_removal(machine, "its Node was deleted", hold)
        if actions.settling:
            self.again_soon()

    async def _start_removal(self, machine: ClusterApiObject, reason: str, hold: str = "") -> None:
        if machine.uid in self._signalled or not machine.node:
            return
        await self.cluster.identify()
        request = RemovalRequest(
            cluster=self.cluster.name,
            target=machine.node,
            provider=self._management.name,
            owner_uid=machine.uid,
            by="Cluster API",
            reason=reason,
            hold=hold,
            grant=FROM_PARENT if self.cluster.config.needs_grants else "",
        )
        with begin("controller: machine leaving", cluster=self.cluster.name, node=machine.node):
            await start(self.client, request)
        self._signalled.add(machine.uid)

    async def _terminate(self, workflow_id: str) -> None:
        """The workload cluster's API is going away, so the removal can neither finish nor undo."""
        if (run := await describe(self.client, workflow_id)) and run.close_time is None:
            handle = self.client.get_workflow_handle(workflow_id)
            await handle.terminate(reason="the Cluster is being deleted", rpc_timeout=CALL)
