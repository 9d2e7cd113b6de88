"""The keys that the providers which run Offramp's own steps on a host share."""

from pydantic import Field

from offramp.model.base import UserInput
from offramp.model.config_values import Arguments
from offramp.model.provider import (
    CREATE,
    DESTROY,
    NEEDS_REBOOT,
    ON_HOST,
    REBOOT,
    UPGRADE,
    ProviderConfig,
)


class KubeadmArgs(UserInput):
    upgrade: list[str] = Field(
        default_factory=list, description="More arguments for `kubeadm upgrade`."
    )
    join: list[str] = Field(default_factory=list, description="More arguments for `kubeadm join`.")
    reset: list[str] = Field(
        default_factory=list, description="More arguments for `kubeadm reset`."
    )


class HostProviderConfig(ProviderConfig):
    upgrades_kubelet_apart = True

    install: Arguments | None = Field(
        None, description="Installs packages on the host, in place of apt or dnf."
    )
    kubeadm_args: KubeadmArgs = Field(KubeadmArgs(), description="More arguments for kubeadm.")

    def can(self, action: str) -> bool:
        return action in (REBOOT, NEEDS_REBOOT, UPGRADE, ON_HOST) or super().can(action)

    def describe(self, action: str) -> str:
        return {
            CREATE: "kubeadm join on a spare",
            DESTROY: "kubeadm reset",
            UPGRADE: "kubeadm upgrade and then the kubelet",
        }.get(action, action)
