"""Connecting to the Temporal server that Temporal's own variables and profiles select."""

import asyncio
import functools
import os
from typing import Any

from temporalio.client import Client, Interceptor
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import CompositePayloadConverter, DataConverter, PayloadCodec
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import PayloadLimitsConfig

from offramp.local.processes import this_host
from offramp.model.errors import BadInput
from offramp.model.wording import one_line
from offramp.temporal.operations import TemporalError

_CONNECT_SECONDS = 8


class _SharedConverter(CompositePayloadConverter):
    """Each workflow gets a new converter, and Pydantic's would build every model's schema again."""

    _parts = tuple(PydanticPayloadConverter().converters.values())

    def __init__(self) -> None:
        super().__init__(*self._parts)


def configured() -> dict[str, Any] | None:
    """Returns the connection options, or None if no server is set and the embedded one is used."""
    try:
        options = dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, ValueError, OSError) as error:
        why = one_line(str(error)).partition(" |")[0]
        remedy = "Check the TEMPORAL_* variables and the profile that they name."
        raise BadInput(f"cannot read Temporal's settings: {why}", remedy) from None
    return options if options.get("target_host") else None


@functools.cache
def _silent_runtime() -> Runtime:
    """By default the SDK logs its retries to standard output, which would corrupt JSON output."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


async def connect(
    options: dict[str, Any], runtime: Runtime | None = None, codec: PayloadCodec | None = None
) -> Client:
    interceptors: list[Interceptor] = []
    if any(name.startswith("OTEL_") for name in os.environ):
        from temporalio.contrib.opentelemetry import TracingInterceptor

        interceptors.append(TracingInterceptor(always_create_workflow_spans=True))
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(
                **options,
                data_converter=DataConverter(_SharedConverter, payload_codec=codec),
                interceptors=interceptors,
                runtime=runtime or _silent_runtime(),
                payload_limits=PayloadLimitsConfig(memo_warn_size=1 << 15),
                identity=f"{os.getpid()}{this_host()}",
            )
    except (RuntimeError, ValueError, TimeoutError) as error:
        text = str(error).lower()
        if "unauthenticated" in text or "permission" in text:
            why, remedy = "it refused our credentials", "Check TEMPORAL_API_KEY."
        elif "certificate" in text or "tls" in text or "corruptmessage" in text:
            why, remedy = "the TLS handshake failed", "Check the TEMPORAL_TLS_* variables."
        elif "after connection" in text and "transport::error" in text:
            # A server that wants TLS, or a client certificate, often just hangs up.
            why = "it closed the connection"
            remedy = "If it needs TLS or a client certificate, set the TEMPORAL_TLS_* variables."
        else:
            why = "it does not answer"
            remedy = "Check TEMPORAL_ADDRESS, or unset it to use the embedded Temporal."
        address = options["target_host"]
        raise TemporalError(f"cannot reach Temporal at {address}: {why}", remedy) from None
