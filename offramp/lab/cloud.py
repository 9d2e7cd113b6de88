"""The lab's fake cloud, which answers the provider requests that machines.py forwards."""

import asyncio
import json
import logging
import math
import re
import secrets
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from offramp.distributions.kubeadm.objects import cluster_settings
from offramp.kube.nodes import read_node
from offramp.kube.resources import NODES
from offramp.lab.fleet import Fleet
from offramp.lab.infrastructure import Infrastructure, until
from offramp.lab.machine import Machine
from offramp.local.programs import KUBERNETES_VERSIONS
from offramp.model.base import Json
from offramp.model.errors import OfframpError
from offramp.model.kubernetes import Role

REBOOT_SECONDS = "lab.offramp.dev/reboot-seconds"
"""On a Node: how long its machine stays down. Or `never`, or `ignore` to make it stay up."""
NEEDS_REBOOT = "lab.offramp.dev/needs-reboot"
"""On a Node: `true` until it has rebooted, `always`, or `unknown`."""
_ACTIONS = (
    "create",
    "destroy",
    "status",
    "reboot",
    "needsReboot",
    "upgrade",
    "powerOff",
    "powerOn",
)
_QUICK_SECONDS, _NOTICED_SECONDS = 1.0, 5.0


class Cloud:
    def __init__(self, infra: Infrastructure, fleet: Fleet) -> None:
        self._infra = infra
        self._fleet = fleet
        self._token = secrets.token_hex(16)
        self._booting: dict[str, asyncio.Task[None]] = {}
        self.calls: list[Json] = []
        self.boot: Callable[[Machine], Awaitable[None]] = fleet.boot
        """Tests replace this to simulate a machine image that does not boot."""

    def provider(self) -> Json:
        program = [sys.executable, "-IS", str(Path(__file__).with_name("machines.py"))]
        command = [*program, str(self._infra.folder / "cloud.json")]
        return {"type": "command"} | {action: list(command) for action in _ACTIONS}

    def booting(self, machine: Machine) -> asyncio.Task[None] | None:
        task = self._booting.get(machine.name)
        return None if task is None or task.done() else task

    async def run(self) -> None:
        server = await asyncio.start_server(self._on_connect, self._infra.address, 0, backlog=1024)
        host, port = server.sockets[0].getsockname()
        endpoint = {"host": host, "port": port, "token": self._token}
        (self._infra.folder / "cloud.json").write_text(json.dumps(endpoint))
        try:
            await asyncio.Event().wait()
        finally:
            server.close()
            for task in self._booting.values():
                task.cancel()

    async def answer(self, request: Json) -> tuple[int, Json]:
        """Returns the provider command's exit status and output."""
        name, machine = request["node"], self._fleet.machines.get(request["node"])
        if machine and request["providerID"] not in ("", machine.provider_id):
            machine = None
        if request["action"] in ("create", "upgrade"):
            version = request["version"].partition("+")[0]
            if version not in ("", *KUBERNETES_VERSIONS):
                return 1, {"message": f"the lab has only {' and '.join(KUBERNETES_VERSIONS)}"}
        if request["action"] == "upgrade" and machine:
            await self._fleet.upgrade(machine, version)
            return 0, {}
        if request["action"] == "create":
            if machine is None:
                role = Role(request["role"])
                machine = self._fleet.make(name, role, request["version"], request["zone"])
                # As with kubeadm, a joining machine takes this version from the cluster.
                kubeadm = await cluster_settings(self._infra.kube) or {}
                machine.server_version = kubeadm.get("kubernetesVersion", machine.version)
                self._booting[name] = asyncio.create_task(self._boot(machine, self.boot))
            return 0, {"providerID": machine.provider_id}
        if request["action"] not in ("destroy", "status"):
            if machine is None:
                return 1, {"message": f"the lab has no machine {name}"}
            return await self._power(request["action"], machine)
        if request["action"] == "destroy" and machine:
            if booting := self._booting.pop(name, None):
                booting.cancel()
            await self._fleet.destroy(machine)
            machine = None
        return 0, {"state": "absent" if machine is None else "off" if machine.is_off else "running"}

    async def _power(self, action: str, machine: Machine) -> tuple[int, Json]:
        if action == "powerOff":
            if booting := self._booting.pop(machine.name, None):
                booting.cancel()
            keeps_api = machine.role is Role.WORKER or len(self._fleet.in_service) > 2
            await self._fleet.power_off(machine, noticed=keeps_api)
            return 0, {}
        is_booting = self.booting(machine) is not None
        if action == "powerOn":
            if machine.is_off and not is_booting:
                self._booting[machine.name] = asyncio.create_task(
                    self._boot(machine, self._fleet.power_on)
                )
            return 0, {}
        node = await until("its Node", lambda: read_node(self._infra.kube, machine.name))
        annotations = node.annotations if node else {}
        if action == "needsReboot":
            need = annotations.get(NEEDS_REBOOT)
            return (127, {}) if need == "unknown" else (0, {"needed": need in ("true", "always")})
        if (downtime := annotations.get(REBOOT_SECONDS, str(_QUICK_SECONDS))) == "ignore":
            return 0, {}
        if downtime != "never" and not re.fullmatch(r"[0-9]+(\.[0-9]+)?", downtime):
            return 1, {"message": f"{REBOOT_SECONDS} must be a number, never or ignore"}
        if annotations.get(NEEDS_REBOOT) == "true":
            patch = {"metadata": {"annotations": {NEEDS_REBOOT: None}}}
            await self._infra.kube.patch(NODES, machine.name, patch)
        if not is_booting:
            reboot = partial(self._reboot, math.inf if downtime == "never" else float(downtime))
            self._booting[machine.name] = asyncio.create_task(self._boot(machine, reboot))
        return 0, {}

    async def _reboot(self, seconds: float, machine: Machine) -> None:
        """A quick reboot never shows as NotReady, as on real machines."""
        await self._fleet.power_off(machine, noticed=seconds >= _NOTICED_SECONDS)
        if seconds != math.inf:
            await asyncio.sleep(seconds)
            await self._fleet.power_on(machine)

    async def _boot(self, machine: Machine, how: Callable[[Machine], Awaitable[None]]) -> None:
        try:
            await how(machine)
        except OfframpError as error:
            logging.getLogger(__name__).warning("%s did not boot: %s", machine.name, error)

    async def _on_connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if secrets.compare_digest((await reader.readline()).strip(), self._token.encode()):
                self.calls.append(request := json.loads(await reader.readline()))
                writer.write(json.dumps(await self.answer(request)).encode())
        finally:
            writer.close()
