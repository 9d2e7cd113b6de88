"""Runs the commands of a provider, or of an action, in offramp.yaml."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

from offramp.local import jobs
from offramp.local.commands import why_it_cannot_start
from offramp.model.errors import Refused
from offramp.model.node import Machine, MachineState
from offramp.model.provider import DESTROY, NEEDS_REBOOT, STATUS
from offramp.model.reply import Reply
from offramp.providers.command.config import PowerCommands
from offramp.providers.commands import Commands, not_configured
from offramp.providers.provider import Action, Provider, ProviderCheck

_CHECK_TIMEOUT = timedelta(seconds=10)
_NEEDS_REBOOT_TIMEOUT = timedelta(minutes=1)
_REMEDY = "Mend it in offramp.yaml, where paths are relative to that file."


@dataclass(frozen=True)
class CommandProvider(Provider):
    name: str
    config: PowerCommands
    commands: Commands

    @property
    def location(self) -> str:
        return jobs.location()

    async def start(self, action: Action) -> Reply:
        if action.attempt:
            label, command = self._label(action.name), self._command(action.name)
            return self.commands.start_job(label, command, action)
        return await self._run(action.name, action.machine, self.config.timeout, **action.details)

    async def poll(self, action: Action) -> Reply | None:
        if action.attempt:
            return self.commands.poll_job(self._label(action.name), action)
        if not self.config.status:
            return None
        return await self._status(action.machine, self.config.timeout)

    async def stop(self, action: Action) -> None:
        self.commands.job(action).stop()

    async def needs_reboot(self, machine: Machine) -> Reply:
        reply = await self._run(
            NEEDS_REBOOT, machine, min(self.config.timeout, _NEEDS_REBOOT_TIMEOUT)
        )
        if reply.done and not isinstance(reply.fields.get("needed"), bool):
            printed = 'printed neither {"needed": true} nor {"needed": false}'
            return Reply("failed", f"{self._label(NEEDS_REBOOT)} {printed}")
        return reply

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        asks_state = DESTROY in actions or STATUS in actions
        for action, command in self.config.commands.items():
            is_used = action in actions or (asks_state and action == STATUS)
            if is_used and (why := why_it_cannot_start(command, self.commands.settings.folder)):
                cause = f"{self._label(action)} cannot be started: {why}"
                return ProviderCheck(Refused(cause, _REMEDY))
        if not (machine and asks_state and self.config.status):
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
        label, command = self._label(action), self._command(action)
        return await self.commands.run(label, command, timeout, machine, action=action, **more)

    def _command(self, action: str) -> list[str]:
        if not (command := self.config.commands.get(action)):
            raise not_configured(f"the {action} command of provider {self.name}")
        return command

    def _label(self, action: str) -> str:
        return f"provider {self.name}: {action}"


@dataclass(frozen=True)
class ActionCommand(Provider):
    """Does one of the `actions`, in the way that a provider reboots a machine."""

    name: str
    command: list[str]
    commands: Commands

    @property
    def location(self) -> str:
        return jobs.location()

    async def start(self, action: Action) -> Reply:
        return self.commands.start_job(f"action {self.name}", self.command, action)

    async def poll(self, action: Action) -> Reply | None:
        return self.commands.poll_job(f"action {self.name}", action)

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        if why := why_it_cannot_start(self.command, self.commands.settings.folder):
            return ProviderCheck(Refused(f"action {self.name} cannot be started: {why}", _REMEDY))
        return ProviderCheck()
