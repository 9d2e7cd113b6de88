"""Keeps each Node's conditions in step with its claim, whichever operation holds that."""

from datetime import datetime

from temporalio.client import Client

from offramp.cluster.cluster import Cluster
from offramp.kube.errors import ApiError
from offramp.kube.node_conditions import apply_conditions, own_conditions
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS, Stored
from offramp.kube.rights import WRITE_CONDITIONS, may_try
from offramp.local.concurrency import gather_some
from offramp.rules.node.conditions import PLANNED, node_conditions
from worker.controller import Controller

_AT_ONCE = 50


class ConditionController(Controller):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._written: dict[str, dict[str, datetime]] | None = None
        self._is_allowed = True

    async def reconcile(self) -> None:
        kube, read = self.cluster.kube, self.reader(self.cluster.watches)
        if not self._is_allowed:
            return
        if self._written is None:
            self._is_allowed = await may_try(kube, WRITE_CONDITIONS)
            self._written = await own_conditions(kube)
            self.wake()
            return
        wanted: dict[str, dict[str, str]] = {}
        for batch in await read(BATCH_RECORDS.scope):
            if isinstance(batch, Stored) and batch.value.run:
                names = [
                    *batch.value.pending.values(),
                    *(e.name for u, e in batch.value.running.items() if u not in batch.value.done),
                ]
                planned = {PLANNED: f"Offramp: {batch.value.spec.work.action}"}
                wanted |= dict.fromkeys(names, planned)
        for claim in await read(NODE_CLAIMS.scope):
            if isinstance(claim, Stored):
                wanted[claim.value.victim.name] = node_conditions(claim.value)
        written = self._written
        changed = [
            n for n in {*wanted, *written} if wanted.get(n, {}).keys() != written.get(n, {}).keys()
        ]
        # In a large batch, the nodes under way must not wait behind thousands that are planned.
        changed.sort(key=lambda name: list(wanted.get(name, ())) == [PLANNED])
        await gather_some(self._write(name, wanted.get(name, {})) for name in changed[:_AT_ONCE])
        if len(changed) > _AT_ONCE:
            self.again_soon()

    async def _write(self, name: str, messages: dict[str, str]) -> None:
        assert self._written is not None
        kube, before = self.cluster.kube, self._written.get(name, {})
        since = {kind: before.get(kind) or kube.now() for kind in messages}
        try:
            await apply_conditions(kube, name, messages, since)
        except ApiError as error:
            if error.status != 403:
                raise
            self._is_allowed = False
        self._written.pop(name, None)
        self._written |= {name: since} if since else {}
