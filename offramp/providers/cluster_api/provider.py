"""The provider that has Cluster API destroy a machine, by deleting its Machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from offramp.model.cluster_api import PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK
from offramp.model.node import MachineState
from offramp.model.reply import Reply
from offramp.model.wording import one_line
from offramp.providers.cluster_api.management import ManagementCluster
from offramp.providers.provider import Action, Provider


@dataclass(frozen=True)
class ClusterApiProvider(Provider):
    management: ManagementCluster
    hooks: Sequence[str] = (PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK)
    """Offramp's hook annotations to remove from the Machine, so that its deletion can continue."""

    async def start(self, action: Action) -> Reply:
        assert action.owner is not None
        if (machine := await self.management.machine(action.owner)) is None:
            return Reply("done")
        if not machine.deletion_timestamp:
            await self.management.delete(machine)
        await self.management.annotate(machine, dict.fromkeys(self.hooks))
        return Reply("not-yet", "" if machine.deletion_timestamp else f"deleted {machine}")

    async def poll(self, action: Action) -> Reply:
        assert action.owner is not None
        if (machine := await self.management.machine(action.owner)) is None:
            message = "Cluster API has finished deleting the Machine"
            return Reply("done", message, state=MachineState.ABSENT)
        why = one_line(machine.deleting_message) or machine.deleting_reason or "it has not begun"
        return Reply("not-yet", f"Cluster API is deleting {machine}: {why}")
