"""Watches in, signals out. It decides nothing, so two replicas only say the same thing twice."""

import asyncio
import logging
import time
from contextlib import ExitStack, suppress

from temporalio.client import Client
from temporalio.service import RPCError

from offramp.kube.groups import ALL_GROUPS
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import GROUP_RECORDS
from offramp.kube.watch import Mirror
from offramp.model.cluster import Node
from offramp.model.errors import OfframpError
from offramp.model.group import NodeGroup
from offramp.model.names import FINALIZER
from offramp.model.rollout import RolloutRequest
from offramp.rules.stock import selected
from offramp.site import Site
from offramp.temporal.operations import CHANGED, start
from offramp.tracing import begin

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_RESYNC_SECONDS = 60.0


class Controller:
    def __init__(self, site: Site, client: Client) -> None:
        self._site = site
        self._client = client
        self._changed = asyncio.Event()
        self._subscriptions = ExitStack()
        self._nodes: Mirror[Node] | None = None
        self._told: dict[str, object] | None = None
        """What each group's workflow last heard of. A change is struck off only once sent."""
        self._resynced = time.monotonic()

    async def run(self) -> None:
        complaint = ""
        with self._subscriptions:
            groups = self._subscriptions.enter_context(
                self._site.watches.listen(ALL_GROUPS, self._changed)
            )
            while True:
                self._changed.clear()
                try:
                    await self._forward(await groups.items())
                    complaint, patience = "", _RESYNC_SECONDS
                except (OfframpError, RPCError) as error:
                    if complaint != (complaint := str(error)):
                        log.warning("controller: %s", error, extra={"cluster": self._site.name})
                    patience = _RETRY_SECONDS
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), patience)
                await asyncio.sleep(_GATHER_SECONDS)

    async def _forward(self, groups: list[NodeGroup]) -> None:
        if self._told is None:
            # A group that was deleted while we were down has left only its record.
            records = await GROUP_RECORDS.all(self._site.kube)
            self._told = {record.name: None for record in records if record.object_uid}
        if groups and self._nodes is None:
            listening = self._site.watches.listen(ALL_NODES, self._changed)
            self._nodes = self._subscriptions.enter_context(listening)
        nodes = await self._nodes.items() if self._nodes else []
        # One group's selector can make another overlap, or stop overlapping.
        selectors = sorted(str(group.spec.selector) for group in groups if group.spec)
        now = {group.name: (_essence(group, nodes), selectors) for group in groups}
        for name in sorted(now.keys() | self._told.keys()):
            if name not in now or now[name] != self._told.get(name):
                await self._start(name, CHANGED)
                self._told[name] = now.get(name)
                if name not in now:
                    del self._told[name]
        if time.monotonic() - self._resynced >= _RESYNC_SECONDS:
            # Brings back a rollout that was terminated in mid-flight. A running one hears nothing.
            for group in groups:
                if group.held:
                    await self._start(group.name, None)
            self._resynced = time.monotonic()

    async def _start(self, group: str, signal: str | None) -> None:
        with begin("controller: group changed", cluster=self._site.name, group=group):
            await start(self._client, RolloutRequest(cluster=self._site.name, group=group), signal)


def _essence(group: NodeGroup, nodes: list[Node]) -> object:
    """What a change must touch to be real. Status updates and heartbeats do not."""
    mine = selected(group.spec, nodes) if group.spec else []
    facts = {(n.uid, n.ready, n.version, n.deleted, FINALIZER in n.finalizers) for n in mine}
    return group.uid, group.generation, group.deleting, facts
