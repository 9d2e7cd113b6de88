"""The long-running service: any number of clusters, none of which can hold up another."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from temporalio.client import Client
from temporalio.runtime import Runtime

from activities.step import Station
from offramp.files.settings import Settings
from offramp.model.errors import BadInput, OfframpError
from offramp.site import Site
from offramp.temporal.connection import configured, connect
from offramp.temporal.operations import pollers
from worker import health, metrics, search
from worker.cluster import working
from worker.controller import GroupController
from worker.machines import MachineController

log = logging.getLogger(__name__)

_CHECK_SECONDS = 60


class _Service:
    def __init__(
        self, client: Client, runtime: Runtime, measured: bool, stop: asyncio.Event
    ) -> None:
        self.client = client
        self.runtime = runtime
        self.measured = measured
        self.stop = stop
        self.attributes = search.Attributes(client)
        self.clusters: dict[str, str] = {}
        """Each cluster's state, by its file until it is served and then by its name."""

    async def serve(self, settings: Settings, alone: bool) -> None:
        async with Site.open(settings) as site, AsyncExitStack() as cleanup:
            beside = []
            if site.management:
                machines = MachineController(site, site.management, self.client)
                beside.append(asyncio.create_task(machines.run()))
                cleanup.callback(beside[0].cancel)
            if not await self._reach(site, str(settings.file or "the cluster"), alone):
                return
            if site.name in self.clusters:
                raise BadInput(f"two files are for cluster {site.name}", "Give each its own name.")
            self.clusters[site.name] = health.SERVING
            beside.append(asyncio.create_task(self._keep_in_touch(site)))
            address = self.client.service_client.config.target_host
            station = Station(site, address, lambda: self.attributes.usable)
            async with working(self.client, station):
                log.info("serving", extra={"cluster": site.name})
                beside.append(asyncio.create_task(GroupController(site, self.client).run()))
                if self.measured:
                    beside.append(
                        asyncio.create_task(metrics.count(self.runtime, self.client, site.name))
                    )
                stopping = asyncio.create_task(self.stop.wait())
                done, _ = await asyncio.wait(
                    [stopping, *beside], return_when=asyncio.FIRST_COMPLETED
                )
                for task in (stopping, *beside):
                    task.cancel()
            for task in done:
                task.result()

    async def _keep_in_touch(self, site: Site) -> None:
        while True:
            try:
                await site.identify()
                self.clusters[site.name] = health.SERVING
            except OfframpError as error:
                self.clusters[site.name] = str(error)
            await asyncio.sleep(_CHECK_SECONDS if self.clusters[site.name] == health.SERVING else 2)

    async def _reach(self, site: Site, label: str, alone: bool) -> bool:
        """False if told to stop first."""
        while not self.stop.is_set():
            try:
                await site.identify()
            except OfframpError as error:
                if alone and isinstance(error, BadInput):
                    raise
                if self.clusters.get(label) != str(error):
                    log.warning("%s: %s", label, error)
                self.clusters[label] = str(error)
                if not site.config.cluster:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.stop.wait(), 2)
                    continue
                # Its queues are known, so its operations can say what they wait for.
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
    await pollers(client, "check")  # A wrong namespace or key is said now, and plainly.
    service = _Service(client, runtime, metrics_address is not None, stop)
    await service.attributes.check()
    registering = asyncio.create_task(service.attributes.register())
    async with health.serving(health_address, client, service.clusters, stop):
        tasks = [asyncio.create_task(service.serve(each, len(clusters) == 1)) for each in clusters]
        try:
            await asyncio.gather(*tasks)
        finally:
            stop.set()
            registering.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
