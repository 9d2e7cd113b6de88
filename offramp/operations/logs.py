"""`logs`: what a node's operation has printed, on its host or where the service runs."""

import asyncio
from collections.abc import AsyncIterator

from offramp.cluster.output import OutputReader
from offramp.model.errors import BadInput, RetryableError
from offramp.model.output import LogLine
from offramp.operations.connections import Connections
from offramp.temporal.handle import Operation

_LAST_BYTES = 1 << 20
_POLL_SECONDS = 1


async def read_logs(
    connections: Connections, operation: Operation, follow: bool
) -> AsyncIterator[LogLine]:
    status = await operation.status()
    while follow and not (status.host or status.state.is_final):
        await asyncio.sleep(_POLL_SECONDS)
        status = await operation.status()
    if status.host is None:
        return
    name = status.host.provider
    if name and name not in connections.settings.config.providers and not connections.service:
        raise BadInput(
            f"output is read with your own rights, and your offramp.yaml has no provider {name}",
            "Add it there, as the service has it.",
        )
    reader = OutputReader(
        await connections.cluster_even_if_down(),
        status.host,
        _LAST_BYTES,
        connections.service,
    )
    while True:
        is_last = status.state.is_final or not follow
        try:
            for line in await reader.read(may_start_pod=is_last):
                yield line
        except RetryableError:
            if is_last:  # Until then, the host may only be rebooting.
                raise
            reader.has_caught_up = True
        if reader.has_caught_up and is_last:
            break
        if reader.has_caught_up:
            await asyncio.sleep(_POLL_SECONDS)
            status = await operation.status()
    for line in reader.take_unfinished():
        yield line
