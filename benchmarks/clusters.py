"""What idle clusters cost one service. Each has its own name, and all lead to the same lab."""

import asyncio
import json

import psutil

from benchmarks.figures import Figures
from benchmarks.processor import cpu_seconds
from benchmarks.stage import Stage
from offramp.local.processes import free_port

CLUSTERS = 50
_SETTLE_SECONDS, _SECONDS = 15, 120


async def idle_clusters(stage: Stage, figures: Figures, runs: int) -> None:
    await stage.worker.stop()
    for count in (1, CLUSTERS):
        files = [stage.lab.folder / f"idle-{number}.yaml" for number in range(count)]
        for file in files:
            file.write_text(json.dumps({"cluster": file.stem}))
        port = free_port()
        arguments = [f"--metrics-address=127.0.0.1:{port}", *(f"--config={f}" for f in files)]
        service = await stage.start_worker(*arguments, clusters=count)
        await asyncio.sleep(_SETTLE_SECONDS)
        worker, temporal = psutil.Process(service.pid), psutil.Process(stage.lab.temporal.pid)
        before, asked = {p: cpu_seconds(p) for p in (worker, temporal)}, await stage.calls(port)
        await asyncio.sleep(_SECONDS)
        for who, process in (("Worker", worker), ("Temporal", temporal)):
            share = (cpu_seconds(process) - before[process]) / _SECONDS * 100
            figures.add(f"{who}'s CPU, {count} configured", share, "% of a core")
        figures.add(f"Worker's memory, {count} configured", worker.memory_info().rss / 2**20, "MiB")
        calls = await stage.calls(port) - asked
        for what, prefix in (("Visibility requests", "List"), ("Polls", "Poll")):
            made = sum(number for name, number in calls.items() if name.startswith(prefix))
            figures.add(f"{what} a second, {count} configured", made / _SECONDS, "")
        await service.stop()
    stage.worker = await stage.start_worker()
    visibility = figures[f"Visibility requests a second, {CLUSTERS} configured"]
    figures.at_most("Visibility requests a second", visibility, 1)
