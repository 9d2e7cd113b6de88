"""A command's connections to one cluster and its Temporal, each made when first needed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from offramp.files.settings import Settings, load_settings
from offramp.local.processes import whoami
from offramp.model.errors import BadInput, OfframpError, RetryableError
from offramp.model.grant import GrantSpec
from offramp.model.planning import Planned, PlanRequest
from offramp.model.service import TEMPORAL_PORT, InstalledService
from offramp.temporal.connection import configured
from offramp.temporal.embedded import Embedded, Launch
from offramp.temporal.session import TemporalSession, ThroughCluster

# The Kubernetes client is slow to import, and `status` mostly does without it.
if TYPE_CHECKING:
    from offramp.cluster.cluster import Cluster
    from offramp.kube.service import ServiceRelay

_log = logging.getLogger(__name__)
_USER_SECONDS = 3


Planner = Callable[["Connections", PlanRequest], Awaitable[Planned]]


class Connections:
    def __init__(
        self, settings: Settings, cleanup: AsyncExitStack, planner: Planner | None = None
    ) -> None:
        self.planner = planner
        """For one of a fleet's clusters, what makes its plans."""
        self.settings = settings
        self._cleanup = cleanup
        self._cluster: Cluster | None = None
        self._session: TemporalSession | None = None
        self._name = settings.config.cluster
        self._user: str | None = None
        self.service: InstalledService | None = None
        """The cluster's own service, once that has been found."""
        self._has_looked = configured() is not None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: Path | None = None, kubeconfig: Path | None = None, context: str | None = None
    ) -> AsyncIterator["Connections"]:
        async with AsyncExitStack() as cleanup:
            yield cls(load_settings(config, kubeconfig, context), cleanup)

    async def cluster_name(self) -> str:
        if self._name and not self._has_looked and not Embedded(self._name).open_marker.exists():
            try:
                await self.cluster()
            except (RetryableError, BadInput):
                # Without the API, only an embedded service that has been used can say anything.
                if Embedded(self._name).launch is None:
                    raise
        if self._name is None:
            try:
                self._name = (await self.cluster()).name
            except RetryableError:
                # The API may be down because of the very operation that is asked about.
                if (remembered := self._remembered_name()) is None:
                    raise
                self._name = remembered
        return self._name

    async def cluster(self) -> "Cluster":
        from offramp.kube.errors import ApiError

        if not (cluster := await self.cluster_even_if_down()).uid:
            try:
                await cluster.identify()
            except ApiError as error:
                raise await cluster.diagnosis.explained(error) if error.is_down else error from None
        if not self._has_looked:
            await self._look_for_service(cluster)
        return cluster

    async def _look_for_service(self, cluster: "Cluster") -> None:
        """The service says what the cluster is called, and whether it needs grants."""
        from offramp.kube.service import read_service

        service, self._has_looked = await read_service(cluster.kube), True
        if service and Embedded(cluster.name).open_marker.exists():
            _log.warning(
                "The cluster has its own service, but your embedded one has operations open. "
                "Commands use that until they have ended."
            )
        elif service and self._session:
            raise RetryableError("the API server did not answer at first", "Run the command again.")
        elif service:
            name = service.cluster or cluster.uid[:8]
            config = self.settings.config.but(cluster=name, authorization=service.authorization)
            self.service, self._name, self.settings = (
                service,
                name,
                replace(self.settings, config=config),
            )
            cluster.config, cluster.settings = config, self.settings

    async def relay(self, remote_port: int, port: int = 0) -> "ServiceRelay":
        from offramp.kube.service import ServiceRelay

        assert self.service is not None
        relay = ServiceRelay((await self.cluster()).kube, self.service, remote_port)
        await self._cleanup.enter_async_context(relay.open(port))
        return relay

    async def cluster_even_if_down(self) -> "Cluster":
        if self._cluster is None:
            from offramp.cluster.cluster import Cluster

            self._cluster = await self._cleanup.enter_async_context(Cluster.open(self.settings))
            self._cluster.kube.reconnect()  # An API server may have hung just before this command.
        return self._cluster

    async def session(self) -> TemporalSession:
        if self._session is None:
            name, way = await self.cluster_name(), None
            if self.service:
                way = ThroughCluster(self.service, partial(self.relay, TEMPORAL_PORT))
            # While a fleet's embedded service has this cluster, its operations are there.
            fleet = None if Embedded(name).open_marker.exists() else Embedded.fleet_with(name)
            self._session = TemporalSession(name, self.settings, self._cleanup, self, way, fleet)
        return self._session

    def fleet_session(self, name: str) -> TemporalSession:
        settings = Settings(self.settings.config)
        return TemporalSession("", settings, self._cleanup, self, embedded=Embedded.of_fleet(name))

    async def user(self) -> str:
        """An operation can be steered while the API server is down, under the local user's name."""
        from offramp.kube.grants import own_name

        if self._user is None:
            patience = None if self.settings.config.needs_grants else _USER_SECONDS
            with suppress(OfframpError, TimeoutError):
                async with asyncio.timeout(patience):
                    self._user = await own_name((await self.cluster()).kube)
        return self._user or whoami()

    async def grant(self, name: str, spec: GrantSpec) -> None:
        from offramp.kube.grants import write_grant

        await write_grant((await self.cluster()).kube, name, spec)

    async def launch(self) -> Launch | None:
        """Returns the embedded service's settings, or None if a Temporal server is configured."""
        if (embedded := (await self.session()).embedded) is None:
            return None
        own = await self.own_launch()
        if not ((theirs := embedded.launch) and theirs.fleet):
            return own
        if own.config.but(cluster=self._name) not in [each.config for each in theirs.fleet]:
            cause = "a fleet's run has this cluster, under another offramp.yaml than yours"
            raise BadInput(cause, "Use that file as it was, or let the run end.")
        return theirs

    async def own_launch(self) -> Launch:
        cluster = await self.cluster()
        kubeconfig = cluster.kube.kubeconfig
        return Launch(
            cluster_uid=cluster.uid,
            config=self.settings.config.but(context=kubeconfig.context),
            file=self.settings.file,
            kubeconfigs=kubeconfig.search_path,
            release=version("offramp"),
        )

    def _remembered_name(self) -> str | None:
        assert self._cluster is not None
        ours = self._cluster.kube.kubeconfig
        names = [
            embedded.cluster
            for embedded in Embedded.all()
            if embedded.open_marker.exists()
            and (launch := embedded.launch)
            and (launch.kubeconfigs, launch.config.context) == (ours.search_path, ours.context)
        ]
        return names[0] if len(names) == 1 else None
