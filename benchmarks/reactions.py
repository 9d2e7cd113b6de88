"""From a change to Offramp's next act, and from a worker's death to another's."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable

from benchmarks.figures import Figures
from benchmarks.stage import Stage, blocked, named
from offramp.client import Operation
from offramp.kube.pods import pods_on
from offramp.kube.resources import NODES
from offramp.lab.machine import Machine

_HOOK = "pre-drain.hook.offramp.dev/backup"
_SETTLE_SECONDS = 1
_LONG_WAIT_SECONDS = 35  # By then, a drain sends one heartbeat in 20 s.


async def steering(stage: Stage, figures: Figures, runs: int) -> None:
    acts: dict[str, Callable[[Machine, Operation], Awaitable[object]]] = {
        "`set_timeouts` to the first forced pod": lambda _, removal: removal.set_timeouts(
            drain_timeout="1ms"
        ),
        "A freed budget to the eviction": lambda node, _: stage.unwedge(node),
    }
    for _ in range(runs):
        stuck = [await _stuck(stage) for _ in acts]
        await asyncio.sleep(_LONG_WAIT_SECONDS)
        for (what, act), (node, removal, leaving) in zip(acts.items(), stuck, strict=True):
            began = time.monotonic()
            await act(node, removal)
            figures.add(what, await leaving - began)
            await stage.finished(removal)
            await stage.unwedge(node)
        figures.add("A released hook to the cordon", await _release(stage))
    for what, _ in figures.samples:
        figures.at_most(what, figures[what], 0.2, "s")


async def failover(stage: Stage, figures: Figures, runs: int) -> None:
    for death in [signal.SIGKILL, signal.SIGTERM] * runs:
        node, removal, leaving = await _stuck(stage)
        first, stage.worker = stage.worker, await stage.start_worker()
        await asyncio.sleep(_SETTLE_SECONDS)
        began = time.monotonic()
        first.signal(death)
        while first.alive:  # So that only the second can be the one to evict.
            await asyncio.sleep(0.01)
        await stage.unwedge(node)
        figures.add(f"{death.name} to the second worker's eviction", await leaving - began)
        await stage.finished(removal)
    for death, limit in ((signal.SIGKILL, 10), (signal.SIGTERM, 2)):
        took = figures[f"{death.name} to the second worker's eviction"]
        figures.at_most(death.name, took, limit, "s")


async def _stuck(stage: Stage) -> tuple[Machine, Operation, Awaitable[float]]:
    """A drain that a budget blocks, and the moment at which its pod will be told to stop."""
    (node,) = await stage.wedged(1)
    (removal,) = await stage.remove(node)
    await blocked(removal)
    leaving = await stage.expect(
        pods_on(node.name), lambda pods: not pods or pods[0].deletion_timestamp
    )
    await asyncio.sleep(_SETTLE_SECONDS)
    return node, removal, leaving


async def _release(stage: Stage) -> float:
    (node,) = await stage.workers(1)
    await stage.lab.kube.patch(NODES, node.name, {"metadata": {"annotations": {_HOOK: ""}}})
    (removal,) = await stage.remove(node)
    await blocked(removal)
    cordoned = await stage.expect(named(node.name), lambda nodes: nodes[0].cordoned)
    await asyncio.sleep(_SETTLE_SECONDS)
    began = time.monotonic()
    await removal.release("backup")
    took = await cordoned - began
    await stage.finished(removal)
    return took
