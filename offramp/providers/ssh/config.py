"""The keys of a provider of type ssh."""

from functools import partial

from pydantic import Field

from offramp.model.config_values import Destination
from offramp.model.host_provider import HostProviderConfig
from offramp.model.provider import CREATE, DESTROY, STATUS
from offramp.providers.command.config import PowerCommands
from offramp.providers.provider import Provider, ProviderContext


class SshConfig(HostProviderConfig, PowerCommands):
    """Offramp reaches each host with your ssh."""

    user: Destination | None = Field(
        None, description="The user to log in as. Any user but root needs sudo."
    )
    hosts: dict[str, Destination] = Field(
        default_factory=dict,
        description="Maps a Node to its host, where neither its name nor its address works.",
    )
    spares: list[Destination] = Field(
        default_factory=list,
        description="Hosts that Offramp may join to the cluster as new machines.",
    )

    def can(self, action: str) -> bool:
        is_own = action in (DESTROY, STATUS) or (action == CREATE and bool(self.spares))
        return is_own or super().can(action)

    def describe(self, action: str) -> str:
        return f"{super().describe(action)}, by ssh"

    def build(self, context: ProviderContext) -> Provider:
        from offramp.providers.command.provider import CommandProvider
        from offramp.providers.ssh.provider import SshProvider

        name, steps = context.name, partial(context.host_steps, self)
        power = CommandProvider(name, self, context.commands)
        about = name, self, context.kube, context.operation_id
        return SshProvider(*about, steps, power, context.memory)
