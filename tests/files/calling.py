"""Calling the examples as Offramp does, from a copy of their folder."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from ssl import SSLContext

from aiohttp import web

from offramp.files.settings import Settings, load_settings
from offramp.model.config import Config
from offramp.model.node import Machine
from offramp.providers.commands import Commands
from offramp.providers.provider import Reply

ROOT = Path(__file__).parents[2]
LIMIT = timedelta(seconds=120)


async def ask(
    folder: Path,
    command: list[str],
    action: str,
    machine: Machine | None,
    operation: str = "op-1",
    **more: object,
) -> Reply:
    commands = Commands(Settings(Config(), folder / "offramp.yaml"), "prod", operation)
    return await commands.run(action, command, LIMIT, machine, action=action, **more)


def provider_command(folder: Path, name: str, action: str) -> list[str]:
    return load_settings(folder / "offramp.yaml").config.provider(name).commands[action]


async def until(condition: Callable[[], Awaitable[object]]) -> None:
    async with asyncio.timeout(LIMIT.total_seconds()):
        while not await condition():
            await asyncio.sleep(0.05)


@asynccontextmanager
async def serving(
    handle: Callable[[web.Request], Awaitable[web.Response]], tls: SSLContext | None = None
) -> AsyncIterator[str]:
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
