"""The keys of a provider of type command."""

from typing import Self

from pydantic import Field, model_validator

from offramp.model.config_values import Arguments
from offramp.model.provider import (
    CREATE,
    DESTROY,
    NEEDS_REBOOT,
    POWER_OFF,
    POWER_ON,
    REBOOT,
    STATUS,
    UPGRADE,
    ProviderConfig,
)
from offramp.providers.provider import Provider, ProviderContext


class PowerCommands(ProviderConfig):
    """No way to a host helps once it is dead, so any type may take these commands."""

    status: Arguments | None = Field(
        None, description="Prints whether a machine is running, off or absent."
    )
    power_off: Arguments | None = Field(
        None, description="Cuts a machine's power, during a repair."
    )
    power_on: Arguments | None = Field(
        None, description="Switches a machine on again, during a repair."
    )

    @property
    def commands(self) -> dict[str, list[str]]:
        return _given({STATUS: self.status, POWER_OFF: self.power_off, POWER_ON: self.power_on})


class CommandConfig(PowerCommands):
    """Programs of your own do the work, where Offramp runs."""

    create: Arguments | None = Field(
        None, description="Makes a machine and joins it to the cluster."
    )
    destroy: Arguments | None = Field(None, description="Destroys a machine.")
    reboot: Arguments | None = Field(None, description="Reboots a machine.")
    needs_reboot: Arguments | None = Field(
        None, description="Prints whether a machine needs a reboot."
    )
    upgrade: Arguments | None = Field(
        None, description="Brings a machine to a version of Kubernetes."
    )

    @model_validator(mode="after")
    def _has_a_command(self) -> Self:
        if not self.commands:
            raise ValueError("a command provider needs destroy, reboot or another command")
        return self

    @property
    def commands(self) -> dict[str, list[str]]:
        own = {CREATE: self.create, DESTROY: self.destroy, REBOOT: self.reboot}
        own |= {NEEDS_REBOOT: self.needs_reboot, UPGRADE: self.upgrade}
        return _given(own) | super().commands

    def build(self, context: ProviderContext) -> Provider:
        from offramp.providers.command.provider import CommandProvider

        return CommandProvider(context.name, self, context.commands)


def _given(commands: dict[str, list[str] | None]) -> dict[str, list[str]]:
    return {action: command for action, command in commands.items() if command}
