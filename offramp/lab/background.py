"""The process behind `offramp lab up`."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import AsyncExitStack

from offramp.lab.flavour import Flavour
from offramp.lab.infrastructure import Shape
from offramp.lab.lab import Lab
from offramp.local.folders import make_private, state_folder, write_whole
from offramp.local.locks import locked
from offramp.model.errors import OfframpError

# No cluster name starts with an underscore, so this cannot be an embedded Temporal's folder.
HOME = state_folder() / "_lab"
DATA, LOCK, LOG, READY = HOME / "data", HOME / "lock", HOME / "lab.log", HOME / "ready.json"
PID = HOME / "pid"


async def _serve(shape: Shape, worker: bool, clusters: int) -> None:
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    write_whole(PID, str(os.getpid()))
    async with locked(LOCK):
        shutil.rmtree(DATA, ignore_errors=True)
        try:
            async with AsyncExitStack() as cleanup:
                labs = [lab := await cleanup.enter_async_context(Lab.running(DATA, shape))]
                while len(labs) < clusters:
                    another = Lab.running(DATA / f"lab-{len(labs) + 1}", shape, labs[-1])
                    labs.append(await cleanup.enter_async_context(another))
                files = make_private(DATA / "clusters")
                for each in labs:
                    shutil.copy(each.config_file, files / f"{each.name}.yaml")
                if worker:
                    lab.start_worker(*(f"--config={each.config_file}" for each in labs))
                exports = lab.shell_exports() | {"LAB_CLUSTERS": str(files)}
                write_whole(READY, json.dumps({"exports": exports, "ui": lab.ui}))
                await asyncio.Event().wait()
        finally:
            READY.unlink(missing_ok=True)


if __name__ == "__main__":
    control_planes, workers, version, flavour, worker, clusters = sys.argv[1:]
    try:
        shape = Shape(int(control_planes), int(workers), version, Flavour(flavour))
        asyncio.run(_serve(shape, worker == "True", int(clusters)))
    except OfframpError as error:
        sys.exit(str(error))
    except asyncio.CancelledError:
        pass
