"""A command's connections to one cluster and its Temporal, each made when first needed."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from offramp.files.settings import Settings, load_settings
from offramp.model.errors import Trouble
from offramp.temporal.embedded import Embedded, Launch
from offramp.temporal.session import Session

# The Kubernetes client is slow to import, and `status` mostly does without it.
if TYPE_CHECKING:
    from offramp.site import Site


class Reach:
    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        self.settings = settings
        self._cleanup = cleanup
        self._site: Site | None = None
        self._session: Session | None = None
        self._cluster = settings.config.cluster

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: Path | None = None, kubeconfig: Path | None = None, context: str | None = None
    ) -> AsyncIterator["Reach"]:
        async with AsyncExitStack() as cleanup:
            yield cls(load_settings(config, kubeconfig, context), cleanup)

    async def cluster(self) -> str:
        if self._cluster is None:
            try:
                self._cluster = (await self.site()).name
            except Trouble:
                # The API may be down because of the very operation that is asked about.
                if (remembered := self._remembered_cluster()) is None:
                    raise
                self._cluster = remembered
        return self._cluster

    async def site(self) -> "Site":
        from offramp.site import Site

        if self._site is None:
            self._site = await self._cleanup.enter_async_context(Site.open(self.settings))
        if not self._site.uid:
            await self._site.identify()
        return self._site

    async def session(self) -> Session:
        if self._session is None:
            self._session = Session(await self.cluster(), self.settings, self._cleanup)
        return self._session

    async def launch(self) -> Launch | None:
        """What the embedded worker must be started with. None if a server is configured."""
        if (await self.session()).embedded is None:
            return None
        site = await self.site()
        kubeconfig = site.kube.kubeconfig
        return Launch(
            cluster_uid=site.uid,
            config=self.settings.config.but(context=kubeconfig.context),
            file=self.settings.file,
            kubeconfigs=kubeconfig.search_path,
            release=version("offramp"),
        )

    def _remembered_cluster(self) -> str | None:
        assert self._site is not None
        ours = self._site.kube.kubeconfig
        names = [
            embedded.cluster
            for embedded in Embedded.all()
            if embedded.open_marker.exists()
            and (launch := embedded.launch)
            and (launch.kubeconfigs, launch.config.context) == (ours.search_path, ours.context)
        ]
        return names[0] if len(names) == 1 else None
