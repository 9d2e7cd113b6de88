"""A lab with a running service, the things to put on it, and a stopwatch that watches it."""

import asyncio
import itertools
import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import aiohttp
from temporalio.client import Client

from offramp.client import Offramp, Operation
from offramp.kube import parse
from offramp.kube.nodes import ALL_NODES
from offramp.kube.pods import ALL_BUDGETS
from offramp.kube.resources import BUDGETS, NODES, PODS
from offramp.kube.watch import Scope, Watches
from offramp.lab import workloads
from offramp.lab.infrastructure import Shape
from offramp.lab.lab import Lab
from offramp.lab.machine import Machine
from offramp.local.processes import ChildProcess, module_command
from offramp.model.kubernetes import Node, Role
from offramp.temporal.connection import connect

T = TypeVar("T")

_AT_ONCE = 16
_CALLS = r'^temporal_(?:long_)?request_total\{.*operation="(\w+)".*\} (\d+)$'


class Stage:
    worker: ChildProcess

    def __init__(self, lab: Lab, offramp: Offramp, temporal: Client) -> None:
        self.lab, self.offramp, self.temporal = lab, offramp, temporal
        self.watches = Watches(lab.kube)
        self._numbers = itertools.count(1000)

    async def start_worker(self, *arguments: str, clusters: int = 1) -> ChildProcess:
        log = self.lab.folder / f"{self.name('service')}.log"
        worker = self.lab.start_worker(*arguments, log=log)
        while log.read_text().count('"serving"') < clusters:
            assert worker.alive, log.read_text()
            await asyncio.sleep(0.05)
        return worker

    async def calls(self, metrics_port: int) -> Counter[str]:
        """How often the service has called each of Temporal's methods, by its own metrics."""
        url = f"http://127.0.0.1:{metrics_port}/metrics"
        async with aiohttp.request("GET", url) as response:
            text = await response.text()
        calls = Counter[str]()
        for name, number in re.findall(_CALLS, text, re.MULTILINE):
            calls[name] += int(number)
        return calls

    def name(self, kind: str) -> str:
        return f"{kind}-{next(self._numbers)}"

    async def workers(self, count: int, pods_each: int = 0) -> list[Machine]:
        """Their pods have no controller, and carry their node's name as the label `app`."""
        fleet, kube = self.lab.fleet, self.lab.kube
        machines = [fleet.make(self.name("worker"), Role.WORKER) for _ in range(count)]

        async def fill(machine: Machine) -> None:
            for number in range(pods_each):
                pod = workloads.pod_template(machine.name, nodeName=machine.name)
                pod["metadata"] |= {"name": f"{machine.name}-{number}", "namespace": "default"}
                await kube.create(PODS, pod)

        await each(fleet.boot, machines)
        await each(fill, machines)
        while pods_each and await kube.items(PODS, fieldSelector="status.phase=Pending"):
            await asyncio.sleep(0.25)
        await self.until(
            ALL_NODES, lambda nodes: not any("not-ready" in str(n.taints) for n in nodes)
        )
        return machines

    async def wedged(self, count: int, per_budget: int = 1) -> list[Machine]:
        """Workers with one pod each, under budgets that allow nothing and have a node's name."""
        machines, budgets = await self.workers(count, pods_each=1), []
        for start in range(0, count, per_budget):
            names = [machine.name for machine in machines[start : start + per_budget]]
            selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": names}]}
            budgets.append(workloads.budget(names[0], minAvailable=len(names), selector=selector))
        await each(lambda budget: self.lab.kube.create(BUDGETS, budget), budgets)
        ours = {f"default/{machine.name}" for machine in machines}
        await self.until(
            ALL_BUDGETS, lambda seen: sum(b.healthy for b in seen if b.key in ours) == count
        )
        return machines

    async def unwedge(self, machine: Machine) -> None:
        await self.lab.kube.delete(BUDGETS, machine.name, "default")

    async def scrap(self, machine: Machine) -> None:
        await self.lab.fleet.destroy(machine)
        await self.lab.kube.delete(NODES, machine.name)

    async def remove(self, *machines: Machine) -> list[Operation]:
        names = [machine.name for machine in machines]
        plan = await self.offramp.plan_removal(names, max_unavailable="100%")
        return await self.offramp.remove(plan)

    async def finished(self, operation: Operation) -> None:
        """Raises unless it succeeds. One long poll, so that looking costs the lab nothing."""
        await self.temporal.get_workflow_handle(operation.workflow_id).result()

    async def run(self, *command: object, **env: str) -> float:
        """Seconds that a program took, from its start to its exit."""
        began = time.monotonic()
        ran = await asyncio.to_thread(
            subprocess.run,
            list(map(str, command)),
            env=self.lab.environment() | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, f"{command}: {ran.stdout[-2000:]} {ran.stderr[-2000:]}"
        return time.monotonic() - began

    async def cli(self, *words: object, **env: str) -> float:
        return await self.run(*module_command("offramp", *words), **env)

    async def until(self, scope: Scope[T], holds: Callable[[list[T]], object]) -> float:
        """The moment at which a watch first shows it."""
        with self.watches.listen(scope, changed := asyncio.Event()) as mirror:
            while not holds(await mirror.items()):
                await changed.wait()
                changed.clear()
        return time.monotonic()

    async def expect(self, scope: Scope[T], holds: Callable[[list[T]], object]) -> Awaitable[float]:
        """`until`, with its watch already open when this returns."""
        await self.until(scope, lambda _: True)
        return asyncio.create_task(self.until(scope, holds))


@asynccontextmanager
async def staged(shape: Shape) -> AsyncIterator[Stage]:
    with TemporaryDirectory(prefix="offramp-bench-") as folder:
        async with Lab.running(Path(folder), shape) as lab:
            sealed = lab.environment()  # Nothing in this process may lead to a real cluster.
            os.environ.clear()
            os.environ.update(sealed, XDG_STATE_HOME=f"{folder}/state")
            async with Offramp.open() as offramp:
                stage = Stage(lab, offramp, await connect({"target_host": lab.temporal_address}))
                stage.worker = await stage.start_worker()
                try:
                    yield stage
                finally:
                    await stage.watches.close()


def named(name: str) -> Scope[Node]:
    return Scope(NODES, parse.node, fields=f"metadata.name={name}")


async def each(work: Callable[[T], Awaitable[object]], things: Sequence[T]) -> None:
    queue = iter(things)

    async def lane() -> None:
        for thing in queue:
            await work(thing)

    await asyncio.gather(*(lane() for _ in range(_AT_ONCE)))


async def blocked(operation: Operation) -> None:
    while not (await operation.status()).blockers:
        await asyncio.sleep(0.1)
