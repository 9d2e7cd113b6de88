"""Passing a command's calls on to Temporal, with the service's own credentials."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from temporalio.service import TLSConfig

from offramp.model.base import Json
from offramp.model.errors import BadInput
from offramp.model.service import TEMPORAL_PORT
from offramp.temporal.connection import configured

OPTIONS = [
    ("grpc.max_receive_message_length", 128 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.http2.max_ping_strikes", 0),  # Temporal's clients ping during a long poll.
]


async def forward_call(
    channel: grpc.aio.Channel,
    method: str,
    request: bytes,
    context: Any,
    more: Sequence[tuple[str, str]] = (),
) -> Any:
    try:
        call: Any = channel.unary_unary(method)
        metadata = (*context.invocation_metadata(), *more)
        return await call(request, timeout=context.time_remaining(), metadata=metadata)
    except grpc.aio.AioRpcError as error:
        await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))


@asynccontextmanager
async def relaying_temporal(port: int = TEMPORAL_PORT) -> AsyncIterator[None]:
    """It listens on loopback, so in a pod only a port-forward reaches it."""
    if (options := configured()) is None:
        raise BadInput("there is no Temporal server to relay to", "Set TEMPORAL_ADDRESS.")
    more = [*options.get("rpc_metadata", {}).items()]
    more += [("authorization", f"Bearer {key}")] if (key := options.get("api_key")) else []

    class Handler(grpc.GenericRpcHandler):
        def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
            method = handler_call_details.method
            return grpc.unary_unary_rpc_method_handler(
                partial(forward_call, channel, method, more=more)
            )

    async with _channel(options) as channel:
        server = grpc.aio.server(handlers=[Handler()], options=OPTIONS)
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        try:
            yield
        finally:
            await server.stop(None)


def _channel(options: Json) -> grpc.aio.Channel:
    given = options.get("tls")
    if not (given or (given is None and options.get("api_key"))):
        return grpc.aio.insecure_channel(options["target_host"], OPTIONS)
    tls = given if isinstance(given, TLSConfig) else TLSConfig()
    keys = grpc.ssl_channel_credentials(
        tls.server_root_ca_cert, tls.client_private_key, tls.client_cert
    )
    name = [("grpc.ssl_target_name_override", tls.domain)] if tls.domain else []
    return grpc.aio.secure_channel(options["target_host"], keys, [*OPTIONS, *name])
