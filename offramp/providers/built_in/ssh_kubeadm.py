"""The provider for kubeadm hosts that Offramp reaches by ssh."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from offramp.host.commands import why_it_cannot_start
from offramp.kube.api import Kube
from offramp.kube.kubeadm import cluster_configuration, kubelet_settings, parse_settings
from offramp.kube.nodes import ALL_NODES
from offramp.kube.records import NODE_CLAIMS, SPARES
from offramp.model.claim import Spare
from offramp.model.config import ProviderConfig
from offramp.model.errors import Refused
from offramp.model.kubernetes import Role
from offramp.model.node import Machine, MachineState
from offramp.model.upgrade import HostFacts
from offramp.providers.built_in.joining import join_configuration, split_patches
from offramp.providers.built_in.script import Answer, job_name, program, work_program
from offramp.providers.built_in.ssh import Host, HostError, why_another_host
from offramp.providers.command_provider import CommandProvider
from offramp.providers.provider import Action, Provider, ProviderCheck, Reply
from offramp.rules.upgrade.hand_edits import lost_kubelet_settings, will_accept_cgroup_v1


@dataclass(frozen=True)
class SshKubeadmProvider(Provider):
    name: str
    config: ProviderConfig
    kube: Kube
    operation_id: str
    power: CommandProvider
    """Runs `status`, `powerOff` and `powerOn`, which ssh cannot do for a dead host."""
    destinations: dict[str, str]
    """Where each Node last answered, so that this is tried first."""

    async def start(self, action: Action) -> Reply:
        if action.name in self.config.commands:
            return await self.power.start(action)
        try:
            if action.name == "create":
                return await self._create(action)
            if action.name == "destroy":
                return await self._destroy(action)
            host, _ = await self._find(action.machine)
            if action.name == "upgrade-addons":
                patches, _ = split_patches(self.config.kubeadm_args.upgrade)
                reason = (await host.run(program(action.name, patches))).reason
                return Reply("failed", reason) if reason else Reply("done")
            return await self._start_job(host, action, work_program(action, self.config))
        except HostError as error:
            return Reply("unreachable", str(error))

    async def poll(self, action: Action) -> Reply | None:
        try:
            if action.name == "create":
                return None  # `start` follows the join that it began.
            _, facts = await self._find(action.machine, self._job(action))
        except HostError as error:
            status = None if action.attempt else await self.power.poll(action)
            return status or Reply("unreachable", str(error))
        if action.attempt:
            return facts.job_reply(self._label(action))
        return Reply("done", state=MachineState.RUNNING)

    async def needs_reboot(self, machine: Machine) -> Reply:
        try:
            host, _ = await self._find(machine)
            return (await host.run(program("needs-reboot"))).needs_reboot_reply(machine.node)
        except HostError as error:
            return Reply("unreachable", str(error))

    async def check(self, machine: Machine | None, actions: Collection[str]) -> ProviderCheck:
        if why := why_it_cannot_start(["ssh"], self.power.commands.settings.folder):
            return ProviderCheck(Refused(f"provider {self.name}: {why}", "Install OpenSSH."))
        try:
            if machine:
                await self._find(machine)
        except HostError as error:
            if "destroy" in actions:  # A dead host's member and Node can still be removed.
                return ProviderCheck(warning=f"{error.cause}, so it cannot be reset yet")
            return ProviderCheck(Refused(error.cause, error.remedy))
        return ProviderCheck(state=MachineState.RUNNING)

    async def inspect(self, machine: Machine, version: str, api_server: str) -> HostFacts:
        patches, _ = split_patches(self.config.kubeadm_args.upgrade)
        words = ("check-upgrade", version, api_server, patches)
        try:
            host, _ = await self._find(machine)
            found = await host.run(program(*words, install=self.config.install or ()))
        except HostError as error:
            return HostFacts(unreachable=str(error))
        on_host, in_cluster = parse_settings(found["kubelet"]), await kubelet_settings(self.kube)
        patched, edits = found["kubelet_patches"], None
        if on_host and in_cluster:
            edits = lost_kubelet_settings(on_host, in_cluster, patched)
        return HostFacts(
            kubelet_edits=edits,
            has_package={"found": True, "missing": False}.get(found["package"]),
            has_images=bool(found["images"]),
            needs_cgroup_v1=bool(found["cgroup"])
            and not will_accept_cgroup_v1(in_cluster or {}, patched),
            certificates=found["certificates"],
            diff=found["diff"] if found["compared"] else None,
            patched_flags=found["patched"].split(),
        )

    async def _find(self, machine: Machine, job: str = "") -> tuple[Host, Answer]:
        """Returns the machine's host and its facts. Raises unless it is proved to be that one."""
        name, errors = machine.node, list[HostError]()
        recorded = [spare.host for spare in await SPARES.readable(self.kube) if spare.node == name]
        given = [self.config.hosts[name]] if name in self.config.hosts else []
        candidates = given or recorded or list(dict.fromkeys([name, *machine.addresses]))
        for destination in sorted(candidates, key=lambda each: each != self.destinations.get(name)):
            try:
                facts = await (host := Host(destination, self.config.user)).facts(job)
            except HostError as error:
                errors.append(error)
                continue
            if (why := why_another_host(machine, facts, destination in recorded)) is None:
                self.destinations[name] = destination
                return host, facts
            remedy = f"Check ssh_config, or name its host under hosts in provider {self.name}."
            errors.append(HostError(f"{destination} is not the host of {name}: {why}", remedy))
        raise HostError("; ".join(error.cause for error in errors), errors[-1].remedy)

    async def _start_job(self, host: Host, action: Action, work: str) -> Reply:
        answer = await host.run(program("job", self._job(action), "detach", text=work))
        label = self._label(action)
        return answer.job_reply(label) or Reply("not-started", f"{label} could not start")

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
            return Reply("not-yet", f"kubeadm join is still running on {host.destination}")
        work = program("reset", kubeadm_args=self.config.kubeadm_args.reset)
        reply = facts.job_reply(self._label(action)) or await self._start_job(host, action, work)
        if not reply.done:
            return await self._follow(host, action, reply)
        for spare in spares:  # The record stays, so that a repeated call still finds the host.
            await SPARES.update(
                self.kube, spare.host, lambda old: (old or spares[0]).but(free=True)
            )
        return replace(reply, state=MachineState.ABSENT)

    async def _create(self, action: Action) -> Reply:
        machine, host = action.machine, await self._take_spare(action.machine)
        facts = await host.facts(self._job(action))
        reply = facts.job_reply(self._label(action))
        if reply and reply.outcome == "failed" and facts["file"]:
            # Half a join is never repeated, since its etcd member may vote. The rollback undoes it.
            return replace(reply, fields={"final": True})
        if reply is None:
            patches, args = split_patches(self.config.kubeadm_args.join)
            text = join_configuration(machine, await self._invite(machine.role), patches)
            install = self.config.install or ()
            work = program("join", machine.version, install=install, kubeadm_args=args, text=text)
            reply = await self._start_job(host, action, work)
        return await self._follow(host, action, reply)

    async def _take_spare(self, machine: Machine) -> Host:
        """Records the choice in the cluster first, so that a retry never takes a second host."""
        stored = {each: await SPARES.read(self.kube, each) for each in self.config.spares}
        for destination, old in stored.items():
            if old and old.value.operation_id == self.operation_id:
                return Host(destination, self.config.user)
        reasons = []
        for destination, old in stored.items():
            host = Host(destination, self.config.user)
            try:
                if old and not old.value.free:
                    raise HostError(f"{destination} was taken for {old.value.node}")
                if files := (await host.facts()).lines.get("file"):
                    raise HostError(f"{destination} has a cluster's files, such as {files[0]}")
            except HostError as error:
                reasons.append(error.cause)
                continue
            spare = Spare(host=destination, node=machine.node, operation_id=self.operation_id)
            if await SPARES.write(self.kube, destination, spare, old):
                return host
        raise HostError(f"no spare is free: {'; '.join(reasons)}", "Add one under spares.")

    async def _invite(self, role: Role) -> Answer:
        busy = {claim.victim.name for claim in await NODE_CLAIMS.readable(self.kube)}
        nodes = [n for n in await ALL_NODES.fetch(self.kube) if n.ready and n.labelled_api_server]
        configuration, answer = await cluster_configuration(self.kube) or "", None
        for node in sorted(nodes, key=lambda node: node.name in busy):
            with suppress(HostError):
                host, _ = await self._find(Machine.of(node, Role.CONTROL_PLANE))
                if not (
                    answer := await host.run(program("invite", role, text=configuration))
                ).reason:
                    break
        if answer is None:
            raise HostError("ssh reaches no control-plane host on which to create a join token")
        return answer

    def _job(self, action: Action) -> str:
        return job_name(self.operation_id, action)

    def _label(self, action: Action) -> str:
        what = {"create": "kubeadm join", "destroy": "kubeadm reset"}.get(action.name, action.name)
        return f"{what} on {action.machine.node}"
