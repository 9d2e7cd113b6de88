"""The loop that the controllers share: reconcile when a watch shows a change, and retry errors."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import closing, suppress

from temporalio.client import Client
from temporalio.service import RPCError

from activities.runtime.definition import log_unexpected
from offramp.cluster.cluster import Cluster
from offramp.kube.watch import Subscriber, Watches
from offramp.model.errors import OfframpError
from offramp.providers.cluster_api.management import Reader

RESYNC_SECONDS = 60.0
_DEBOUNCE_SECONDS = 0.2
_RETRY_SECONDS, _RESTART_SECONDS = 1.0, 5.0


class Controller(ABC):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        self.cluster = cluster
        self.client = client
        self._subscriber = Subscriber()
        self._timeout = RESYNC_SECONDS

    @abstractmethod
    async def reconcile(self) -> None: ...

    def start_over(self) -> None:
        """Forgets what it has told Temporal, so that it tells it again."""
        return

    def wake(self) -> None:
        self._subscriber.changed.set()

    def reader(self, watches: Watches) -> Reader:
        return lambda scope: self._subscriber.read(watches, scope)

    def again_soon(self, seconds: float = _RETRY_SECONDS) -> None:
        self._timeout = min(seconds, self._timeout)

    async def run(self) -> None:
        last_error = ""
        with closing(self._subscriber):
            while True:
                self._subscriber.changed.clear()
                self._timeout = RESYNC_SECONDS
                try:
                    await self.reconcile()
                    last_error = ""
                except (OfframpError, RPCError) as error:
                    if last_error != (last_error := str(error)):
                        where = {"cluster": self.cluster.name}
                        logging.getLogger(__name__).warning("controller: %s", error, extra=where)
                    self.again_soon()
                except Exception as error:  # No other controller, and no worker, may go with it.
                    log_unexpected(error, self.cluster.name)
                    self.start_over()
                    self.again_soon(_RESTART_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._subscriber.changed.wait(), self._timeout)
                await asyncio.sleep(_DEBOUNCE_SECONDS)
