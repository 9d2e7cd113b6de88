"""Which actions an object may name."""

from collections.abc import Collection

from offramp.model.config import Config
from offramp.model.maintenance import REMOVE


def why_action_is_not_allowed(action: str, built_in: Collection[str], config: Config) -> str | None:
    if action not in built_in and action not in config.actions:
        known = ", ".join([*built_in, *sorted(config.actions)])
        return f"there is no action {action}; the service has {known}"
    allowed = config.objects.actions
    if action == REMOVE if allowed is None else action not in allowed:
        return (
            f"the service lets no object {action} a node; add it to objects.actions in offramp.yaml"
        )
    return None
