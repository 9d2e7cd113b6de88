"""Signals a group's rollout on each change. It decides nothing, so replicas cannot conflict."""

import time

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.kube.groups import ALL_GROUPS
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import GROUP_RECORDS
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Node, Role
from offramp.model.names import FINALIZER, REBOOT_ANNOTATION
from offramp.model.rollout import RolloutRequest
from offramp.rules.group.inventory import selected
from offramp.rules.repair.health import problem_of, why_left_alone
from offramp.temporal.operations import CHANGED, start
from offramp.tracing import begin
from worker.controller import RESYNC_SECONDS, Controller

_PROBE_SECONDS = 30


class GroupController(Controller):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._signalled: dict[str, object] | None = None
        """The facts last signalled for each group. They are updated only after a signal is sent."""
        self._must_start_over = False
        self._resynced = time.monotonic()
        self._probed_at = 0.0
        self._failing_members: list[str] = []

    def start_over(self) -> None:
        self._must_start_over = True

    async def reconcile(self) -> None:
        if self._must_start_over:
            self._signalled, self._must_start_over = None, False
        read = self.reader(self.cluster.watches)
        groups: list[NodeGroup] = await read(ALL_GROUPS)
        if self._signalled is None:
            # A group that was deleted while we were down has left only its record.
            records = await GROUP_RECORDS.readable(self.cluster.kube)
            self._signalled = {record.name: None for record in records if record.object_uid}
        nodes = await read(ALL_NODES) if groups else []
        # One group's selector can make another overlap, or stop overlapping.
        selectors = sorted(str(group.spec.selector) for group in groups if group.spec)
        current = {
            group.name: (
                _relevant_facts(group, nodes),
                selectors,
                await self._failing(group, nodes),
            )
            for group in groups
        }
        for name in sorted(current.keys() | self._signalled.keys()):
            if name not in current or current[name] != self._signalled.get(name):
                await self._start(name, CHANGED)
                if name in current:
                    self._signalled[name] = current[name]
                else:
                    del self._signalled[name]
        if time.monotonic() - self._resynced >= RESYNC_SECONDS:
            # This restarts a rollout that was terminated midway, or that ended in a moment of
            # health which this never saw. A running one gets no signal.
            for group in groups:
                if group.held or None in _ailing(group, nodes).values():
                    await self._start(group.name, None)
            self._resynced = time.monotonic()

    async def _failing(self, group: NodeGroup, nodes: list[Node]) -> list[str]:
        """No watch shows an etcd member that fails under a Ready Node, so members are probed."""
        if not (group.spec and group.spec.repair and group.spec.role is Role.CONTROL_PLANE):
            return []
        every = min(_PROBE_SECONDS, group.spec.repair.after.total_seconds())
        self.again_soon(every)
        if time.monotonic() - self._probed_at >= every:
            view = (await self.cluster.with_etcd(await self.cluster.topology(nodes))).etcd
            self._failing_members = (
                sorted(m.id for m in view.members if not m.healthy) if view else []
            )
            self._probed_at = time.monotonic()
        return self._failing_members

    async def _start(self, group: str, signal: str | None) -> None:
        await self.cluster.identify()
        with begin("controller: group changed", cluster=self.cluster.name, group=group):
            await start(self.client, RolloutRequest(cluster=self.cluster.name, group=group), signal)


def _relevant_facts(group: NodeGroup, nodes: list[Node]) -> object:
    """Returns the fields whose change needs a signal. Status updates and heartbeats need none."""
    mine = selected(group.spec, nodes) if group.spec else []
    facts = {
        (n.uid, n.ready, n.unusable, n.version, n.deletion_timestamp, FINALIZER in n.finalizers)
        for n in mine
    }
    reboots = {node.uid for node in mine if REBOOT_ANNOTATION in node.annotations}
    since = {node.uid: node.ready_since for node in mine}  # Two changes may look like none.
    return group.uid, group.generation, group.deleting, facts, reboots, since, _ailing(group, nodes)


def _ailing(group: NodeGroup, nodes: list[Node]) -> dict[str, str | None]:
    """Returns why repair leaves each unhealthy Node alone, or None if it does not."""
    if not (group.spec and (repair := group.spec.repair)):
        return {}
    unhealthy = (node for node in selected(group.spec, nodes) if problem_of(repair, node, None))
    return {node.uid: why_left_alone(node, None) for node in unhealthy}
