"""The `lab` commands."""

import asyncio
import json
import os
import re
import shlex
import shutil
import signal

from offramp.lab import background
from offramp.lab.background import DATA, HOME, LOCK, LOG, PID, READY
from offramp.lab.flavour import Flavour
from offramp.lab.lab import install
from offramp.lab.machines import ask
from offramp.local.folders import make_private
from offramp.local.locks import is_held
from offramp.local.processes import last_lines, module_command, start_detached
from offramp.model.errors import BadInput, OfframpError
from offramp.model.wording import count

_FLAVOURS = list(Flavour)


async def up(
    control_planes: int, workers: int, version: str, flavour: str, worker: bool, clusters: int
) -> None:
    version, flavour = "v" + version.lstrip("v"), flavour.lower()
    if flavour not in _FLAVOURS:
        raise BadInput(f"the lab has no flavour {flavour}", f"Use {', '.join(_FLAVOURS)}.")
    if is_held(LOCK):
        raise BadInput("a lab is up already", "Use it, or first: offramp lab down")
    await install(version)
    make_private(HOME)
    for stale in (READY, LOG):
        stale.unlink(missing_ok=True)
    machines = count(control_planes, "control-plane machine")
    times = f", {clusters} times" if clusters > 1 else ""
    print(f"Starting {machines} and {count(workers, 'worker')}{times}...")
    command = module_command(
        background.__name__, control_planes, workers, version, flavour, worker, clusters
    )
    process = start_detached(command, LOG)
    try:
        while not READY.exists():
            if process.poll() is not None:
                cause = f"the lab did not start: {last_lines(LOG, 1)}"
                raise OfframpError(cause, f"Its logs are in {HOME}.")
            await asyncio.sleep(0.1)
    except asyncio.CancelledError:
        process.kill()
        raise
    print(f"The lab is up. Temporal UI: {json.loads(READY.read_text())['ui']}")
    print('  Point this shell at it:  eval "$(offramp lab env)"')
    print("  Stop it:                 offramp lab down")


def _require_lab() -> None:
    if not (is_held(LOCK) and READY.exists()):
        raise OfframpError("no lab is up", "Start one: offramp lab up")


async def power(command: str, machine: str) -> None:
    _require_lab()
    action = {"stop": "powerOff", "start": "powerOn", "reboot": "reboot"}[command]
    request = json.dumps({"action": action, "node": machine, "providerID": ""}) + "\n"
    status, answer = ask(str(DATA / "cloud.json"), request)
    if status:
        raise BadInput(str(answer["message"]), "See: kubectl get nodes")
    print(f"{machine} is {'off' if command == 'stop' else 'starting'}.")


async def env() -> None:
    _require_lab()
    exports = json.loads(READY.read_text())["exports"]
    # The settings for a real Temporal or etcd, such as certificates, would fail on the lab's.
    foreign = {name for name in os.environ if re.fullmatch(r"(TEMPORAL|ETCDCTL)_\w+", name)}
    foreign |= {"TEMPORAL_API_KEY", "TEMPORAL_NAMESPACE", "TEMPORAL_PROFILE", "TEMPORAL_TLS"}
    print("unset", *sorted(foreign - exports.keys()))
    for name, value in exports.items():
        print(f"export {name}={shlex.quote(value)}")
    print(f'export PATH={shlex.quote(str(DATA / "bin"))}:"$PATH"')


async def down() -> None:
    was_up = is_held(LOCK)
    if was_up:
        os.kill(int(PID.read_text()), signal.SIGTERM)
    while is_held(LOCK):
        await asyncio.sleep(0.1)
    shutil.rmtree(HOME, ignore_errors=True)
    print("The lab is down, and its data deleted." if was_up else "No lab is up.")
