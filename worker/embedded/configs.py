"""The embedded service gives each activity the configuration of its own run."""

from contextlib import AsyncExitStack

from temporalio import activity

from offramp.cluster.cluster import Cluster
from offramp.files.settings import Settings
from offramp.temporal.embedded import Embedded, Launch, RunConfig


class Clusters:
    """One view of the cluster for each configuration that is in use."""

    def __init__(self, embedded: Embedded, launch: Launch, cleanup: AsyncExitStack) -> None:
        self._embedded = embedded
        self._launch = launch
        self._cleanup = cleanup
        self._open: list[Cluster] = []

    async def of_activity(self) -> Cluster:
        stored = self._embedded.config_of(activity.info().workflow_id or "")
        assert stored is not None, "the activity has a grant"
        return await self.under(stored)

    async def under(self, stored: RunConfig) -> Cluster:
        config, latest = stored.config.but(cluster=self._embedded.cluster), self._launch.config
        # With Cluster API, the kubeconfig may come from the provider, and then goes with it.
        if not (config.cluster_api or latest.cluster_api):
            # The run's own may have expired, or lead to a machine that has gone since.
            config = config.but(kubeconfig=latest.kubeconfig, context=latest.context)
        settings = Settings(config, stored.file)
        if cluster := next((each for each in self._open if each.settings == settings), None):
            return cluster
        cluster = await self._cleanup.enter_async_context(Cluster.open(settings))
        cluster.uid = self._launch.cluster_uid
        self._open.append(cluster)
        return cluster
