"""How soon the command answers."""

import sys

from benchmarks.figures import Figures
from benchmarks.stage import Stage, blocked

_IMPORT = "import gc; gc.disable(); import temporalio.client; gc.freeze()"


async def start_up(stage: Stage, figures: Figures, runs: int) -> None:
    (node,) = await stage.wedged(1)
    (removal,) = await stage.remove(node)
    await blocked(removal)
    for _ in range(3 * runs):
        figures.add("`offramp --help`", await stage.cli("--help"))
        figures.add("`offramp status NODE`", await stage.cli("status", node.name))
        figures.add("Importing Temporal's client", await stage.run(sys.executable, "-c", _IMPORT))
    await stage.unwedge(node)
    await stage.finished(removal)
    figures.at_most("`--help`", figures["`offramp --help`"], 0.3, "s")
    figures.at_most("`status`", figures["`offramp status NODE`"], 0.5, "s")
