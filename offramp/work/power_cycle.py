"""A reboot by switching the machine off and on, which a repair prefers."""

from offramp.model.provider import POWER_OFF, POWER_ON
from offramp.work.kind import WorkKind


class PowerCycle(WorkKind):
    @property
    def own_steps(self) -> list[str]:
        return [POWER_OFF, POWER_ON]

    @property
    def provider_actions(self) -> list[str]:
        return self.steps
