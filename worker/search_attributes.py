"""Registering the search attributes. If that is not permitted, operations run without them."""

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
_PROPAGATION_SECONDS = 15
_MAX_RECHECK_SECONDS = 300


class Attributes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.usable = False

    async def check(self) -> None:
        """Uses a visibility query, which works even without access to the operator API."""
        samples = {name: "true" if kind == "Bool" else "'-'" for name, kind in TYPES.items()}
        terms = [f"{name} = {value}" for name, value in samples.items()]
        with suppress(RPCError):
            await self._client.count_workflows(" AND ".join(terms), rpc_timeout=CALL)
            self.usable = True

    async def register(self) -> None:
        if self.usable:
            return
        request = AddSearchAttributesRequest(namespace=self._client.namespace)
        for name, kind in TYPES.items():
            value_type = IndexedValueType.Value(f"INDEXED_VALUE_TYPE_{kind.upper()}")
            request.search_attributes[name] = value_type
        try:
            await self._client.operator_service.add_search_attributes(request, timeout=CALL)
        except RPCError:
            message = "may not register the search attributes %s; operations run without them"
            logging.getLogger(__name__).warning(message, ", ".join(TYPES))
        pause = _PROPAGATION_SECONDS
        while not self.usable:
            await asyncio.sleep(pause)
            await self.check()
            pause = min(pause * 2, _MAX_RECHECK_SECONDS)
