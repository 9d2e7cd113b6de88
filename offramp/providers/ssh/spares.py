"""Taking a host that is in no cluster for a new machine."""

from dataclasses import dataclass

from offramp.hosts.script import Answer, HostError
from offramp.kube.api import Kube
from offramp.kube.nodes import read_node
from offramp.kube.records import ADDITION_RECORDS, GROUP_RECORDS, SPARES
from offramp.model.claim import Spare
from offramp.model.node import Machine
from offramp.providers.ssh.config import SshConfig
from offramp.providers.ssh.host import Host


@dataclass(frozen=True)
class Spares:
    config: SshConfig
    kube: Kube
    operation_id: str

    async def take(self, machine: Machine, named: str) -> Host:
        """Records the choice in the cluster first, so that a retry never takes a second host."""
        hosts = [named] if named else self.config.spares
        stored = {each: await SPARES.read(self.kube, each) for each in hosts}
        for destination, old in stored.items():
            if old and old.value.operation_id == self.operation_id:
                return Host(destination, self.config.user)
        reasons = []
        for destination, old in stored.items():
            try:
                if old and not old.value.free and not (named and await self._is_stale(old.value)):
                    raise HostError(f"{destination} was taken for {old.value.node}")
                await self.facts_if_blank(destination)
            except HostError as error:
                if named:
                    raise
                reasons.append(error.cause)
                continue
            spare = Spare(host=destination, node=machine.node, operation_id=self.operation_id)
            if await SPARES.write(self.kube, destination, spare, old):
                return Host(destination, self.config.user)
        raise HostError(f"no spare is free: {'; '.join(reasons)}", "Add one under spares.")

    async def facts_if_blank(self, destination: str) -> Answer:
        facts = await Host(destination, self.config.user).facts()
        if files := facts.lines.get("file"):
            cause = f"{destination} has a cluster's files, such as {files[0]}"
            raise HostError(cause, "If it is no longer in that cluster, reset it first.")
        return facts

    async def _is_stale(self, spare: Spare) -> bool:
        """Somebody has removed its machine and reset it by hand."""
        joining = [name for each in await GROUP_RECORDS.all(self.kube) for name in each.joining]
        other = await ADDITION_RECORDS.read(self.kube, spare.node)
        is_joining = other and other.value.joining.request.operation_id == spare.operation_id
        return not (is_joining or spare.node in joining or await read_node(self.kube, spare.node))
