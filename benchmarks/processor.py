"""Who uses the processor while something is measured."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.figures import Figures
from benchmarks.stage import Stage


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


@contextmanager
def cpu_per_node(stage: Stage, figures: Figures, nodes: int, label: str) -> Iterator[None]:
    before = _used(stage)
    yield
    for who, seconds in _used(stage).items():
        figures.add(f"CPU per node in {who}, {label}", (seconds - before[who]) / nodes)


def own_cpu(figures: Figures, label: str) -> float:
    """For each node, in the service and Temporal together."""
    return sum(figures[f"CPU per node in {who}, {label}"] for who in ("the service", "Temporal"))


def _used(stage: Stage) -> dict[str, float]:
    service = cpu_seconds(psutil.Process(stage.worker.pid))
    temporal = cpu_seconds(psutil.Process(stage.lab.temporal.pid))
    times = psutil.cpu_times()
    rest = times.user + times.nice + times.system - service - temporal
    return {"the service": service, "Temporal": temporal, "the lab": rest}
