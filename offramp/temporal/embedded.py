"""The embedded Temporal server and Offramp service, started on demand for each cluster.

All coordination is by files in a folder that only this user can read:

    service.lock   held by the service while it runs
    users.lock     shared by commands; the service stops only when it can lock this exclusively
    launch.json    the settings that the last operation was started with
    address.json   where the running server listens
    open           exists if there may be operations to resume
    key, grants/   what the service checks before it acts; see worker/embedded_auth.py
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from offramp.host import programs
from offramp.host.folders import make_private, require_room, state_folder, write_whole
from offramp.host.locks import is_held, locked
from offramp.host.processes import last_lines, module_command, start_detached
from offramp.model.base import Model, digest
from offramp.model.config import Config
from offramp.model.errors import OfframpError, Refused


class Launch(Model):
    cluster_uid: str
    config: Config
    file: Path | None = None
    kubeconfigs: str
    release: str = "0.1.0"
    """Offramp's version, so that an older service is replaced. Release 0.1 stored none."""


class Address(Model):
    pid: int
    port: int
    ui_port: int
    ready: bool = False


class Embedded:
    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self.folder = state_folder() / cluster
        self.service_lock = self.folder / "service.lock"
        self.users_lock = self.folder / "users.lock"
        self.open_marker = self.folder / "open"
        self.grants = self.folder / "grants"
        self.log = self.folder / "worker.log"

    @staticmethod
    def all() -> list["Embedded"]:
        return [Embedded(path.parent.name) for path in state_folder().glob("*/launch.json")]

    @property
    def launch(self) -> Launch | None:
        with contextlib.suppress(FileNotFoundError):
            return Launch.model_validate_json((self.folder / "launch.json").read_text())
        return None

    @property
    def address(self) -> Address | None:
        with contextlib.suppress(FileNotFoundError):
            return Address.model_validate_json((self.folder / "address.json").read_text())
        return None

    def publish(self, address: Address) -> None:
        write_whole(self.folder / "address.json", address.model_dump_json())

    def withdraw(self) -> None:
        """Deletes the published address, which works even if the disk is full."""
        (self.folder / "address.json").unlink(missing_ok=True)

    def grant(self, workflow_id: str, first_run: str) -> None:
        write_whole(make_private(self.grants) / digest(workflow_id), f"{first_run} {workflow_id}")

    def is_granted(self, workflow_id: str, first_run: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return (self.grants / digest(workflow_id)).read_text() == f"{first_run} {workflow_id}"
        return False

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        require_room(self.folder)
        make_private(state_folder())
        async with locked(make_private(self.folder) / self.users_lock.name, shared=True):
            yield

    async def ensure_running(self, launch: Launch | None) -> Address:
        """Restarts the service if the settings have changed. Operations keep their progress."""
        async with locked(self.folder / "start.lock"):
            if launch and launch != (before := self.launch):
                other_cluster = before and before.cluster_uid != launch.cluster_uid
                if other_cluster and self.open_marker.exists():
                    raise Refused(
                        f"another cluster named {self.cluster} has operations open",
                        f"Give this one another name in offramp.yaml; or, if that cluster no "
                        f"longer exists, delete {self.folder}.",
                    )
                await self._stop()
                write_whole(self.folder / "launch.json", launch.model_dump_json())
            return await self._start()

    async def _stop(self) -> None:
        if is_held(self.service_lock):
            os.kill((await self._start()).pid, signal.SIGTERM)
            while is_held(self.service_lock):
                await asyncio.sleep(0.05)

    async def _start(self) -> Address:
        process = None
        while True:
            require_room(self.folder)
            held, address = is_held(self.service_lock), self.address
            if held and address and address.ready:
                return address
            if not held and process is None:
                await programs.provide(programs.TEMPORAL)
                if address:
                    self.publish(address.but(ready=False))
                command = module_command("worker", "--embedded", self.cluster)
                process = start_detached(command, self.log)
            elif process and process.poll() is not None:
                cause = f"the embedded Temporal did not start: {last_lines(self.log, 1)}"
                raise OfframpError(cause, f"See {self.log}.")
            await asyncio.sleep(0.05)
