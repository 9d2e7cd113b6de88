"""What blocked drains cost while nothing happens, and what they cost a removal beside them."""

import asyncio
import time
from collections.abc import Sequence

import psutil

from benchmarks.control_plane import leader_and_survivor, through_the_service
from benchmarks.figures import Figures
from benchmarks.processor import cpu_seconds
from benchmarks.stage import Stage, blocked, each
from offramp.client import Operation
from offramp.kube.nodes import ALL_NODES
from offramp.lab.machine import Machine
from offramp.local.processes import free_port

_DRAINS, _DRAINS_BESIDE = 1000, 200
_PER_BUDGET = 50  # The API server reads all of a namespace's budgets for each eviction.
_MINUTES = 3
_SETTLE_SECONDS = 120  # By then, each drain sends its heartbeats at the rate that it will keep.


async def blocked_drains(stage: Stage, figures: Figures, runs: int) -> None:
    removals = await _block_all(stage, figures, await stage.wedged(_DRAINS, _PER_BUDGET))
    await asyncio.sleep(_SETTLE_SECONDS)

    worker, temporal = psutil.Process(stage.worker.pid), psutil.Process(stage.lab.temporal.pid)
    events = await _events(stage, removals)
    for _ in range(_MINUTES):
        before, asked = {p: cpu_seconds(p) for p in (worker, temporal)}, _requests(stage)
        await asyncio.sleep(60)
        for who, process in (("Worker", worker), ("Temporal", temporal)):
            share = (cpu_seconds(process) - before[process]) / 60 * 100
            figures.add(f"{who}'s CPU, each minute", share, "% of a core")
        figures.add("API requests, each minute", _requests(stage) - asked, "")
    figures.add("Worker's memory", worker.memory_info().rss / (1 << 20), "MiB")
    grown = await _events(stage, removals) - events

    both = figures["Worker's CPU, each minute"] + figures["Temporal's CPU, each minute"]
    figures.at_most("The worker and Temporal together", both, 20, "% of a core")
    figures.at_most("The last cordon", figures["From the plan to the last cordon"], 240, "s")
    figures.at_most("New events in all histories", grown, 0)


async def removal_beside_drains(stage: Stage, figures: Figures, runs: int) -> None:
    machines = await stage.wedged(_DRAINS_BESIDE, _PER_BUDGET)
    await _remove_leaders(stage, figures, runs, "idle")
    await leader_and_survivor(stage)
    await _block_all(stage, figures, machines)
    await asyncio.sleep(_SETTLE_SECONDS / 2)
    await _remove_leaders(stage, figures, runs, "beside them")
    slower = figures["Control-plane removal, beside them"] / figures["Control-plane removal, idle"]
    figures.at_most("Control-plane removal, beside them / idle", slower, 1.3)


async def one_blocked_drain(stage: Stage, figures: Figures, runs: int) -> None:
    """Temporal Cloud bills heartbeats, and some of the history's events. This counts them all."""
    await stage.worker.stop()
    port = free_port()
    stage.worker = await stage.start_worker(f"--metrics-address=127.0.0.1:{port}")
    (node,) = await stage.wedged(1)
    (removal,) = await stage.remove(node)

    async def actions_after(seconds: float) -> int:
        await asyncio.sleep(seconds)
        heartbeats = (await stage.calls(port))["RecordActivityTaskHeartbeat"]
        return heartbeats + await _events(stage, [removal])

    first = await actions_after(60)
    each_minute = (await actions_after(180) - first) / 3
    figures.add("Heartbeats and events in the first minute", first, "")
    figures.add("Heartbeats and events in each later minute", each_minute, "")
    figures.at_most("Actions in a day, at that rate", first + each_minute * (24 * 60 - 1), 5000)
    await stage.unwedge(node)
    await stage.finished(removal)


async def _block_all(stage: Stage, figures: Figures, machines: list[Machine]) -> list[Operation]:
    began = time.monotonic()
    removals = await stage.remove(*machines)
    await stage.until(ALL_NODES, lambda nodes: sum(n.cordoned for n in nodes) >= len(machines))
    figures.add("From the plan to the last cordon", time.monotonic() - began)
    await each(blocked, removals)
    return removals


async def _remove_leaders(stage: Stage, figures: Figures, runs: int, when: str) -> None:
    for _ in range(2 * runs):  # They vary with how many watches the victim's API server held.
        leader, _ = await leader_and_survivor(stage)
        figures.add(f"Control-plane removal, {when}", await through_the_service(stage, leader))


async def _events(stage: Stage, operations: Sequence[Operation]) -> int:
    handles = [stage.temporal.get_workflow_handle(each.workflow_id) for each in operations]
    return sum([(await handle.describe()).history_length for handle in handles])


def _requests(stage: Stage) -> int:
    """The audit log leaves out the lab's own requests."""
    logs = stage.lab.folder.glob("machines/*/audit.log")
    lines = [line for log in logs for line in log.read_bytes().splitlines()]
    return sum(b'"userAgent":"offramp"' in line and b'"ResponseComplete"' in line for line in lines)
