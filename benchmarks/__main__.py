"""Runs the benchmarks, and prints each one's figures as Markdown."""

import argparse
import asyncio
import itertools
import os
import platform
from dataclasses import replace

from benchmarks import (
    clusters,
    commands,
    control_plane,
    drains,
    fleet,
    largest,
    many_clusters,
    reactions,
    reboots,
    waiting,
)
from benchmarks.figures import Figures
from benchmarks.real import rounds
from benchmarks.stage import staged
from offramp.lab.infrastructure import Shape

# In a real cluster, kubelets and replicas have cores of their own. Here they would take ours.
_ONE = Shape(control_planes=1, workers=0, heartbeat_seconds=60)
_THREE = replace(_ONE, control_planes=3, audit=True)
_HUGE = replace(_ONE, heartbeat_seconds=600)
BENCHMARKS = {
    "reboot-12": (_ONE, reboots.twelve_workers),
    "reboot-12-tight": (_ONE, reboots.under_tight_budgets),
    "reboot-100": (_ONE, reboots.a_hundred_workers),
    "drain": (_ONE, drains.full_node),
    "budget": (_ONE, drains.behind_a_budget),
    "steering": (_ONE, reactions.steering),
    "failover": (_ONE, reactions.failover),
    "commands": (_ONE, commands.start_up),
    "actions": (_ONE, waiting.one_blocked_drain),
    "clusters": (_ONE, clusters.idle_clusters),
    "many-clusters": (_ONE, many_clusters.many_clusters),
    "fleet": (_ONE, fleet.scale_down),
    "blocked": (replace(_ONE, audit=True), waiting.blocked_drains),
    "largest": (_HUGE, largest.largest),
    "own-time": (_THREE, reboots.own_time),
    "drain-under-load": (_THREE, drains.full_node_under_load),
    "leader": (_THREE, control_plane.leader_leaves),
    "leader-beside-drains": (_THREE, waiting.removal_beside_drains),
}


async def run(names: list[str], runs: int) -> None:
    for shape, sharing in itertools.groupby(names, key=lambda name: BENCHMARKS[name][0]):
        async with staged(shape) as stage:
            for name in sharing:
                await BENCHMARKS[name][1](stage, figures := Figures(), runs)
                print(f"\n## {name}\n\n{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = f"default: {' '.join(BENCHMARKS)}; on the real bed: {' '.join(rounds.NAMES)}"
    parser.add_argument("names", nargs="*", help=names)
    parser.add_argument("--runs", type=int, default=3, help="of each measurement; default: 3")
    given, known = parser.parse_args(), [*BENCHMARKS, *rounds.NAMES]
    if unknown := set(given.names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)}; use {', '.join(known)}")
    if given.runs < 1:
        parser.error("--runs must be at least 1")
    real = [name for name in rounds.NAMES if name in given.names]
    if real and (why := rounds.why_they_cannot_run(real)):
        parser.error(why)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if real:  # These come first, because a lab replaces this process's environment.
        print(f"\n## {', '.join(real)}\n\n{rounds.compare(real, given.runs)}", flush=True)
    asyncio.run(
        run([name for name in BENCHMARKS if name in (given.names or BENCHMARKS)], given.runs)
    )


main()
