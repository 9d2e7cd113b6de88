"""The least that a drain can be: cordon, evict concurrently, and try again when a budget allows.

It checks nothing and records nothing. It runs as a process of its own, like its peers.
"""

import asyncio
import sys
from pathlib import Path

from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.kube.pods import ALL_BUDGETS, evict, pods_on
from offramp.kube.resources import NODES
from offramp.kube.watch import Watches
from offramp.model.kubernetes import Pod
from offramp.rules.drain.eviction import EvictionOutcome, EvictionResponse

_AT_ONCE = 16  # With no bound it is slower, for each eviction then costs a TLS handshake.


async def drain(kubeconfig: Path, node: str) -> None:
    kube, changed = Kube(Kubeconfig(kubeconfig)), asyncio.Event()
    watches, slots = Watches(kube), asyncio.Semaphore(_AT_ONCE)

    async def evict_in_turn(pod: Pod) -> EvictionResponse:
        async with slots:
            return await evict(kube, pod)

    with watches.listen(ALL_BUDGETS, changed) as budgets:
        await budgets.items()
        pods = await pods_on(node).fetch(kube)
        await kube.patch(NODES, node, {"spec": {"unschedulable": True}})
        while pods:
            changed.clear()
            allowed = min((budget.allowed for budget in await budgets.items()), default=len(pods))
            answers = await asyncio.gather(*(evict_in_turn(pod) for pod in pods[:allowed]))
            refused = [
                p
                for p, a in zip(pods, answers, strict=False)
                if a.outcome != EvictionOutcome.LEAVING
            ]
            if pods := refused + pods[allowed:]:
                await changed.wait()
    await watches.close()
    await kube.close()


if __name__ == "__main__":
    asyncio.run(drain(Path(sys.argv[1]), sys.argv[2]))
