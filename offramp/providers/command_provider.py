"""The provider that runs the commands in offramp.yaml."""

from dataclasses import dataclass, replace
from datetime import timedelta

from offramp.host.commands import why_it_cannot_start
from offramp.model.config import ProviderConfig
from offramp.model.errors import Refused
from offramp.model.node import Machine, MachineState
from offramp.providers.commands import Commands, not_configured
from offramp.providers.provider import Action, Provider, ProviderCheck, Reply

_CHECK_TIMEOUT = timedelta(seconds=10)
_REMEDY = "Mend it in offramp.yaml, where paths are relative to that file."


@dataclass(frozen=True)
class CommandProvider(Provider):
    name: str
    config: ProviderConfig
    commands: Commands

    async def start(self, action: Action) -> Reply:
        return await self._run(action.name, action.machine, self.config.timeout, **action.details)

    async def poll(self, action: Action) -> Reply | None:
        if not self.config.status:
            return None
        return await self._status(action.machine, self.config.timeout)

    async def check(self, machine: Machine | None, creates: bool = False) -> ProviderCheck:
        for action, command in self.config.commands.items():
            why = why_it_cannot_start(command, self.commands.settings.folder)
            if why and (creates or action != "create"):
                cause = f"provider {self.name}: {action} cannot be started: {why}"
                return ProviderCheck(Refused(cause, _REMEDY))
        if not (machine and self.config.status):
            return ProviderCheck()
        reply = await self._status(machine, min(self.config.timeout, _CHECK_TIMEOUT))
        if reply.outcome == "not-started":
            return ProviderCheck(Refused(reply.message, _REMEDY))
        # This is only a warning, because the status command may well fail for a dead machine.
        if reply.state is MachineState.UNKNOWN:
            cause = (
                f"provider {self.name}: status printed no state" if reply.done else reply.message
            )
            why = "a removal ends only once it says that the machine is absent"
            return ProviderCheck(warning=f"{cause} (asked about {machine.node}); {why}")
        return ProviderCheck(state=reply.state)

    async def _status(self, machine: Machine, timeout: timedelta) -> Reply:
        """Anything but a clear answer leaves the state unknown, which never counts as absent."""
        reply = await self._run("status", machine, timeout)
        state = str(reply.fields.get("state")).lower()
        is_clear = reply.done and state in tuple(MachineState)
        return replace(reply, state=MachineState(state)) if is_clear else reply

    async def _run(
        self, action: str, machine: Machine, timeout: timedelta, **more: object
    ) -> Reply:
        if not (command := self.config.commands.get(action)):
            raise not_configured(f"the {action} command of provider {self.name}")
        label = f"provider {self.name}: {action}"
        return await self.commands.run(label, command, timeout, machine, action=action, **more)
