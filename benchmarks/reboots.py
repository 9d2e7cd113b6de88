"""Rebooting every worker under four workloads with budgets: Offramp, kubectl and a lower bound."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.processor import cpu_per_node, own_cpu
from benchmarks.stage import Stage, each
from offramp.kube import parse
from offramp.kube.pods import ALL_BUDGETS
from offramp.kube.resources import BUDGETS, NODES, PODS
from offramp.kube.watch import Scope
from offramp.lab import workloads
from offramp.lab.cloud import REBOOT_SECONDS
from offramp.lab.machine import Machine
from offramp.model.kubernetes import Pod, Role

_SCRIPT = Path(__file__).with_name("reboot_by_hand.sh")
_APPS = ("api", "cache", "queue", "web")
_OURS = Scope(PODS, parse.pod, "default")
_DOWN_SECONDS = 3

Peer = Callable[[Stage, Sequence[Machine], int], Awaitable[object]]


@dataclass(frozen=True)
class Case:
    workers: int
    at_once: int
    replicas: int
    may_lose: int
    """Of each workload's replicas."""

    def lower_bound(self, pod_seconds: float) -> float:
        """No way of doing it is faster, even one that itself takes no time.

        A node is out while its pods stop and while it reboots, and only so many may be out. Also,
        every pod moves at least once, and uses up its budget until its replacement has started.
        """
        by_nodes = math.ceil(self.workers / self.at_once) * (pod_seconds + _DOWN_SECONDS)
        return max(by_nodes, math.ceil(self.replicas / self.may_lose) * pod_seconds)


async def twelve_workers(stage: Stage, figures: Figures, runs: int) -> None:
    case = Case(workers=12, at_once=4, replicas=12, may_lose=3)
    await _compare(stage, figures, runs, case, {"Offramp": _offramp, "kubectl": _kubectl})
    figures.at_least("kubectl / Offramp", figures["kubectl"] / figures["Offramp"], 1)


async def under_tight_budgets(stage: Stage, figures: Figures, runs: int) -> None:
    case = Case(workers=12, at_once=4, replicas=9, may_lose=1)
    await _compare(stage, figures, runs, case, {"Offramp": _offramp, "kubectl": _kubectl})
    figures.at_least("kubectl / Offramp", figures["kubectl"] / figures["Offramp"], 4.5)


async def a_hundred_workers(stage: Stage, figures: Figures, runs: int) -> None:
    case = Case(workers=100, at_once=10, replicas=100, may_lose=25)
    await _compare(stage, figures, runs, case, {"Offramp": _offramp})
    figures.at_most("CPU per node", own_cpu(figures, "Offramp"), 0.5, "s")


async def own_time(stage: Stage, figures: Figures, runs: int) -> None:
    """An empty node has nothing to drain, so all but the machine's own time is Offramp's."""
    (worker,) = await stage.workers(1)
    control_plane = stage.lab.fleet.control_plane
    await _set_downtime(stage, [worker, *control_plane])
    await _offramp(stage, [worker], 1)  # A service builds its parsers when it first needs them.
    for _ in range(runs):
        for machine in (worker, await stage.lab.fleet.leader()):
            await asyncio.sleep(_DOWN_SECONDS)
            host = asyncio.create_task(_time_on_host(stage, machine))
            began = time.monotonic()
            await _offramp(stage, [machine], 1)
            took = time.monotonic() - began
            who = "a worker node" if machine.role is Role.WORKER else "the etcd leader"
            figures.add(f"Offramp's own time, {who}", took - await host)
    await stage.scrap(worker)
    for who, limit in (("a worker node", 0.6), ("the etcd leader", 3)):
        figures.at_most(who.capitalize(), figures[f"Offramp's own time, {who}"], limit, "s")


async def _compare(
    stage: Stage, figures: Figures, runs: int, case: Case, peers: dict[str, Peer]
) -> None:
    kube, size, total = stage.lab.kube, case.workers, case.replicas * len(_APPS)
    machines = await stage.workers(size)
    await _set_downtime(stage, machines)
    figures.add("Lower bound", case.lower_bound(stage.lab.shape.pod_seconds))
    for name, peer in [*peers.items()] * runs:
        for app in _APPS:  # They are made anew, so that each peer finds them evenly spread.
            await kube.create(workloads.DEPLOYMENTS, workloads.deployment(app, case.replicas))
            await kube.create(BUDGETS, workloads.budget(app, maxUnavailable=case.may_lose))
        await stage.until(ALL_BUDGETS, lambda seen: sum(b.healthy for b in seen) == total)
        reboots, pods = Counter({m.name: m.reboots for m in machines}), set[str]()

        def note(pod: Pod, pods: set[str] = pods) -> bool:
            pods.add(pod.uid)
            return False

        await stage.until(_OURS, lambda seen: [note(pod) for pod in seen])
        counting = stage.watches.listen(_OURS, asyncio.Event(), note)
        with counting, cpu_per_node(stage, figures, size, name):
            began = time.monotonic()
            await peer(stage, machines, case.at_once)
            figures.add(name, time.monotonic() - began)
        assert all(m.reboots == reboots[m.name] + 1 for m in machines), "each reboots once"
        figures.add(f"Moves of each pod, {name}", len(pods) / total - 1, "")
        for app in _APPS:
            await kube.delete(BUDGETS, app, "default")
            await kube.delete(workloads.DEPLOYMENTS, app, "default")
        await stage.until(_OURS, lambda seen: not seen)
    await each(stage.scrap, machines)


async def _offramp(stage: Stage, machines: Sequence[Machine], at_once: int) -> None:
    names = [machine.name for machine in machines]
    if len(names) == 1:
        plan = await stage.offramp.plan_reboot(names)
    else:
        plan = await stage.offramp.plan_reboot(names, max_unavailable=at_once)
    await stage.finished(*await stage.offramp.maintain(plan))


async def _kubectl(stage: Stage, machines: Sequence[Machine], at_once: int) -> None:
    python, _, provider, cloud = stage.lab.cloud.provider()["reboot"]
    env = {"PYTHON": python, "PROVIDER": provider, "CLOUD": cloud}
    shares = [[machine.name for machine in machines[loop::at_once]] for loop in range(at_once)]
    await asyncio.gather(*(stage.run("sh", _SCRIPT, *names, **env) for names in shares))


async def _set_downtime(stage: Stage, machines: Sequence[Machine]) -> None:
    patch = {"metadata": {"annotations": {REBOOT_SECONDS: str(_DOWN_SECONDS)}}}
    await each(lambda machine: stage.lab.kube.patch(NODES, machine.name, patch), machines)


async def _time_on_host(stage: Stage, machine: Machine) -> float:
    """From the provider's `reboot` until the lab has started everything on the machine again."""
    while not (booting := stage.lab.cloud.booting(machine)):
        await asyncio.sleep(0.005)
    began = time.monotonic()
    await booting
    return time.monotonic() - began
