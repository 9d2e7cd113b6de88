"""The provider that asks a person."""

from offramp.model.provider import CREATE, DESTROY, NEEDS_REBOOT, REBOOT, UPGRADE, ProviderConfig
from offramp.model.reply import Reply
from offramp.providers.provider import Action, Provider, ProviderContext


class ManualProvider(Provider):
    """A person does the work. A reboot is proved; the rest is confirmed by `offramp release`."""

    async def start(self, action: Action) -> Reply:
        machine = action.machine
        which = f"({machine.identity or 'no provider ID'})"
        if action.name == "upgrade":
            which = f"to {machine.version}" + (", as the first of the control plane" * action.first)
        if action.name == "create":
            zone = f" in zone {machine.zone}" if machine.zone else ""
            which = f"({machine.role} {machine.version}){zone}"
        return Reply("needs-a-person", f"a person must {action.name} {machine.node} {which}")


class ManualConfig(ProviderConfig):
    """A person does the work, when status asks for it."""

    is_manual = True

    def can(self, action: str) -> bool:
        return action in (CREATE, DESTROY, REBOOT, NEEDS_REBOOT, UPGRADE)

    def build(self, context: ProviderContext) -> Provider:
        return ManualProvider()
