"""The embedded service, which runs Temporal's dev server and a worker while operations are open."""

import asyncio
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import IO

from temporalio.client import Client
from temporalio.worker import Interceptor

from activities.runtime.definition import ActivityContext
from offramp.cluster.cluster import Cluster
from offramp.files.settings import Settings
from offramp.local import programs
from offramp.local.folders import DiskFull, has_room, require_room, write_whole
from offramp.local.locks import try_lock
from offramp.local.processes import ChildProcess, free_port
from offramp.model.errors import OfframpError
from offramp.temporal.connection import connect
from offramp.temporal.embedded import Address, Embedded, Launch, RunConfig
from offramp.temporal.operations import TemporalError, describe, listed
from offramp.temporal.server import extend_retention, start_server
from worker import metrics
from worker.cluster import ClusterOfActivity, fleets_worker, run_workers
from worker.embedded.configs import Clusters
from worker.embedded.controls import OwnerInterceptor, Signer
from worker.embedded.grants import GrantInterceptor, SigningCodec
from worker.embedded.grpc_port import serving_grpc
from worker.embedded.ui_port import serving_ui

_IDLE_SECONDS = 3.0


async def serve(cluster: str, stop: asyncio.Event) -> None:
    embedded = Embedded(cluster)
    while (service_lock := try_lock(embedded.service_lock)) is None:
        await asyncio.sleep(0.05)  # A command takes this lock briefly to see if the service runs.
    with service_lock:
        os.chdir(embedded.folder)
        address = embedded.address
        while not stop.is_set():
            # The previous ports are reused if they are free, so that a bookmark of the UI works.
            port = free_port(preferred=address.port if address else 0)
            ui_port = free_port(preferred=address.ui_port if address else 0)
            address = Address(pid=os.getpid(), port=port, ui_port=ui_port)
            try:
                await _serve_until_idle(embedded, address, service_lock, stop)
                return
            except* DiskFull:
                embedded.withdraw()
            # Temporal does not reliably recover from failed writes, so it is restarted.
            while not stop.is_set() and not has_room(embedded.folder):
                await asyncio.sleep(0.5)


async def _serve_until_idle(
    embedded: Embedded, address: Address, service_lock: IO[str], stop: asyncio.Event
) -> None:
    launch = embedded.launch
    assert launch is not None
    os.environ["KUBECONFIG"] = launch.kubeconfigs
    program = (await programs.provide(programs.TEMPORAL))["temporal"]
    port, ui_port = free_port(), free_port()
    server = await start_server(program, embedded.folder, port, ui_port, private=True)
    users_lock = None
    try:
        key = _kept(embedded, "key", secrets.token_hex(32)).encode()
        codec, signer = SigningCodec(key), Signer(key)
        interceptors = [
            GrantInterceptor(embedded, codec),
            OwnerInterceptor(signer, float(_kept(embedded, "signed-since", str(time.time())))),
        ]
        client = await connect({"target_host": f"127.0.0.1:{port}"}, metrics.runtime(None), codec)
        await extend_retention(client)
        embedded.keep_configuration(launch)
        async with (
            serving_grpc(address.port, port, signer),
            serving_ui(address.ui_port, ui_port, signer),
            AsyncExitStack() as cleanup,
        ):
            own = f"127.0.0.1:{address.port}"
            await _start_workers(cleanup, embedded, launch, client, interceptors, own)
            embedded.publish(address.but(ready=True))
            users_lock = await _until_idle(embedded, client, server, stop)
            embedded.publish(address)
    except Exception:
        require_room(embedded.folder)  # If the disk is full, report that as the cause.
        raise
    finally:
        await server.stop(grace=3)
        if users_lock:
            service_lock.close()
            users_lock.close()


async def _start_workers(
    cleanup: AsyncExitStack,
    embedded: Embedded,
    launch: Launch,
    client: Client,
    interceptors: Sequence[Interceptor],
    address: str,
) -> None:
    """A fleet's clusters keep the configurations that its run was confirmed under."""

    async def serve(cluster: Cluster, cluster_of: ClusterOfActivity | None = None) -> None:
        context = ActivityContext(cluster, address, lambda: True, is_shared=False)
        workers = run_workers(client, context, interceptors, cluster_of=cluster_of)
        await cleanup.enter_async_context(workers)

    for each in launch.fleet:
        cluster = await cleanup.enter_async_context(Cluster.open(Settings(each.config, each.file)))
        cluster.uid = each.cluster_uid
        await serve(cluster)
    if launch.fleet:
        await cleanup.enter_async_context(fleets_worker(client, interceptors))
    else:
        clusters = Clusters(embedded, launch, cleanup)
        await serve(await clusters.under(RunConfig.of(launch)), clusters.of_activity)


def _kept(embedded: Embedded, name: str, first_value: str) -> str:
    if not (path := embedded.folder / name).exists():
        write_whole(path, first_value)
    return path.read_text()


async def _until_idle(
    embedded: Embedded, client: Client, server: ChildProcess, stop: asyncio.Event
) -> IO[str] | None:
    """Once idle, returns the lock that makes commands wait until this process has stopped."""
    busy_at = time.monotonic()
    while not stop.is_set():
        if not has_room(embedded.folder):
            embedded.withdraw()
            raise DiskFull(embedded.folder)
        if not server.alive:
            raise OfframpError("the embedded Temporal has died", f"See {server.log}.")
        users_lock = try_lock(embedded.users_lock)
        try:
            in_use = users_lock is None
            if await _any_open(embedded, client, prune=not in_use) or in_use:
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at > _IDLE_SECONDS:
                embedded.open_marker.unlink(missing_ok=True)
                return users_lock
        except TemporalError:
            busy_at = time.monotonic()
        if users_lock:
            users_lock.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1)
    return None


async def _any_open(embedded: Embedded, client: Client, prune: bool) -> bool:
    if [status async for status in listed(client, embedded.cluster, running=True, most=1)]:
        return True
    # The visibility list lags, so the workflow of each grant is checked directly.
    for workflow_id in embedded.granted():
        run = await describe(client, workflow_id)
        if run and run.close_time is None:
            return True
        if prune:
            embedded.revoke(workflow_id)
    return False
