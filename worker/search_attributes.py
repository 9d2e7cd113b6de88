"""Search attributes: registered where we may, and done without where we may not."""

import asyncio
import logging
from contextlib import suppress

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError

from offramp.temporal.attributes import TYPES
from offramp.temporal.operations import CALL

# Temporal's services each cache the list. An upsert that comes too early stalls its workflow.
_SPREAD_SECONDS = 15
_ASK_AGAIN_SECONDS = 300


class Attributes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.usable = False

    async def check(self) -> None:
        """By a query, which also works where the operator API is closed to us."""
        terms = [
            f"{name} = {'true' if kind == 'Bool' else repr('-')}" for name, kind in TYPES.items()
        ]
        with suppress(RPCError):
            await self._client.count_workflows(" AND ".join(terms), rpc_timeout=CALL)
            self.usable = True

    async def register(self) -> None:
        if self.usable:
            return
        kinds = {
            n: IndexedValueType.Value(f"INDEXED_VALUE_TYPE_{k.upper()}") for n, k in TYPES.items()
        }
        request = AddSearchAttributesRequest(
            namespace=self._client.namespace, search_attributes=kinds
        )
        try:
            await self._client.operator_service.add_search_attributes(request, timeout=CALL)
        except RPCError:
            logging.getLogger(__name__).warning(
                "may not register the search attributes %s; operations run without them",
                ", ".join(TYPES),
            )
        pause = _SPREAD_SECONDS
        while not self.usable:
            await asyncio.sleep(pause)
            await self.check()
            pause = min(pause * 2, _ASK_AGAIN_SECONDS)
