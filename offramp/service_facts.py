"""What a plan asks Temporal about the service that will follow it. A plan needs no answer."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from offramp.cluster.snapshots import own_place
from offramp.connections import Connections
from offramp.host.processes import this_host
from offramp.model.batch import BatchRecord
from offramp.model.errors import OfframpError
from offramp.model.kinds import BATCH
from offramp.temporal import operations


@dataclass(frozen=True)
class ServiceFacts:
    connections: Connections

    async def runs_here(self) -> bool:
        """True unless Temporal says that every service for this cluster is on another host."""
        services = await self._identities(waits=False)
        return not services or any(each.endswith(this_host()) for each in services)

    async def snapshot_place(self) -> str:
        """Any replica may take the snapshot, so a place counts only if all of them have it."""
        if not (services := await self._identities(waits=True)):
            return own_place(self.connections.settings.config.etcd)
        places = {each.partition(operations.SNAPSHOTS_IN)[2] for each in services}
        return places.pop() if len(places) == 1 else ""

    async def batch_ended(self, record: BatchRecord) -> datetime | None:
        session = await self.connections.session()
        with suppress(OfframpError):
            if record.run and session.may_have_open_operations:
                workflow_id = BATCH.workflow_id(await self.connections.cluster_name(), record.name)
                run = await operations.describe(await session.client(), workflow_id)
                if run and run.raw_info.first_run_id == record.run:
                    return run.close_time or datetime.now(UTC)
        return None

    async def _identities(self, waits: bool) -> list[str]:
        session = await self.connections.session()
        with suppress(OfframpError):
            if session.embedded is None:
                cluster = await self.connections.cluster_name()
                return await operations.pollers(await session.client(), cluster, waits)
        return []
