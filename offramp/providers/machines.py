"""The configured providers and hooks of one cluster."""

from dataclasses import dataclass
from typing import Literal

from offramp.files.settings import Settings
from offramp.model.base import Json
from offramp.model.config import Phase, Provider
from offramp.model.errors import Trouble
from offramp.model.removal import Machine, Power
from offramp.providers.commands import Reply, call


@dataclass(frozen=True)
class Commands:
    """Commands on behalf of one operation, whose id is the same on every retry."""

    settings: Settings
    cluster: str
    operation_id: str

    def provider(self, name: str) -> Provider:
        if name not in self.settings.config.providers:
            raise _not_configured(f"provider {name}")
        return self.settings.config.providers[name]

    async def ask(
        self,
        name: str,
        action: Literal["create", "destroy", "status"],
        machine: Machine,
        **more: object,
    ) -> Reply:
        provider = self.provider(name)
        if not (command := getattr(provider, action)):
            raise _not_configured(f"the {action} command of provider {name}")
        request = self._request(action=action, **more)
        label = f"provider {name}: {action}"
        return await call(label, command, self.settings.folder, provider.timeout, request, machine)

    async def power(self, name: str, machine: Machine) -> tuple[Power, Json]:
        """Anything but a clear answer is unknown, and unknown is never absent."""
        if not self.provider(name).status:
            return Power.UNKNOWN, {}
        reply = await self.ask(name, "status", machine)
        state = str(reply.fields.get("state")).lower()
        known = reply.done and state in tuple(Power)
        return Power(state) if known else Power.UNKNOWN, reply.fields

    async def hook(self, phase: Phase, name: str, machine: Machine | None, **more: object) -> Reply:
        for hook in self.settings.config.hooks_in(phase):
            if hook.name == name:
                request = self._request(action="hook", phase=phase, hook=name, **more)
                folder = self.settings.folder
                return await call(
                    f"hook {name}", hook.command, folder, hook.timeout, request, machine
                )
        raise _not_configured(f"{phase} hook {name}")

    def _request(self, **fields: object) -> Json:
        return {"cluster": self.cluster, "operationId": self.operation_id, **fields}


def _not_configured(what: str) -> Trouble:
    return Trouble(
        f"{what} is not in this worker's configuration",
        "Put it back in offramp.yaml, and restart the worker.",
    )
