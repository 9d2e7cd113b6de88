"""The loop that both controllers share: look whenever a watch has news, and retry what fails."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError

from offramp.kube.watch import Mirror, Scope, Watches
from offramp.model.errors import OfframpError
from offramp.providers.cluster_api import Reader
from offramp.site import Site

RESYNC_SECONDS = 60.0
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 1.0


class Watching(ABC):
    def __init__(self, site: Site, client: Client) -> None:
        self.site = site
        self.client = client
        self._changed = asyncio.Event()
        self._subscriptions = ExitStack()
        self._mirrors: dict[Scope[Any], Mirror[Any]] = {}
        self._patience = RESYNC_SECONDS

    @abstractmethod
    async def look(self) -> None: ...

    def reader(self, watches: Watches) -> Reader:
        async def read(scope: Scope[Any]) -> list[Any]:
            if scope not in self._mirrors:
                self._mirrors[scope] = self._subscriptions.enter_context(
                    watches.listen(scope, self._changed)
                )
            return await self._mirrors[scope].items()

        return read

    def again_soon(self) -> None:
        self._patience = _RETRY_SECONDS

    async def run(self) -> None:
        complaint = ""
        with self._subscriptions:
            while True:
                self._changed.clear()
                self._patience = RESYNC_SECONDS
                try:
                    await self.look()
                    complaint = ""
                except (OfframpError, RPCError) as error:
                    if complaint != (complaint := str(error)):
                        where = {"cluster": self.site.name}
                        logging.getLogger(__name__).warning("controller: %s", error, extra=where)
                    self.again_soon()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), self._patience)
                await asyncio.sleep(_GATHER_SECONDS)
