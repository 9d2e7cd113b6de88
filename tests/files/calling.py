"""Calling the examples as Offramp does, from a copy of their folder."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path

from offramp.files.settings import Settings, load_settings
from offramp.model.config import Config
from offramp.model.node import Machine
from offramp.model.reply import Reply
from offramp.providers.commands import Commands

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
