"""One of the `actions` in offramp.yaml, or the command of `offramp run`."""

from offramp.model.config import ActionConfig, Config
from offramp.model.errors import Refused
from offramp.model.provider import REBOOT
from offramp.work.kind import WorkKind

_MAKE_IT_AN_ACTION = "Put the command under actions in offramp.yaml, and use offramp maintain."


class UserAction(WorkKind):
    def action(self, config: Config) -> ActionConfig | None:
        return config.actions.get(self.work.action)

    def why_not_configured(self, config: Config) -> Refused | None:
        name, action = self.work.action, self.action(config)
        is_other = action and self.work.command not in ("", action.digest)
        if is_other or (action and action.drain and not self.work.drains):
            return Refused(
                f"the service has another command for action {name} than the plan showed",
                "Give both the same offramp.yaml, and run the command again for a new plan.",
            )
        return None

    @property
    def own_steps(self) -> list[str]:
        return [self.work.action]


class HostCommand(UserAction):
    """The command of `offramp run`. Whoever may start one is root on every host."""

    def action(self, config: Config) -> ActionConfig | None:
        return ActionConfig(on_host=self.work.host_command, drain=self.work.drains)

    def why_not_configured(self, config: Config) -> Refused | None:
        if config.allow_run is False:
            return Refused("allowRun is false in offramp.yaml", _MAKE_IT_AN_ACTION)
        return None

    def why_not_when_shared(self, config: Config) -> Refused | None:
        if config.allow_run and config.needs_grants:
            return None
        cause = "`offramp run` is root on every host, and this service is shared"
        settings = "`allowRun: true` and `authorization: Cluster`"
        return Refused(cause, f"{_MAKE_IT_AN_ACTION} Or give the service {settings}.")

    def describe_step(self, name: str) -> str:
        return super().describe_step(name) if name == REBOOT else "the command"
