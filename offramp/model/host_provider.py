"""The keys that the providers which run Offramp's own steps on a host share."""

from pydantic import Field

from offramp.model.base import UserInput
from offramp.model.config_values import Arguments, WebAddress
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
    runs_host_steps = True

    install: Arguments | None = Field(
        None, description="Installs a version on the host, in place of apt, dnf or a download."
    )
    kubeadm_args: KubeadmArgs = Field(KubeadmArgs(), description="More arguments for kubeadm.")
    mirror: WebAddress | None = Field(
        None,
        description="Where hosts download k0s, k3s or RKE2. It has a folder for each release, "
        "with the files that the project publishes.",
    )
    join_args: list[str] = Field(
        default_factory=list, description="More flags for a k0s, k3s or RKE2 that joins."
    )

    @property
    def settings_for_steps(self) -> list[str]:
        """The keys that are set here, of those that only some distributions read."""
        given = {"kubeadmArgs": self.kubeadm_args != KubeadmArgs(), "mirror": self.mirror}
        return [key for key, value in (given | {"joinArgs": self.join_args}).items() if value]

    def can(self, action: str) -> bool:
        return action in (REBOOT, NEEDS_REBOOT, UPGRADE, ON_HOST) or super().can(action)

    def describe(self, action: str) -> str:
        return {
            CREATE: "a spare joins",
            DESTROY: "the host is reset",
            UPGRADE: "the distribution's own steps",
        }.get(action, action)
