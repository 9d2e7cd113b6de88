"""The keys of a provider of type pod."""

from functools import partial

from pydantic import Field

from offramp.model.host_provider import HostProviderConfig
from offramp.providers.provider import Provider, ProviderContext


class PodConfig(HostProviderConfig):
    """Offramp reaches each host through a privileged pod."""

    image: str = Field(
        "busybox", description="The privileged pod's image, which needs sh and nsenter."
    )

    def describe(self, action: str) -> str:
        return f"{super().describe(action)}, in a privileged pod"

    def build(self, context: ProviderContext) -> Provider:
        from offramp.providers.pod.provider import PodProvider

        steps = partial(context.host_steps, self)
        return PodProvider(context.name, self, context.kube, context.operation_id, steps)
