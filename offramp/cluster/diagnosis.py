"""Looking at hosts over ssh, to name the real cause of what the API shows or cannot show."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from offramp.cluster.control_plane_hosts import ControlPlaneMemory
from offramp.hosts.script import FOLDER, HostError, program
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.model.errors import OfframpError
from offramp.model.node import Machine
from offramp.rules.diagnosis import HostHealth, why_api_is_down

if TYPE_CHECKING:
    from offramp.providers.ssh.provider import SshProvider

T = TypeVar("T")
_AGAIN_SECONDS, _STALE_SECONDS = 10, 60
_NO_ETCD = "the API server runs, but cannot read from etcd, which may have lost quorum"


class Diagnosis:
    def __init__(self, kube: Kube, ssh: Callable[[], "SshProvider | None"]) -> None:
        self._kube = kube
        self._ssh = ssh
        self.control_plane = ControlPlaneMemory(kube)
        self._looking: dict[str, asyncio.Task[None]] = {}
        self._found: dict[str, tuple[float, Any]] = {}
        self._silent_since: float | None = None

    async def close(self) -> None:
        for task in self._looking.values():
            task.cancel()
        await asyncio.gather(*self._looking.values(), return_exceptions=True)

    async def what_is_wrong(self, machine: Machine, may_wait: bool) -> str | None:
        """Returns what was last found. A host that is down takes long to ask."""
        health = self._latest(f"node/{machine.node}", partial(self.health_of, machine))
        health = health or (await self.health_of(machine) if may_wait else None)
        return health.fault if health else None

    def note_answer(self) -> None:
        self._silent_since = None

    def note_silence(self) -> timedelta:
        """Returns for how long the API server has not answered."""
        self._silent_since = self._silent_since or time.monotonic()
        return timedelta(seconds=time.monotonic() - self._silent_since)

    def last_explanation(self, error: ApiError) -> ApiError:
        return self._latest("api", partial(self.explained, error)) or error

    async def explained(self, error: ApiError) -> ApiError:
        known = await self.control_plane.recall()
        found = await asyncio.gather(*map(self.health_of, known.machines))
        hosts = {m.node: each for m, each in zip(known.machines, found, strict=True) if each}
        if why := why_api_is_down(hosts, known.has_stacked_etcd):
            return ApiError(error.status, *why)
        if error.status == 0 and await self._kube.is_alive():
            return ApiError(0, _NO_ETCD, "See that most of etcd's members run.")
        return error

    async def health_of(self, machine: Machine) -> HostHealth | None:
        if (ssh := self._ssh()) is None:
            return None
        try:
            script = program("diagnose", parts=[FOLDER / "diagnosis.sh"])
            answer = await (await ssh.reach(machine)).run(script)
        except HostError:
            return HostHealth(False, "its host does not answer ssh")
        return HostHealth(True, answer.reason, bool(answer["etcd"]), bool(answer["server"]))

    def _latest(self, key: str, look: Callable[[], Awaitable[T]]) -> T | None:
        async def keep() -> None:
            try:
                with suppress(OfframpError):
                    self._found[key] = time.monotonic(), await look()
                await asyncio.sleep(_AGAIN_SECONDS)
            finally:
                del self._looking[key]

        if key not in self._looking:
            self._looking[key] = asyncio.create_task(keep())
        at, found = self._found.get(key, (0.0, None))
        return found if time.monotonic() - at < _STALE_SECONDS else None
