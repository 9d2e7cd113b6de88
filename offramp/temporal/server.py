"""Temporal's development server, on loopback with a database file."""

import asyncio
import json
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from google.protobuf.duration_pb2 import Duration
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from offramp.local.processes import ChildProcess, last_lines, module_command, module_environment
from offramp.model.errors import OfframpError
from offramp.temporal.attributes import TYPES
from offramp.temporal.connection import connect
from offramp.temporal.operations import CALL, TemporalError, pollers

# Temporal's defaults throttle a server that has one history shard.
TUNING: dict[str, int] = {
    "history.transferProcessorMaxPollRPS": 1000,
    "history.timerProcessorMaxPollRPS": 1000,
    "history.visibilityProcessorMaxPollRPS": 1000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "system.enableActivityEagerExecution": True,
}


async def start_server(
    program: Path,
    folder: Path,
    port: int,
    ui_port: int,
    tuning: dict[str, int] | None = None,
    private: bool = False,
) -> ChildProcess:
    """A `private` one is out of other users' reach, if this host allows that."""
    settings = (TUNING | (tuning or {})).items()
    command = [
        *(program, "server", "start-dev", "--ip=127.0.0.1", f"--port={port}"),
        *(f"--ui-port={ui_port}", f"--db-filename={folder / 'temporal.db'}"),
        *("--sqlite-pragma=journal_mode=WAL", "--log-level=error"),
        *(f"--search-attribute={name}={kind}" for name, kind in TYPES.items()),
        *(f"--dynamic-config-value={key}={json.dumps(value)}" for key, value in settings),
    ]
    env = {"PATH": os.defpath, "HOME": str(folder)}
    if private:
        command = [*module_command("offramp.local.private_network", f"{port},{ui_port}"), *command]
        env["PYTHONPATH"] = module_environment().get("PYTHONPATH", "")
    server = ChildProcess(command, folder / "temporal.log", env)
    try:
        async with asyncio.timeout(60):
            while server.alive and not await _is_ready(port):
                await asyncio.sleep(0.05)
    except BaseException:
        server.kill()
        raise
    if not server.alive:
        cause = f"Temporal did not start: {last_lines(server.log)}"
        raise OfframpError(cause, f"See {server.log}.")
    return server


async def _is_ready(port: int) -> bool:
    """The server accepts connections before its namespace is ready, so this makes a real call."""
    try:
        await pollers(await connect({"target_host": f"127.0.0.1:{port}"}), "any")
    except TemporalError:
        return False
    return True


async def extend_retention(client: Client) -> None:
    """The dev server would forget a finished operation after a day."""
    retention = Duration(seconds=int(timedelta(days=366).total_seconds()))
    config = NamespaceConfig(workflow_execution_retention_ttl=retention)
    request = UpdateNamespaceRequest(namespace=client.namespace, config=config)
    with suppress(RPCError):
        await client.workflow_service.update_namespace(request, retry=True, timeout=CALL)
