"""Prometheus metrics: the SDK's exporter, and gauges of the operations that are open."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from logging import getLogger

from temporalio.client import Client
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
)

from offramp.model.errors import BadInput
from offramp.model.kinds import KINDS
from offramp.model.status import State
from offramp.temporal.operations import TemporalError, listed

_EVERY_SECONDS = 5
_HISTOGRAMS = ("offramp_step_seconds", "offramp_blocked_seconds")
_BUCKETS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 86400, 7 * 86400)


def runtime(address: str | None) -> Runtime:
    exporter = address and PrometheusConfig(
        bind_address=f"127.0.0.1{address}" if address.startswith(":") else address,
        counters_total_suffix=True,
        durations_as_seconds=True,
        histogram_bucket_overrides=dict.fromkeys(_HISTOGRAMS, _BUCKETS),
    )
    # The SDK's own log lines go through ours, so that every line is JSON.
    forwarding = LogForwardingConfig(getLogger("temporalio.core"))
    logging = LoggingConfig(LoggingConfig.default.filter, forwarding)
    try:
        return Runtime(telemetry=TelemetryConfig(logging=logging, metrics=exporter or None))
    except (ValueError, RuntimeError):
        cause = f"cannot listen on --metrics-address {address}"
        raise BadInput(cause, "Give a free one, like 127.0.0.1:9464.") from None


async def count(runtime: Runtime, client: Client, cluster: str) -> None:
    """Every replica reports the same figures, so aggregate them with max, not sum."""
    meter = runtime.metric_meter.with_additional_attributes({"cluster": cluster})
    operations = meter.create_gauge("offramp_operations", "Open operations")
    oldest = meter.create_gauge_float("offramp_oldest_blocker_seconds", "The longest current wait")
    states = [state for state in State if not state.is_final]
    causes: set[str] = set()
    while True:
        with suppress(TemporalError):
            statuses = [status async for status in listed(client, cluster, running=True)]
            counts = Counter((status.kind, status.state) for status in statuses)
            for kind in KINDS:
                for state in states:
                    operations.set(counts[kind, state], {"kind": kind, "state": str(state)})
            now, waits = datetime.now(UTC), dict.fromkeys(causes, 0.0)
            for blocker in (blocker for status in statuses for blocker in status.blockers):
                waited = (now - (blocker.since or now)).total_seconds()
                waits[blocker.kind] = max(waited, waits.get(blocker.kind, 0))
            causes = set(waits)
            for cause, seconds in waits.items():
                oldest.set(seconds, {"cause": cause})
        await asyncio.sleep(_EVERY_SECONDS)
