"""The /healthz and /readyz endpoints. Ready means that Temporal answers and a cluster is served."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta

from aiohttp import web
from temporalio.client import Client
from temporalio.service import RPCError

from offramp.model.errors import BadInput

SERVING = "serving"


@asynccontextmanager
async def serving(
    address: str | None, client: Client, clusters: Mapping[str, str], stop: asyncio.Event
) -> AsyncIterator[None]:
    if address is None:
        yield
        return

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        try:
            temporal = await client.service_client.check_health(timeout=timedelta(seconds=2))
        except RPCError:
            temporal = False
        is_ready = temporal and SERVING in clusters.values() and not stop.is_set()
        body = {"temporal": temporal, "clusters": dict(clusters)}
        return web.json_response(body, status=200 if is_ready else 503)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]") or "127.0.0.1", int(port)).start()
        except (OSError, ValueError, OverflowError):
            cause = f"cannot listen on --health-address {address}"
            raise BadInput(cause, "Give a free one, like 127.0.0.1:8080.") from None
        yield
    finally:
        await runner.cleanup()
