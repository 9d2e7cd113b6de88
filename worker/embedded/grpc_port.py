"""The embedded Temporal's published gRPC port, which asks the kernel who is calling.

The owner's calls go through, with their signals and updates signed. Another user can send only
those two, unsigned, so that the operation rejects them and its status shows the attempt.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import grpc
from temporalio.api.workflowservice import v1 as api

from offramp.local.peers import Peers
from offramp.local.relay import Connect, listen, relay
from worker.embedded.controls import HEADER, Signer
from worker.temporal_relay import OPTIONS, forward_call

_SERVICE = "/temporal.api.workflowservice.v1.WorkflowService/"
_SIGNAL, _UPDATE = f"{_SERVICE}SignalWorkflowExecution", f"{_SERVICE}UpdateWorkflowExecution"
_FOR_OTHERS = {_SIGNAL, _UPDATE, f"{_SERVICE}GetSystemInfo"}


@asynccontextmanager
async def serving_grpc(port: int, server_port: int, signer: Signer) -> AsyncIterator[None]:
    async with AsyncExitStack() as cleanup:
        channel = grpc.aio.insecure_channel(f"127.0.0.1:{server_port}", OPTIONS)
        await cleanup.enter_async_context(channel)
        ways: list[Connect] = []
        # These paths are in the service's own folder, and too long for a socket if absolute.
        for path, signs in (("owner.sock", signer), ("others.sock", None)):
            server = grpc.aio.server(handlers=[_Forwarding(channel, signs)], options=OPTIONS)
            server.add_insecure_port(f"unix:{path}")
            await server.start()
            cleanup.push_async_callback(server.stop, None)
            ways.append(partial(asyncio.open_unix_connection, path))
        cleanup.callback((await relay(listen(port), Peers(), *ways)).close)
        yield


class _Forwarding(grpc.GenericRpcHandler):
    def __init__(self, channel: grpc.aio.Channel, signer: Signer | None) -> None:
        self._channel = channel
        self._signer = signer

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        method = handler_call_details.method
        return grpc.unary_unary_rpc_method_handler(partial(self._forward, method))

    async def _forward(self, method: str, request: bytes, context: Any) -> Any:
        if self._signer:
            request = _signed(method, request, self._signer)
        elif method not in _FOR_OTHERS:
            why = "this embedded Temporal belongs to another user"
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, why)
        return await forward_call(self._channel, method, request, context)


def _signed(method: str, data: bytes, signer: Signer) -> bytes:
    if method == _SIGNAL:
        signal = api.SignalWorkflowExecutionRequest.FromString(data)
        workflow_id = signal.workflow_execution.workflow_id
        header = signer.sign(workflow_id, signal.signal_name, signal.input.payloads)
        signal.header.fields[HEADER].CopyFrom(header)
        return signal.SerializeToString()
    if method == _UPDATE:
        update = api.UpdateWorkflowExecutionRequest.FromString(data)
        given = update.request.input
        header = signer.sign(update.workflow_execution.workflow_id, given.name, given.args.payloads)
        given.header.fields[HEADER].CopyFrom(header)
        return update.SerializeToString()
    return data
