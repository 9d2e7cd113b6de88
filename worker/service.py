"""The long-running Offramp service. It serves many clusters, and none can block another."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from temporalio.client import Client
from temporalio.common import MetricMeter

from activities.runtime.definition import ActivityContext, log_unexpected
from offramp.cluster.cluster import Cluster
from offramp.files.settings import Settings
from offramp.model.errors import BadInput, OfframpError, Refused
from offramp.temporal.connection import configured, connect
from offramp.temporal.operations import pollers
from worker import health, metrics
from worker.backup_controller import BackupController
from worker.cluster import fleets_worker, run_workers
from worker.controller import Controller
from worker.group_controller import GroupController
from worker.machine_controller import MachineController
from worker.namespace import Namespace
from worker.objects.policy_controller import PolicyController
from worker.objects.request_controller import RequestController

log = logging.getLogger(__name__)

_CHECK_SECONDS = 60
# Beyond this, each task queue gets one poll. By default, a Temporal frontend holds 1,200 of a kind.
_FEW_CLUSTERS = 10


class _Service:
    def __init__(
        self, client: Client, cluster_count: int, stop: asyncio.Event, meter: MetricMeter
    ) -> None:
        self.meter = meter
        self.client = client
        self.cluster_count = cluster_count
        self.served: set[str] = set()
        self.stop = stop
        self.namespace = Namespace(client)
        self._controllers: list[Controller] = []
        self.clusters: dict[str, str] = {}
        """The state of each cluster, keyed by its file until it is served and then by its name."""

    async def serve(self, settings: Settings) -> None:
        async with Cluster.open(settings) as cluster, AsyncExitStack() as cleanup:
            tasks: list[asyncio.Task[object]] = []
            if cluster.management:
                machines = MachineController(cluster, cluster.management, self.client)
                tasks.append(self._run(machines))
                cleanup.callback(tasks[0].cancel)
            if not await self._await_api(cluster, str(settings.file or "the cluster")):
                return
            if cluster.name in self.clusters:
                cause = f"two files are for cluster {cluster.name}"
                raise BadInput(cause, "Give each its own name.")
            self.clusters[cluster.name] = health.SERVING
            tasks.append(asyncio.create_task(self._monitor_api(cluster)))
            address = self.client.service_client.config.target_host
            context = ActivityContext(cluster, address, lambda: self.namespace.is_searchable)
            polls = 2 if self.cluster_count <= _FEW_CLUSTERS else 1
            async with run_workers(self.client, context, activity_polls=polls):
                log.info("serving", extra={"cluster": cluster.name})
                tasks.append(self._run(GroupController(cluster, self.client)))
                tasks.append(self._run(PolicyController(cluster, self.client, self.meter)))
                tasks.append(self._run(RequestController(cluster, self.client)))
                if cluster.config.backups.to:
                    tasks.append(self._run(BackupController(cluster, self.client, self.meter)))
                self.served.add(cluster.name)
                tasks.append(asyncio.create_task(self.stop.wait()))
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in tasks:
                    task.cancel()
            for task in done:
                task.result()

    def start_over(self) -> None:
        for controller in self._controllers:
            controller.start_over()
            controller.wake()

    def _run(self, controller: Controller) -> asyncio.Task[object]:
        self._controllers.append(controller)
        return asyncio.create_task(controller.run())

    async def _monitor_api(self, cluster: Cluster) -> None:
        while True:
            try:
                await cluster.identify()
                self.clusters[cluster.name] = health.SERVING
            except OfframpError as error:
                self.clusters[cluster.name] = str(error)
            except Exception as error:
                log_unexpected(error, cluster.name)
                self.clusters[cluster.name] = f"unexpected {type(error).__name__}"
            is_serving = self.clusters[cluster.name] == health.SERVING
            await asyncio.sleep(_CHECK_SECONDS if is_serving else 2)

    async def _await_api(self, cluster: Cluster, label: str) -> bool:
        """Returns False if the service is told to stop first."""
        while not self.stop.is_set():
            try:
                await cluster.identify()
            except OfframpError as error:
                if self.cluster_count == 1 and isinstance(error, BadInput | Refused):
                    raise
                if self.clusters.get(label) != str(error):
                    log.warning("%s: %s", label, error)
                self.clusters[label] = str(error)
                if not cluster.config.cluster:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.stop.wait(), 2)
                    continue
                # The configured name gives the task queues, so operations can show the error.
            self.clusters.pop(label, None)
            return True
        return False


async def serve(
    clusters: Sequence[Settings],
    health_address: str | None,
    metrics_address: str | None,
    stop: asyncio.Event,
) -> None:
    if (options := configured()) is None:
        raise BadInput(
            "the worker has no Temporal server to serve",
            "Set TEMPORAL_ADDRESS. Without one, `offramp remove` brings its own worker.",
        )
    runtime = metrics.runtime(metrics_address)
    client = await connect(options, runtime)
    await pollers(client, "check")  # This reports a wrong namespace or API key at startup.
    service = _Service(client, len(clusters), stop, runtime.metric_meter)
    await service.namespace.check()
    background = [asyncio.create_task(service.namespace.keep(service.start_over))]
    if metrics_address is not None:
        background.append(asyncio.create_task(metrics.count(runtime, client, service.served)))
    async with (
        health.serving(health_address, client, service.clusters, stop),
        fleets_worker(client),
    ):
        tasks = [asyncio.create_task(service.serve(each)) for each in clusters]
        try:
            await asyncio.gather(*tasks)
        finally:
            stop.set()
            for task in background:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
