"""A command's connections to one cluster and its Temporal, each made when first needed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from offramp.files.settings import Settings, load_settings
from offramp.local.processes import whoami
from offramp.model.errors import OfframpError, RetryableError
from offramp.model.grant import GrantSpec
from offramp.temporal.embedded import Embedded, Launch
from offramp.temporal.session import TemporalSession

# The Kubernetes client is slow to import, and `status` mostly does without it.
if TYPE_CHECKING:
    from offramp.cluster.cluster import Cluster

_USER_SECONDS = 3


class Connections:
    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        self.settings = settings
        self._cleanup = cleanup
        self._cluster: Cluster | None = None
        self._session: TemporalSession | None = None
        self._name = settings.config.cluster
        self._user: str | None = None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: Path | None = None, kubeconfig: Path | None = None, context: str | None = None
    ) -> AsyncIterator["Connections"]:
        async with AsyncExitStack() as cleanup:
            yield cls(load_settings(config, kubeconfig, context), cleanup)

    async def cluster_name(self) -> str:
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
        return cluster

    async def cluster_even_if_down(self) -> "Cluster":
        if self._cluster is None:
            from offramp.cluster.cluster import Cluster

            self._cluster = await self._cleanup.enter_async_context(Cluster.open(self.settings))
            self._cluster.kube.reconnect()  # An API server may have hung just before this command.
        return self._cluster

    async def session(self) -> TemporalSession:
        if self._session is None:
            self._session = TemporalSession(
                await self.cluster_name(), self.settings, self._cleanup, self
            )
        return self._session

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
        if (await self.session()).embedded is None:
            return None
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
