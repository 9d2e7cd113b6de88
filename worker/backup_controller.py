"""Reports when etcd was last backed up, for the alert on that."""

from temporalio.client import Client
from temporalio.common import MetricMeter

from offramp.cluster.cluster import Cluster
from offramp.kube.records import BACKUPS, Stored
from worker.controller import Controller


class BackupController(Controller):
    def __init__(self, cluster: Cluster, client: Client, meter: MetricMeter) -> None:
        super().__init__(cluster, client)
        self._last = meter.create_gauge(
            "offramp_last_backup_timestamp_seconds", "When the last good backup of etcd was taken"
        )

    async def reconcile(self) -> None:
        found = await self.reader(self.cluster.watches)(BACKUPS.scope)
        times = [each.value.taken_at.timestamp() for each in found if isinstance(each, Stored)]
        self._last.set(int(max(times, default=0)), {"cluster": self.cluster.name})
