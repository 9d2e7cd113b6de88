"""From the cordon to the last pod gone: Offramp, kubectl and the floor."""

import asyncio
import sys
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.stage import Stage, named
from offramp.kube import parse
from offramp.kube.pods import ALL_BUDGETS, pods_on
from offramp.kube.resources import BUDGETS, PODS
from offramp.kube.watch import Scope
from offramp.lab import workloads
from offramp.lab.machine import Machine
from offramp.lab.writer import Writer

_FLOOR = Path(__file__).with_name("floor.py")


async def full_node(stage: Stage, figures: Figures, runs: int) -> None:
    await _compare(stage, figures, runs, pods=110, budget=False)
    _judge(figures, times_kubectl=6, of_the_floor=1.25)


async def full_node_under_load(stage: Stage, figures: Figures, runs: int) -> None:
    async with Writer().through(stage.lab.fleet.control_plane[0]):
        await full_node(stage, figures, runs)


async def behind_a_budget(stage: Stage, figures: Figures, runs: int) -> None:
    await _compare(stage, figures, runs, pods=10, budget=True)
    _judge(figures, times_kubectl=4, of_the_floor=1.1)


def _judge(figures: Figures, times_kubectl: float, of_the_floor: float) -> None:
    figures.at_least("kubectl / Offramp", figures["kubectl"] / figures["Offramp"], times_kubectl)
    figures.at_most("Offramp / floor", figures["Offramp"] / figures["floor"], of_the_floor)


async def _compare(stage: Stage, figures: Figures, runs: int, pods: int, budget: bool) -> None:
    async def offramp(node: Machine) -> None:
        await stage.finished(*await stage.remove(node))

    async def floor(node: Machine) -> None:
        await stage.run(sys.executable, _FLOOR, stage.lab.infra.kubeconfig, node.name)

    async def kubectl(node: Machine) -> None:
        await stage.run("kubectl", "drain", node.name)

    kube, ours = stage.lab.kube, Scope(PODS, parse.pod, "default")
    (node,) = await stage.workers(1)
    await kube.create(workloads.DEPLOYMENTS, workloads.deployment("web", pods))
    if budget:
        await kube.create(BUDGETS, workloads.budget("web", maxUnavailable=1))
    # The same pods move from each node to the next, and the peers take turns.
    for peer, drain in [("Offramp", offramp), ("floor", floor), ("kubectl", kubectl)] * runs:
        await stage.until(pods_on(node.name), lambda seen: sum(p.ready for p in seen) == pods)
        await stage.until(ALL_BUDGETS, lambda seen: all(b.allowed for b in seen))
        (spare,) = await stage.workers(1)
        cordoned = await stage.expect(named(node.name), lambda seen: seen[0].cordoned)
        empty = await stage.expect(pods_on(node.name), lambda seen: not seen)
        await asyncio.sleep(1)
        await drain(node)
        figures.add(peer, await empty - await cordoned)
        await stage.scrap(node)
        node = spare
    await kube.delete(BUDGETS, "web", "default")
    await kube.delete(workloads.DEPLOYMENTS, "web", "default")
    await stage.until(ours, lambda seen: not seen)
    await stage.scrap(node)
