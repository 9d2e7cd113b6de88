"""The lab's fake cloud, which answers the provider requests that machines.py forwards."""

import asyncio
import json
import logging
import secrets
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from offramp.host.programs import KUBERNETES_VERSIONS
from offramp.lab.fleet import Fleet
from offramp.lab.infrastructure import Infrastructure
from offramp.lab.machine import Machine
from offramp.model.base import Json
from offramp.model.errors import OfframpError
from offramp.model.kubernetes import Role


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
        return {"type": "command", "create": command, "destroy": command, "status": command}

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
        if request["action"] == "create":
            if request["version"].partition("+")[0] not in ("", *KUBERNETES_VERSIONS):
                return 1, {"message": f"the lab has only {' and '.join(KUBERNETES_VERSIONS)}"}
            if machine is None:
                role = Role(request["role"])
                machine = self._fleet.make(name, role, request["version"], request["zone"])
                self._booting[name] = asyncio.create_task(self._boot(machine))
            return 0, {"providerID": machine.provider_id}
        if request["action"] == "destroy" and machine:
            if booting := self._booting.pop(name, None):
                booting.cancel()
            await self._fleet.destroy(machine)
            machine = None
        return 0, {"state": "absent" if machine is None else "off" if machine.is_off else "running"}

    async def _boot(self, machine: Machine) -> None:
        try:
            await self.boot(machine)
        except OfframpError as error:
            logging.getLogger(__name__).warning("%s did not boot: %s", machine.name, error)

    async def _on_connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if secrets.compare_digest((await reader.readline()).strip(), self._token.encode()):
                self.calls.append(request := json.loads(await reader.readline()))
                writer.write(json.dumps(await self.answer(request)).encode())
        finally:
            writer.close()
