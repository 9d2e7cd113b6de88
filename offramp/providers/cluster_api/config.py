"""The keys of a provider of type cluster-api. The rules read them too, so the model has them."""

from offramp.model.cluster_api import ClusterApiOptions
from offramp.model.provider import DESTROY
from offramp.providers.provider import Provider, ProviderContext


class ClusterApiConfig(ClusterApiOptions):
    """Cluster API destroys a machine when Offramp deletes its Machine."""

    def can(self, action: str) -> bool:
        return action == DESTROY

    def describe(self, action: str) -> str:
        return ""

    def build(self, context: ProviderContext) -> Provider:
        from offramp.providers.cluster_api.provider import ClusterApiProvider

        assert context.management is not None
        return ClusterApiProvider(context.management)
