"""One of the `actions` in offramp.yaml. Its command is part of its identity."""

from offramp.model.config import Config
from offramp.model.errors import Refused
from offramp.model.provider import ON_HOST
from offramp.work.kind import WorkKind


class UserAction(WorkKind):
    def why_not_configured(self, config: Config) -> Refused | None:
        name = self.work.action
        if (action := config.actions.get(name)) and self.work.command not in ("", action.digest):
            return Refused(
                f"the service has another command for action {name} than the plan showed",
                "Give both the same offramp.yaml, and run the command again for a new plan.",
            )
        return None

    @property
    def steps(self) -> list[str]:
        return [self.work.action]

    @property
    def provider_actions(self) -> list[str]:
        return [ON_HOST] * self.work.on_host + super().provider_actions
