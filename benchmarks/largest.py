"""A batch and a group of 5,000 Nodes beside ones of 500: the plan, and the first nodes' cost."""

import asyncio
import json
import time
from collections.abc import Callable

import psutil

from benchmarks.figures import Figures
from benchmarks.fleet import READY, group, peak_mebibytes
from benchmarks.processor import cpu_per_node, own_cpu
from benchmarks.stage import Stage
from offramp.client import Operation
from offramp.cluster.install import install
from offramp.kube.node_conditions import own_conditions
from offramp.kube.resources import GROUPS
from offramp.lab.machine import Machine

SMALL, LARGE = 500, 5000
_SAMPLE, _AT_A_TIME = 50, 10
_WORKERS = "node-role.kubernetes.io/worker"


async def largest(stage: Stage, figures: Figures, runs: int) -> None:
    async for _ in install(stage.lab.kube):
        pass
    machines: list[Machine] = []
    for size in (SMALL, LARGE):
        machines = [m for m in machines if m.name in stage.lab.fleet.machines]
        machines += await stage.workers(size - len(machines), pods_each=1)
        await _batch(stage, figures, runs, machines)
        await _group(stage, figures, runs, size)
    for kind in ("batch", "group"):
        figures.at_most(f"Plan of a {kind}", figures[f"Plan, {kind} of {LARGE}"], 10, "s")
        small, large = (f"{kind} of {size}" for size in (SMALL, LARGE))
        growth = figures[f"Memory per node, {large}"] / figures[f"Memory per node, {small}"]
        figures.at_most(f"Memory per node of a {kind}, {LARGE} / {SMALL}", growth, 1)
        growth = own_cpu(figures, large) / own_cpu(figures, small)
        figures.at_most(f"CPU per node of a {kind}, {LARGE} / {SMALL}", growth, 1.3)


async def _batch(stage: Stage, figures: Figures, runs: int, machines: list[Machine]) -> None:
    label, before = f"batch of {len(machines)}", sum(m.reboots for m in machines)
    command = ["reboot", "-l", _WORKERS, f"--max-unavailable={_AT_A_TIME}", "--name=largest"]

    def reboots() -> int:
        return sum(m.reboots for m in machines) - before

    for _ in range(runs):
        figures.add(f"Plan, {label}", await stage.cli(*command, "--dry-run"))
    await _restart_worker(stage)
    began = time.monotonic()
    await stage.cli(*command, "--yes", "--detach")
    # Each Node is marked once, at the start. That must not be charged to the few that are timed.
    while len(await own_conditions(stage.lab.kube)) + reboots() < len(machines):
        await asyncio.sleep(5)
    figures.add(f"Until every Node is marked, {label}", time.monotonic() - began)
    await _sample(stage, figures, label, reboots)
    batch = await stage.offramp.operation("batch/largest")
    await _weigh(stage, figures, label, batch, len(machines))
    await batch.abort()
    await batch.result()
    while await own_conditions(stage.lab.kube):
        await asyncio.sleep(5)


async def _group(stage: Stage, figures: Figures, runs: int, size: int) -> None:
    kube, name, label = stage.lab.kube, stage.name("pool"), f"group of {size}"
    await _restart_worker(stage)
    await kube.create(GROUPS, group(name, size, rollout={"maxUnavailable": _AT_A_TIME}))
    await stage.until(READY, lambda reasons: reasons == ["UpToDate"])
    edited = stage.lab.folder / "edited.json"  # One machine at a time: the longest plan.
    edited.write_text(json.dumps(group(name, size, template={"cpus": 8})))
    for _ in range(runs):
        figures.add(f"Plan, {label}", await stage.cli("rollout", "-f", edited, "--dry-run"))
    machines = stage.lab.fleet.machines
    before = len(machines)
    await kube.patch(GROUPS, name, {"spec": {"replicas": size - _SAMPLE - _AT_A_TIME}})
    await _sample(stage, figures, label, lambda: before - len(machines))
    rollout = await stage.offramp.operation(f"group/{name}")
    await stage.finished(rollout)
    await _weigh(stage, figures, label, rollout, size)
    await kube.delete(GROUPS, name)
    await stage.until(READY, lambda reasons: not reasons)


async def _restart_worker(stage: Stage) -> None:
    """So that its peak memory is that of what follows."""
    await stage.worker.stop()
    stage.worker = await stage.start_worker()


async def _sample(stage: Stage, figures: Figures, label: str, done: Callable[[], int]) -> None:
    async def moment_of(count: int) -> float:
        while done() < count:
            await asyncio.sleep(0.1)
        return time.monotonic()

    began = await moment_of(first := max(done() + 1, _AT_A_TIME))
    with cpu_per_node(stage, figures, _SAMPLE, label):
        ended = await moment_of(first + _SAMPLE)
    figures.add(f"Time per node, {label}", (ended - began) / _SAMPLE)


async def _weigh(stage: Stage, figures: Figures, label: str, op: Operation, size: int) -> None:
    peak = peak_mebibytes(psutil.Process(stage.worker.pid))
    figures.add(f"Memory per node, {label}", peak * 1024 / size, "KiB")
    events = (await stage.temporal.get_workflow_handle(op.workflow_id).fetch_history()).events
    figures.add(f"Largest event, {label}", max(e.ByteSize() for e in events) / 1024, "KiB")
    figures.add(f"History so far, {label}", sum(e.ByteSize() for e in events) / 1024, "KiB")
