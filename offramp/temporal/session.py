"""A command's connection to Temporal: a configured one, the cluster's own, or the embedded."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from importlib.metadata import version
from typing import Protocol

from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError

from offramp.files.settings import Settings
from offramp.model.base import Request
from offramp.model.grant import GrantSpec, for_start
from offramp.model.kinds import FLEET, ROLLOUT
from offramp.model.names import task_queue
from offramp.model.service import InstalledService
from offramp.model.version import Version
from offramp.rules.policy.edits import describe_edits, with_edits
from offramp.temporal import operations
from offramp.temporal.connection import configured, connect
from offramp.temporal.embedded import Address, Embedded, Launch, RunConfig

_log = logging.getLogger(__name__)


class Sender(Protocol):
    """The user on whose behalf a session starts and steers operations."""

    async def user(self) -> str: ...

    async def grant(self, name: str, spec: GrantSpec) -> None: ...


class Relay(Protocol):
    port: int

    async def cut(self) -> None: ...


@dataclass(frozen=True)
class ThroughCluster:
    """The way to the cluster's own service."""

    service: InstalledService
    open_relay: Callable[[], Awaitable[Relay]]


class TemporalSession:
    def __init__(
        self,
        cluster: str,
        settings: Settings,
        cleanup: AsyncExitStack,
        sender: Sender,
        way: ThroughCluster | None = None,
        embedded: Embedded | None = None,
    ) -> None:
        self.sender = sender
        self.needs_grants = settings.config.needs_grants
        self._options = configured()
        self._settings = settings
        self._cleanup = cleanup
        self._client: Client | None = None
        self._holds_users_lock = False
        self._way = way
        self._relay: Relay | None = None
        self._connecting = asyncio.Lock()
        self.embedded = None if self._options or way else embedded or Embedded(cluster)
        self.ui = None if self.embedded else settings.config.temporal_ui
        self.ui = (way.service.temporal_ui or None) if way else self.ui

    @property
    def may_have_operations(self) -> bool:
        return self.embedded is None or self.embedded.launch is not None

    @property
    def may_have_open_operations(self) -> bool:
        return self.embedded is None or self.embedded.open_marker.exists()

    async def client(self, launch: Launch | None = None) -> Client:
        if self._way:
            async with self._connecting:
                self._relay = self._relay or await self._way.open_relay()
                address, namespace = (
                    f"127.0.0.1:{self._relay.port}",
                    self._way.service.temporal_namespace,
                )
                self._client = self._client or await connect(
                    {"target_host": address, "namespace": namespace}
                )
        elif self._options:
            self._client = self._client or await connect(self._options)
        elif self._client is None or launch:
            await self._join_embedded(launch or self._updated_launch())
            await self._apply_edits()
        assert self._client is not None
        return self._client

    async def revive(self) -> None:
        """Restarts the embedded service if it has died. Call this after a request fails."""
        if self._relay:
            await self._relay.cut()
        if self.embedded:
            await self._join_embedded(None)

    async def start(
        self, request: Request, launch: Launch | None, signal: str | None = None
    ) -> str:
        client = await self.client(launch)
        # A rollout takes its spec from the cluster, so its start needs no grant.
        # A fleet's grants are in its clusters.
        if self.needs_grants and request.kind not in (ROLLOUT, FLEET):
            request = request.but(grant=uuid.uuid4().hex)
            await self.sender.grant(request.grant, for_start(request))
        if self.embedded:
            self.embedded.open_marker.touch()
        try:
            handle = await operations.start(client, request, signal)
        except RPCError as error:
            raise operations.unanswered(client, error) from None
        if launch and (run := await operations.describe(client, handle.id)):
            await self._grant(request, run, launch)
        return handle.id

    async def _grant(
        self, request: Request, run: WorkflowExecutionDescription, launch: Launch
    ) -> None:
        """Grants the run only if it matches the request. Another user may have started it first."""
        assert self.embedded is not None and self._client is not None
        first = run.raw_info.first_run_id
        if self.embedded.is_granted(run.id, first) or run.parent_id:
            return
        encoded = await self._client.data_converter.encode([request])
        stored = await operations.request_of(self._client, run.id, first)
        if [stored] == encoded and run.task_queue == task_queue(request.cluster):
            self.embedded.grant(run.id, first, RunConfig.of(launch))

    async def _apply_edits(self) -> None:
        """Tells the open runs that were started with this command's file what it says now."""
        assert self.embedded is not None and self._client is not None
        file, config = self._settings.file, self._settings.config
        file_digest, edited = RunConfig.digest_of(config), {}
        for workflow_id in self.embedded.granted() if file else ():
            old = self.embedded.config_of(workflow_id)
            if old is None or old.file != file or old.file_digest == file_digest:
                continue
            run = await operations.describe(self._client, workflow_id)
            if run and run.close_time is None and (change := describe_edits(old.config, config)):
                new = with_edits(old.config, config)
                edited[workflow_id] = old.but(config=new, file_digest=file_digest)
                _log.warning("%s has changed. %s %s.", file, workflow_id, change)
        if edited:
            await self._connect(await self.embedded.reconfigure(edited))

    def _updated_launch(self) -> Launch | None:
        """Returns the stored settings, with any upgrade of Offramp."""
        if (launch := self.embedded.launch if self.embedded else None) is None:
            return None
        theirs, ours = Version.read(launch.release), Version.read(version("offramp"))
        return (
            launch.but(release=version("offramp")) if theirs and ours and theirs < ours else launch
        )

    async def _join_embedded(self, launch: Launch | None) -> None:
        assert self.embedded is not None
        if not self._holds_users_lock:
            await self._cleanup.enter_async_context(self.embedded.in_use())
            self._holds_users_lock = True
        if self.embedded.has_stopped_with_work:
            _log.warning(
                "The embedded service had stopped with operations open. This command starts it "
                "again, and they go on. To hold one: offramp pause TARGET"
            )
        await self._connect(await self.embedded.ensure_running(launch))

    async def _connect(self, address: Address) -> None:
        self.ui = f"http://127.0.0.1:{address.ui_port}"
        self._client = await connect({"target_host": f"127.0.0.1:{address.port}"})
