"""A reboot by the provider's command. A new boot ID proves it."""

from offramp.work.kind import WorkKind


class Reboot(WorkKind):
    @property
    def hosts_show_what_is_due(self) -> bool:
        return self.only_reboots_if_needed
