"""The provider for hosts that Offramp reaches by ssh."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from offramp.hosts.script import Answer, HostError, program
from offramp.hosts.steps import UNPROVED, HostSteps, Invitation
from offramp.kube.api import Kube
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import NODE_CLAIMS, SPARES
from offramp.local.commands import why_it_cannot_start
from offramp.model.errors import Refused, RetryableError
from offramp.model.kubernetes import Role
from offramp.model.node import Machine, MachineState
from offramp.model.provider import CREATE, DESTROY, POWER_OFF, POWER_ON, STATUS
from offramp.model.reply import Reply
from offramp.model.upgrade import HostFacts
from offramp.providers.command.provider import CommandProvider
from offramp.providers.provider import Action, Provider, ProviderCheck
from offramp.providers.ssh.config import SshConfig
from offramp.providers.ssh.host import Host, why_another_host
from offramp.providers.ssh.spares import Spares


@dataclass(frozen=True)
class SshProvider(Provider):
    name: str
    config: SshConfig
    kube: Kube
    operation_id: str
    steps: Callable[[], Awaitable[HostSteps]]
    power: CommandProvider
    """Runs `status`, `powerOff` and `powerOn`, which ssh cannot do for a dead host."""
    destinations: dict[str, str]
    """Where each Node last answered, so that this is tried first."""

    async def start(self, action: Action) -> Reply:
        try:
            if action.attempt and action.name not in (POWER_OFF, POWER_ON):
                host, _ = await self._find(action.machine)
                return await self._start_job(host, action, action.program(await self.steps()))
            if action.name == CREATE:
                return await self._create(action)
            if action.name == DESTROY:
                return await self._destroy(action)
            return await self.power.start(action)
        except HostError as error:
            return Reply("unreachable", str(error))

    async def poll(self, action: Action) -> Reply | None:
        if action.name in (POWER_OFF, POWER_ON):
            return await self.power.poll(action)
        try:
            if action.name == "create":
                return None  # `start` follows the join that it began.
            _, facts = await self._find(action.machine, self._job(action))
        except HostError as error:
            status = None if action.attempt else await self.power.poll(action)
            return status or Reply("unreachable", str(error))
        if action.attempt:
            return action.reply(facts, self._label(action))
        return Reply("done", state=MachineState.RUNNING)

    async def needs_reboot(self, machine: Machine) -> Reply:
        try:
            host, _ = await self._find(machine)
            return (await host.run(program("needs-reboot"))).needs_reboot_reply(machine.node)
        except HostError as error:
            return Reply("unreachable", str(error))

    async def boot_id(self, machine: Machine) -> str:
        try:
            return (await self._find(machine))[1]["boot"]
        except HostError:
            return ""

    async def host_of(self, machine: Machine) -> Host:
        """For a read, which may go to where the machine last answered without a new proof."""
        if destination := self.destinations.get(machine.node):
            return Host(destination, self.config.user)
        return (await self._find(machine))[0]

    async def reach(self, machine: Machine, side_by_side: bool = False) -> Host:
        """It needs no API, and takes any host that is not shown to be another.

        With `side_by_side`, a dead host costs one timeout, and not one for each of its names.
        """
        if destination := self.destinations.get(machine.node):
            return Host(destination, self.config.user)
        recorded, errors = list[str](), list[HostError]()
        with suppress(RetryableError):
            recorded = [] if machine.addresses else await self._spares_of(machine.node)
        hosts = {each: Host(each, self.config.user) for each in self._candidates(machine, recorded)}
        early = {d: asyncio.create_task(h.facts()) for d, h in hosts.items() if side_by_side}
        await asyncio.gather(*early.values(), return_exceptions=True)
        for destination, host in hosts.items():
            try:
                facts = await (early.get(destination) or host.facts())
            except HostError as error:
                errors.append(error)
                continue
            if (why := why_another_host(machine, facts)) in (None, UNPROVED):
                self.destinations.update({} if why else {machine.node: destination})
                return host
            errors.append(HostError(f"{destination} is not the host of {machine.node}: {why}"))
        raise errors[-1]

    async def ask(self, machine: Machine, script: str, may_start_pod: bool) -> Answer:
        try:
            return await (await self.reach(machine)).run(script)
        except HostError:
            self.destinations.pop(machine.node, None)
            raise

    async def name_of_new_host(self, host: str) -> str:
        if refusal := (await self.steps()).why_it_cannot([CREATE]):
            raise refusal
        return (await self._spares.facts_if_blank(host))["hostname"].lower()

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        if why := why_it_cannot_start(["ssh"], self.power.commands.settings.folder):
            return ProviderCheck(Refused(f"provider {self.name}: {why}", "Install OpenSSH."))
        if refusal := (await self.steps()).why_it_cannot(actions):
            return ProviderCheck(refusal)
        try:
            if machine and (full := (await self._find(machine))[1]["full"]):
                cause = f"{full} on {machine.node} is full or read-only, so no job can start there"
                raise HostError(cause, "Make room there.")
        except HostError as error:
            # A dead host's member and Node can still be removed.
            if DESTROY in actions or STATUS in actions:
                return ProviderCheck(warning=f"{error.cause}, so it cannot be reset yet")
            return ProviderCheck(Refused(error.cause, error.remedy))
        return ProviderCheck(state=MachineState.RUNNING)

    async def inspect(self, machine: Machine, version: str, api_server: str) -> HostFacts | None:
        try:
            host, facts = await self._find(machine)
            ahead = datetime.fromtimestamp(int(facts["clock"]), UTC) - self.kube.now()
            found = await (await self.steps()).inspect(host.run, version, api_server)
            return found and replace(found, clock_ahead=ahead)
        except HostError as error:
            return HostFacts(unreachable=str(error))

    async def upgrade_addons(self, machine: Machine) -> Reply:
        try:
            host, _ = await self._find(machine)
            reason = (await host.run((await self.steps()).upgrade_addons())).reason
        except HostError as error:
            return Reply("unreachable", str(error))
        return Reply("failed", reason) if reason else Reply("done")

    async def _find(self, machine: Machine, job: str = "") -> tuple[Host, Answer]:
        """Returns the machine's host and its facts. Raises unless it is proved to be that one."""
        name, errors = machine.node, list[HostError]()
        recorded = await self._spares_of(name)
        candidates = self._candidates(machine, recorded)
        for destination in sorted(candidates, key=lambda each: each != self.destinations.get(name)):
            try:
                facts = await (host := Host(destination, self.config.user)).facts(job)
            except HostError as error:
                errors.append(error)
                continue
            # A host that has this operation's job was proved before, and may have been reset since.
            why = why_another_host(machine, facts, destination in recorded or bool(facts["job"]))
            if why == UNPROVED:
                why = await (await self.steps()).why_another_host(host.run, machine)
            if why is None:
                self.destinations[name] = destination
                return host, facts
            remedy = f"Check ssh_config, or name its host under hosts in provider {self.name}."
            errors.append(HostError(f"{destination} is not the host of {name}: {why}", remedy))
        raise HostError("; ".join(error.cause for error in errors), errors[-1].remedy)

    async def _spares_of(self, name: str) -> list[str]:
        return [spare.host for spare in await SPARES.readable(self.kube) if spare.node == name]

    def _candidates(self, machine: Machine, recorded: list[str]) -> list[str]:
        if given := self.config.hosts.get(machine.node):
            return [given]
        return recorded or list(dict.fromkeys([machine.node, *machine.addresses]))

    @property
    def _spares(self) -> Spares:
        return Spares(self.config, self.kube, self.operation_id)

    async def _start_job(self, host: Host, action: Action, work: str) -> Reply:
        answer = await host.run(program("job", self._job(action), "detach", text=work))
        label = self._label(action)
        return action.reply(answer, label) or Reply("not-started", f"{label} could not start")

    async def _follow(self, host: Host, action: Action, reply: Reply) -> Reply:
        """A join or a reset that has failed is forgotten, so that the next call repeats it."""
        if reply.outcome == "running":
            return replace(reply, outcome="not-yet")
        if not reply.done:
            await host.run(program("forget-job", self._job(action)))
        return reply

    async def _destroy(self, action: Action) -> Reply:
        name = action.machine.node
        spares = [spare for spare in await SPARES.readable(self.kube) if spare.node == name]
        if not (spares or action.machine.addresses or name in self.config.hosts):
            return Reply("done", f"no spare had been taken for {name}", state=MachineState.ABSENT)
        try:
            host, facts = await self._find(action.machine, self._job(action))
        except HostError:
            if (status := await self.power.poll(action)) and status.state.is_down:
                message = f"{name} is off and was not reset. Before it starts again, wipe its disk"
                return Reply("done", message, {"warn": True}, state=MachineState.ABSENT)
            raise
        if spares and (await host.facts(f"{spares[0].operation_id}-create-0"))["job"] == "running":
            return Reply("not-yet", f"a join is still running on {host.destination}")
        work = (await self.steps()).reset()
        reply = facts.job_reply(self._label(action)) or await self._start_job(host, action, work)
        if not reply.done:
            return await self._follow(host, action, reply)
        for spare in spares:  # The record stays, so that a repeated call still finds the host.
            await SPARES.update(
                self.kube, spare.host, lambda old: (old or spares[0]).but(free=True)
            )
        return replace(reply, state=MachineState.ABSENT)

    async def _create(self, action: Action) -> Reply:
        machine = action.machine
        host = await self._spares.take(machine, str(action.details.get("host") or ""))
        facts = await host.facts(self._job(action))
        reply = facts.job_reply(self._label(action))
        if reply and reply.outcome == "failed" and facts["file"]:
            # Half a join is never repeated, since its etcd member may vote. The rollback undoes it.
            return replace(reply, fields={"final": True})
        if reply is None:
            work = (await self.steps()).join(machine, await self._invite(machine.role))
            reply = await self._start_job(host, action, work)
        return await self._follow(host, action, reply)

    async def _invite(self, role: Role) -> Invitation:
        busy = {claim.victim.name for claim in await NODE_CLAIMS.readable(self.kube)}
        nodes = [n for n in await ALL_NODES.fetch(self.kube) if n.ready and n.labelled_api_server]
        invite, invitation = await (await self.steps()).invite(role), None
        for node in sorted(nodes, key=lambda node: node.name in busy):
            with suppress(HostError):
                host, _ = await self._find(machine := Machine.of(node, Role.CONTROL_PLANE))
                if not (invitation := Invitation(await host.run(invite), machine)).answer.reason:
                    break
        if invitation is None:
            raise HostError("ssh reaches no control-plane host on which to create a join token")
        return invitation

    def _job(self, action: Action) -> str:
        return action.job(self.operation_id)

    def _label(self, action: Action) -> str:
        what = action.name if action.attempt else {CREATE: "the join"}.get(action.name, "the reset")
        return f"{what} on {action.machine.node}"
