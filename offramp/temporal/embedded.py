"""The embedded Temporal server and Offramp service, started on demand for each cluster.

All coordination is by files in a folder that only this user can read:

    service.lock   held by the service while it runs
    users.lock     shared by commands; the service stops only when it can lock this exclusively
    launch.json    the settings that the last operation was started with
    address.json   where the running server listens
    open           exists if there may be operations to resume
    key, grants/   what the service checks before it acts; see worker/embedded/grants.py
    signed-since   from when on a control must be signed; see worker/embedded/controls.py
    configs/       the configuration of each run that has a grant
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic import Field

from offramp.local import programs
from offramp.local.folders import make_private, require_room, state_folder, write_whole
from offramp.local.locks import is_held, locked
from offramp.local.processes import last_lines, module_command, start_detached
from offramp.model.base import Model, digest
from offramp.model.config import Config
from offramp.model.errors import OfframpError, Refused

_FLEET = "_fleet-"  # No cluster name starts with an underscore.


class Launch(Model):
    cluster_uid: str
    config: Config
    file: Path | None = None
    kubeconfigs: str
    fleet: list["Launch"] = Field(default_factory=list)
    """For a fleet's embedded service, its clusters."""
    release: str = "0.1.0"
    """Offramp's version, so that an older service is replaced. Release 0.1 stored none."""


class RunConfig(Model):
    """The configuration that a run was confirmed under. Its children inherit it."""

    config: Config
    file: Path | None = None
    file_digest: str = ""
    """What the file said when it was last compared with this."""

    @staticmethod
    def digest_of(config: Config) -> str:
        return digest(config.but(kubeconfig=None, context=None).as_json())

    @classmethod
    def of(cls, launch: Launch) -> "RunConfig":
        return cls(config=launch.config, file=launch.file, file_digest=cls.digest_of(launch.config))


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
        self._configs = self.folder / "configs"
        self.log = self.folder / "worker.log"

    @staticmethod
    def of_fleet(name: str) -> "Embedded":
        return Embedded(_FLEET + name)

    @staticmethod
    def fleet_with(cluster: str) -> "Embedded | None":
        """The embedded service of a fleet that is at work, and that has this cluster."""
        for marker in sorted(state_folder().glob(f"{_FLEET}*/open")):
            launch = (embedded := Embedded(marker.parent.name)).launch
            if launch and any(each.config.cluster == cluster for each in launch.fleet):
                return embedded
        return None

    @staticmethod
    def all() -> list["Embedded"]:
        return [Embedded(path.parent.name) for path in state_folder().glob("[!_]*/launch.json")]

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

    @property
    def has_stopped_with_work(self) -> bool:
        return self.open_marker.exists() and bool(self.granted()) and not is_held(self.service_lock)

    def publish(self, address: Address) -> None:
        write_whole(self.folder / "address.json", address.model_dump_json())

    def withdraw(self) -> None:
        """Deletes the published address, which works even if the disk is full."""
        (self.folder / "address.json").unlink(missing_ok=True)

    def grant(self, workflow_id: str, first_run: str, config: RunConfig) -> None:
        self.configure(workflow_id, config)
        write_whole(make_private(self.grants) / digest(workflow_id), f"{first_run} {workflow_id}")

    def granted(self) -> list[str]:
        """Returns the workflow IDs. Some of these runs may have ended."""
        found = []
        for path in self.grants.glob("[!.]*"):
            with contextlib.suppress(FileNotFoundError):
                found.append(path.read_text().partition(" ")[2])
        return found

    def revoke(self, workflow_id: str) -> None:
        for folder in (self.grants, self._configs):
            (folder / digest(workflow_id)).unlink(missing_ok=True)

    def configure(self, workflow_id: str, config: RunConfig) -> None:
        stored = config.model_dump_json(exclude_unset=True)
        write_whole(make_private(self._configs) / digest(workflow_id), stored)

    def config_of(self, workflow_id: str) -> RunConfig | None:
        with contextlib.suppress(FileNotFoundError):
            return RunConfig.model_validate_json((self._configs / digest(workflow_id)).read_text())
        return None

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
                if before:
                    self.keep_configuration(before)
                write_whole(self.folder / "launch.json", launch.model_dump_json(exclude_unset=True))
            return await self._start()

    def keep_configuration(self, launch: Launch) -> None:
        """Releases before 0.3 stored no configuration for a run, and ran each under the launch."""
        for workflow_id in self.granted():
            if self.config_of(workflow_id) is None:
                self.configure(workflow_id, RunConfig(config=launch.config, file=launch.file))

    async def reconfigure(self, configs: dict[str, RunConfig]) -> Address:
        """The restart makes the activities that are waiting begin again, with the new settings."""
        async with locked(self.folder / "start.lock"):
            await self._stop()
            for workflow_id, config in configs.items():
                self.configure(workflow_id, config)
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
