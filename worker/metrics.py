"""Prometheus metrics: the SDK's exporter, and gauges of the operations that are open."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection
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
from offramp.model.kinds import FLEET, KINDS
from offramp.model.status import State, Status
from offramp.temporal.operations import TemporalError, open_in_each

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


async def count(runtime: Runtime, client: Client, clusters: Collection[str]) -> None:
    """Every replica reports the same figures, so aggregate them with max, not sum.

    `clusters` may grow while this runs.
    """
    meter = runtime.metric_meter
    operations = meter.create_gauge("offramp_operations", "Open operations")
    oldest = meter.create_gauge_float("offramp_oldest_blocker_seconds", "The longest current wait")
    states = [state for state in State if not state.is_final]
    causes: dict[str, set[tuple[str, str]]] = defaultdict(set)
    while True:
        found: dict[str, list[Status]] = {}
        with suppress(TemporalError):
            found = await open_in_each(client, clusters) if clusters else {}
        for cluster, statuses in found.items():
            counts = Counter((status.kind, status.state) for status in statuses)
            for kind in KINDS.keys() - {FLEET.name}:
                for state in states:
                    labels = {"cluster": cluster, "kind": kind, "state": str(state)}
                    operations.set(counts[kind, state], labels)
            waits = _longest_waits(statuses)
            causes[cluster].update(waits)  # A cause that has ended must go back to zero.
            for cause, needs in causes[cluster]:
                labels = {"cluster": cluster, "cause": cause, "needs": needs}
                oldest.set(waits.get((cause, needs), 0.0), labels)
        await asyncio.sleep(_EVERY_SECONDS)


def _longest_waits(statuses: list[Status]) -> dict[tuple[str, str], float]:
    now, waits = datetime.now(UTC), dict[tuple[str, str], float]()
    for blocker in (blocker for status in statuses for blocker in status.blockers):
        waited = (now - (blocker.since or now)).total_seconds()
        key = blocker.kind, str(blocker.needs)
        waits[key] = max(waited, waits.get(key, 0.0))
    return waits
