"""Temporal's development server beside the worker, for a pod that needs nothing else."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from offramp.local import programs
from offramp.local.processes import last_lines
from offramp.model.errors import OfframpError
from offramp.model.service import TEMPORAL_PORT, UI_PORT
from offramp.temporal.connection import connect
from offramp.temporal.server import extend_retention, start_server

_log = logging.getLogger(__name__)


@asynccontextmanager
async def own_temporal(folder: Path, stop: asyncio.Event) -> AsyncIterator[None]:
    """It listens on loopback only. If it dies the worker stops, so that both are started again."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    await asyncio.to_thread(_set_aside_if_damaged, folder / "temporal.db")
    program = (await programs.provide(programs.TEMPORAL))["temporal"]
    server = await start_server(program, folder, TEMPORAL_PORT, UI_PORT)
    os.environ["TEMPORAL_ADDRESS"] = address = f"127.0.0.1:{TEMPORAL_PORT}"

    async def watch() -> None:
        while server.alive:
            await asyncio.sleep(1)
        _log.error("Temporal has died: %s", last_lines(server.log))
        stop.set()

    watching = asyncio.create_task(watch())
    try:
        await extend_retention(await connect({"target_host": address}))
        yield
    finally:
        watching.cancel()
        await server.stop(grace=3)


def _set_aside_if_damaged(database: Path) -> None:
    """Otherwise the pod would crash for ever, over nothing but history."""
    try:
        if database.exists():
            with closing(sqlite3.connect(database)) as opened:
                opened.execute("SELECT count(*) FROM namespaces")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            raise OfframpError(f"cannot open {database}: {error}") from None
        _log.error("Temporal's database is damaged, so it is set aside: %s", error)
        for file in database.parent.glob(f"{database.name}*"):
            file.rename(file.with_name(f"damaged-{int(time.time())}-{file.name}"))
