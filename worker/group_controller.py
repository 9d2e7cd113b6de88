"""Watches in, signals out. It decides nothing, so two replicas only say the same thing twice."""

import time

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.kube.groups import ALL_GROUPS
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import GROUP_RECORDS
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Node
from offramp.model.names import FINALIZER
from offramp.model.rollout import RolloutRequest
from offramp.rules.group.inventory import selected
from offramp.temporal.operations import CHANGED, start
from offramp.tracing import begin
from worker.controller import RESYNC_SECONDS, Controller


class GroupController(Controller):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._signalled: dict[str, object] | None = None
        """What each group's workflow last heard of. A change is struck off only once sent."""
        self._resynced = time.monotonic()

    async def reconcile(self) -> None:
        read = self.reader(self.cluster.watches)
        groups: list[NodeGroup] = await read(ALL_GROUPS)
        if self._signalled is None:
            # A group that was deleted while we were down has left only its record.
            records = await GROUP_RECORDS.readable(self.cluster.kube)
            self._signalled = {record.name: None for record in records if record.object_uid}
        nodes = await read(ALL_NODES) if groups else []
        # One group's selector can make another overlap, or stop overlapping.
        selectors = sorted(str(group.spec.selector) for group in groups if group.spec)
        now = {group.name: (_relevant_facts(group, nodes), selectors) for group in groups}
        for name in sorted(now.keys() | self._signalled.keys()):
            if name not in now or now[name] != self._signalled.get(name):
                await self._start(name, CHANGED)
                self._signalled[name] = now.get(name)
                if name not in now:
                    del self._signalled[name]
        if time.monotonic() - self._resynced >= RESYNC_SECONDS:
            # Brings back a rollout that was terminated in mid-flight. A running one hears nothing.
            for group in groups:
                if group.held:
                    await self._start(group.name, None)
            self._resynced = time.monotonic()

    async def _start(self, group: str, signal: str | None) -> None:
        await self.cluster.identify()
        with begin("controller: group changed", cluster=self.cluster.name, group=group):
            await start(self.client, RolloutRequest(cluster=self.cluster.name, group=group), signal)


def _relevant_facts(group: NodeGroup, nodes: list[Node]) -> object:
    """What a change must touch to be real. Status updates and heartbeats do not."""
    mine = selected(group.spec, nodes) if group.spec else []
    facts = {
        (n.uid, n.ready, n.unusable, n.version, n.deleted, FINALIZER in n.finalizers) for n in mine
    }
    return group.uid, group.generation, group.deleting, facts
