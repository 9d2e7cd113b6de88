"""The loop that both controllers share: look whenever a watch has news, and retry what fails."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import closing, suppress

from temporalio.client import Client
from temporalio.service import RPCError

from offramp.cluster.cluster import Cluster
from offramp.kube.watch import Subscriber, Watches
from offramp.model.errors import OfframpError
from offramp.providers.cluster_api import Reader

RESYNC_SECONDS = 60.0
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 1.0


class Controller(ABC):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        self.cluster = cluster
        self.client = client
        self._watching = Subscriber()
        self._patience = RESYNC_SECONDS

    @abstractmethod
    async def reconcile(self) -> None: ...

    def reader(self, watches: Watches) -> Reader:
        return lambda scope: self._watching.read(watches, scope)

    def again_soon(self) -> None:
        self._patience = _RETRY_SECONDS

    async def run(self) -> None:
        complaint = ""
        with closing(self._watching):
            while True:
                self._watching.changed.clear()
                self._patience = RESYNC_SECONDS
                try:
                    await self.reconcile()
                    complaint = ""
                except (OfframpError, RPCError) as error:
                    if complaint != (complaint := str(error)):
                        where = {"cluster": self.cluster.name}
                        logging.getLogger(__name__).warning("controller: %s", error, extra=where)
                    self.again_soon()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._watching.changed.wait(), self._patience)
                await asyncio.sleep(_GATHER_SECONDS)
