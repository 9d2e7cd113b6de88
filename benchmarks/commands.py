"""How soon the command answers."""

from benchmarks.figures import Figures
from benchmarks.stage import Stage, blocked


async def start_up(stage: Stage, figures: Figures, runs: int) -> None:
    (node,) = await stage.wedged(1)
    (removal,) = await stage.remove(node)
    await blocked(removal)
    for _ in range(3 * runs):
        figures.add("`offramp --help`", await stage.cli("--help"))
        figures.add("`offramp status NODE`", await stage.cli("status", node.name))
    await stage.unwedge(node)
    await stage.finished(removal)
    figures.at_most("`--help`", figures["`offramp --help`"], 0.3, "s")
    figures.at_most("`status`", figures["`offramp status NODE`"], 0.5, "s")
