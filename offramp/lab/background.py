"""The process behind `offramp lab up`."""

import asyncio
import json
import os
import shutil
import signal
import sys

from offramp.lab.flavour import Flavour
from offramp.lab.infrastructure import Shape
from offramp.lab.lab import Lab
from offramp.local.folders import state_folder, write_whole
from offramp.local.locks import locked
from offramp.model.errors import OfframpError

# No cluster name starts with an underscore, so this cannot be an embedded Temporal's folder.
HOME = state_folder() / "_lab"
DATA, LOCK, LOG, READY = HOME / "data", HOME / "lock", HOME / "lab.log", HOME / "ready.json"
PID = HOME / "pid"


async def _serve(shape: Shape, worker: bool) -> None:
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    write_whole(PID, str(os.getpid()))
    async with locked(LOCK):
        shutil.rmtree(DATA, ignore_errors=True)
        try:
            async with Lab.running(DATA, shape) as lab:
                if worker:
                    lab.start_worker()
                write_whole(READY, json.dumps({"exports": lab.shell_exports(), "ui": lab.ui}))
                await asyncio.Event().wait()
        finally:
            READY.unlink(missing_ok=True)


if __name__ == "__main__":
    control_planes, workers, version, flavour, worker = sys.argv[1:]
    try:
        shape = Shape(int(control_planes), int(workers), version, Flavour(flavour))
        asyncio.run(_serve(shape, worker == "True"))
    except OfframpError as error:
        sys.exit(str(error))
    except asyncio.CancelledError:
        pass
