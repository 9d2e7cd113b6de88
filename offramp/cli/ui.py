"""`ui`: Temporal's UI, wherever the operations run."""

import asyncio
import math
import sys
import webbrowser
from contextlib import suppress

from offramp.cli.options import ConnectionOptions
from offramp.model.errors import BadInput
from offramp.model.service import UI_PORT
from offramp.operations.connections import Connections


async def serve(options: ConnectionOptions, port: int, opens_browser: bool) -> None:
    async with Connections.open(*options.connection_flags) as connections:
        session, service = await connections.session(), connections.service
        is_relayed = bool(service and service.has_own_temporal)
        if session.embedded:
            await session.client(
                None if session.may_have_operations else await connections.launch()
            )
        try:
            url = (
                f"http://127.0.0.1:{(await connections.relay(UI_PORT, port)).port}"
                if is_relayed
                else session.ui
            )
        except OSError as error:
            raise BadInput(
                f"cannot listen on port {port}: {error.strerror}", "Give another."
            ) from None
        if url is None:
            raise BadInput(
                "the address of Temporal's UI is not known", "Set temporalUi in offramp.yaml."
            )
        stays = is_relayed or session.embedded is not None
        print(f"Temporal UI: {url}" + " (until Ctrl-C)" * stays)
        if opens_browser and sys.stdout.isatty():
            await asyncio.to_thread(webbrowser.open, url)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(math.inf if stays else 0)
