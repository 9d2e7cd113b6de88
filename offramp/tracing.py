"""OpenTelemetry spans around external calls. They cost nothing unless a trace is being recorded."""

import importlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import trace


@contextmanager
def span(name: str, attributes: dict[str, str] | None = None) -> Iterator[None]:
    if not trace.get_current_span().is_recording():
        yield
        return
    # Only an error's type is recorded, because its message may contain a secret.
    with trace.get_tracer("offramp").start_as_current_span(
        name,
        kind=trace.SpanKind.CLIENT,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield
        except Exception as error:
            current.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise


@contextmanager
def exporting(service: str, root: str | None = None) -> Iterator[None]:
    """Sends spans by OTLP, only if an OTEL_* variable names an endpoint."""
    if not is_configured():
        yield
        return
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    kind = "grpc" if _otlp_setting("PROTOCOL") == "grpc" else "http"
    exporter = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{kind}.trace_exporter")
    name = os.environ.get("OTEL_SERVICE_NAME") or service
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(exporter.OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        with begin(root) if root else nullcontext():
            yield
    finally:
        provider.shutdown()


def begin(name: str, **attributes: str) -> AbstractContextManager[object]:
    """Starts the root span of a command, or of an event that the controller forwards."""
    tracer = trace.get_tracer("offramp")
    return tracer.start_as_current_span(name, attributes=attributes, record_exception=False)


def is_configured() -> bool:
    return bool(_otlp_setting("ENDPOINT")) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"


def _otlp_setting(name: str) -> str | None:
    env = os.environ
    return env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}")
