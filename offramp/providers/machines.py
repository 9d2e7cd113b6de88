"""The configured providers and hooks of one cluster."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from offramp.files.settings import Settings
from offramp.host.commands import why_it_cannot_start
from offramp.model.base import Json
from offramp.model.config import Phase, Provider
from offramp.model.errors import Refused, Trouble
from offramp.model.removal import Machine, Power
from offramp.providers.commands import Reply, call

_CHECK_WITHIN = timedelta(seconds=10)


@dataclass(frozen=True)
class Checked:
    refusal: Refused | None = None
    warning: str = ""
    power: Power = Power.UNKNOWN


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
        within: timedelta = timedelta.max,
        **more: object,
    ) -> Reply:
        provider = self.provider(name)
        if not (command := getattr(provider, action)):
            raise _not_configured(f"the {action} command of provider {name}")
        request = self._request(action=action, **more)
        label = f"provider {name}: {action}"
        timeout = min(provider.timeout, within)
        return await call(label, command, self.settings.folder, timeout, request, machine)

    async def power(
        self, name: str, machine: Machine, within: timedelta = timedelta.max
    ) -> tuple[Power, Json]:
        if not self.provider(name).status:
            return Power.UNKNOWN, {}
        reply = await self.ask(name, "status", machine, within)
        return _power(reply), reply.fields

    async def check(self, name: str, machine: Machine | None, creates: bool = False) -> Checked:
        """Before anything changes: can its commands be started, and does `status` answer?"""
        provider = self.provider(name)
        commands = {"destroy": provider.destroy, "status": provider.status}
        for action, command in (
            commands | {"create": provider.create if creates else None}
        ).items():
            if command and (why := why_it_cannot_start(command, self.settings.folder)):
                return Checked(_cannot_start(f"provider {name}: {action} cannot be started: {why}"))
        return await self.check_status(name, machine) if provider.status and machine else Checked()

    async def check_status(self, name: str, machine: Machine) -> Checked:
        reply = await self.ask(name, "status", machine, _CHECK_WITHIN)
        if not reply.started:
            return Checked(_cannot_start(reply.message))
        # Only a warning, since the status of a dead machine may well fail.
        if (power := _power(reply)) is Power.UNKNOWN:
            said = f"provider {name}: status printed no state" if reply.done else reply.message
            why = "a removal ends only once it says that the machine is absent"
            return Checked(warning=f"{said} (asked about {machine.node}); {why}")
        return Checked(power=power)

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


def _power(reply: Reply) -> Power:
    """Anything but a clear answer is unknown, and unknown is never absent."""
    state = str(reply.fields.get("state")).lower()
    return Power(state) if reply.done and state in tuple(Power) else Power.UNKNOWN


def _cannot_start(cause: str) -> Refused:
    return Refused(cause, "Mend it in offramp.yaml, where paths are relative to that file.")


def _not_configured(what: str) -> Trouble:
    return Trouble(
        f"{what} is not in this worker's configuration",
        "Put it back in offramp.yaml, and restart the worker.",
    )
