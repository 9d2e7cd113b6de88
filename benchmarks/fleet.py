"""A group of 50 workers and one of 500, ten pods each: planning it, and scaling it to nothing."""

import asyncio
import json
import time

import psutil

from benchmarks.figures import Figures
from benchmarks.processor import cpu_seconds
from benchmarks.stage import Stage
from offramp.cluster.install import install
from offramp.kube import parse
from offramp.kube.nodes import ALL_NODES
from offramp.kube.resources import GROUPS
from offramp.kube.watch import Scope
from offramp.model.base import Json

SMALL, LARGE = 50, 500
_AT_A_TIME = 10
READY = Scope(GROUPS, lambda raw: parse.condition(raw.get("status", {}), "Ready").get("reason"))


async def scale_down(stage: Stage, figures: Figures, runs: int) -> None:
    async for _ in install(stage.lab.kube):
        pass
    for size in [SMALL, LARGE] * runs:
        await stage.worker.stop()  # A new one, so that its peak memory is this run's.
        stage.worker = await stage.start_worker()
        await _plan_and_empty(stage, figures, size)

    def growth(what: str) -> float:
        return figures[f"{what}, {LARGE} nodes"] / figures[f"{what}, {SMALL} nodes"]

    figures.at_most(f"Time per node, {LARGE} / {SMALL}", growth("Time per node"), 1.5)
    peak = max(figures.samples[f"Worker's peak memory, {LARGE} nodes", "MiB"])
    figures.at_most("Worker's memory", peak, 400, "MiB")
    for plan in ("Dry run of one removal", "Dry run of replacing all"):
        figures.at_most(f"{plan}, {LARGE} / {SMALL}", growth(plan), LARGE / SMALL)
        figures.at_most(plan, figures[f"{plan}, {LARGE} nodes"], 5, "s")


async def _plan_and_empty(stage: Stage, figures: Figures, size: int) -> None:
    kube, name = stage.lab.kube, stage.name("pool")
    machines = await stage.workers(size, pods_each=10)
    await kube.create(GROUPS, group(name, size, rollout={"maxUnavailable": _AT_A_TIME}))
    await stage.until(READY, lambda reasons: reasons == ["UpToDate"])

    edited = stage.lab.folder / "edited.json"  # One machine at a time: the longest plan.
    edited.write_text(json.dumps(group(name, size, template={"cpus": 8})))
    took = await stage.cli("remove", machines[0].name, "--dry-run")
    figures.add(f"Dry run of one removal, {size} nodes", took)
    took = await stage.cli("rollout", "-f", edited, "--dry-run")
    figures.add(f"Dry run of replacing all, {size} nodes", took)

    worker, temporal = psutil.Process(stage.worker.pid), psutil.Process(stage.lab.temporal.pid)
    before, began = {p: cpu_seconds(p) for p in (worker, temporal)}, time.monotonic()
    await kube.patch(GROUPS, name, {"spec": {"replicas": 0}})
    ended = await stage.until(ALL_NODES, lambda nodes: len(nodes) == stage.lab.shape.control_planes)
    figures.add(f"Time per node, {size} nodes", (ended - began) / size)
    figures.add(f"Worker's peak memory, {size} nodes", peak_mebibytes(worker), "MiB")
    for who, process in (("Worker", worker), ("Temporal", temporal)):
        spent = cpu_seconds(process) - before[process]
        figures.add(f"{who}'s CPU per node, {size} nodes", spent / size)
    await stage.finished(await stage.offramp.operation(f"group/{name}"))
    await kube.delete(GROUPS, name)
    await stage.until(READY, lambda reasons: not reasons)
    if size == SMALL:
        await _weigh_histories(stage, figures, name, [machine.name for machine in machines])


async def _weigh_histories(stage: Stage, figures: Figures, name: str, nodes: list[str]) -> None:
    """Each node's share of the rollout's history counts too."""
    ids = [f"rollout/lab/{name}", *(f"remove/lab/{node}" for node in nodes)]
    await asyncio.sleep(2)  # The list lags.
    query = f"WorkflowId IN ({', '.join(map(repr, ids))})"
    runs = [run.raw_info async for run in stage.temporal.list_workflows(query)]
    for what, total, unit in (
        ("Events", sum(run.history_length for run in runs), ""),
        ("State transitions", sum(run.state_transition_count for run in runs), ""),
        ("History", sum(run.history_size_bytes for run in runs) / 1024, "KiB"),
    ):
        figures.add(f"{what} per node", total / len(nodes), unit)


def group(name: str, size: int, **more: object) -> Json:
    spec = {
        "role": "Worker",
        "selector": {"matchLabels": {"node-role.kubernetes.io/worker": ""}},
        "replicas": size,
        **more,
    }
    return {"apiVersion": GROUPS.api, "kind": "NodeGroup", "metadata": {"name": name}, "spec": spec}


def peak_mebibytes(process: psutil.Process) -> float:
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
