"""The service that the chart has installed, as it describes itself to commands."""

from offramp.model.base import Model
from offramp.model.policy import Authorization

TEMPORAL_PORT, UI_PORT = 7233, 8233
"""Both are on the loopback address of the service's pod."""


class InstalledService(Model):
    namespace: str
    selector: str
    cluster: str = ""
    authorization: Authorization = Authorization.CLUSTER
    temporal_namespace: str = "default"
    temporal_ui: str = ""
    has_own_temporal: bool = True
    host_image: str = "busybox"
    """The image of a pod through which a command may read a host."""
