"""Keeping Temporal's namespace fit for use, also after it has come back with an empty database."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from offramp.temporal.attributes import TYPES
from offramp.temporal.operations import CALL

# Temporal's services each cache the attributes. An upsert that comes too early stalls its workflow.
_PROPAGATION_SECONDS = 15
_CHECK_SECONDS, _REGISTER_AGAIN_SECONDS = 5, 300

_log = logging.getLogger(__name__)


class Namespace:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._id = ""
        self._registered_at = -math.inf
        self._has_warned = False
        self.is_searchable = False
        """If Offramp may not register its search attributes, operations run without them."""

    async def keep(self, on_loss: Callable[[], None]) -> None:
        while True:
            if await self._is_another():
                _log.warning("Temporal has lost its data, so the controllers start over")
                self._registered_at = -math.inf
                on_loss()
            if time.monotonic() - self._registered_at > _PROPAGATION_SECONDS:
                await self.check()
            is_due = time.monotonic() - self._registered_at > _REGISTER_AGAIN_SECONDS
            if is_due and not self.is_searchable:
                await self._register()
            await asyncio.sleep(_CHECK_SECONDS)

    async def check(self) -> None:
        """Uses a visibility query, which works even without access to the operator API."""
        samples = {name: "true" if kind == "Bool" else "'-'" for name, kind in TYPES.items()}
        terms = [f"{name} = {value}" for name, value in samples.items()]
        try:
            await self._client.count_workflows(" AND ".join(terms), rpc_timeout=CALL)
        except RPCError as error:
            if self.is_searchable and error.status is RPCStatusCode.INVALID_ARGUMENT:
                self.is_searchable, self._registered_at = False, -math.inf
        else:
            self.is_searchable = True

    async def _is_another(self) -> bool:
        before, request = self._id, DescribeNamespaceRequest(namespace=self._client.namespace)
        with suppress(RPCError):
            answer = await self._client.workflow_service.describe_namespace(request, timeout=CALL)
            self._id = answer.namespace_info.id
        return before not in ("", self._id)

    async def _register(self) -> None:
        request = AddSearchAttributesRequest(namespace=self._client.namespace)
        for name, kind in TYPES.items():
            value_type = IndexedValueType.Value(f"INDEXED_VALUE_TYPE_{kind.upper()}")
            request.search_attributes[name] = value_type
        try:
            await self._client.operator_service.add_search_attributes(request, timeout=CALL)
        except RPCError as error:
            if error.status in (RPCStatusCode.UNAVAILABLE, RPCStatusCode.NOT_FOUND):
                return  # Temporal, or the namespace, is not back yet.
            if not self._has_warned:
                message = "may not register the search attributes %s; operations run without them"
                _log.warning(message, ", ".join(TYPES))
            self._has_warned = True
        self._registered_at = time.monotonic()
