"""What a kind of work decides for itself. The defaults are for work that only reboots."""

from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar

from offramp.model.config import ActionConfig, Config, RebootPolicy
from offramp.model.errors import Refused
from offramp.model.kubernetes import Node
from offramp.model.maintenance import HostWork, Work
from offramp.model.node import Victim
from offramp.model.provider import NEEDS_REBOOT, ON_HOST, REBOOT
from offramp.rules.topology import Topology

RETRY_AFTER = timedelta(seconds=30)


@dataclass(frozen=True)
class WorkKind:
    """Everything here is pure, so that plans, workflows and activities can all ask it."""

    work: Work

    touches_host: ClassVar[bool] = True
    """False for work that only takes a node out or puts it back. That makes no batch."""
    stays_out: ClassVar[bool] = False
    only_returns: ClassVar[bool] = False
    changes_version: ClassVar[bool] = False
    """If true, the control plane goes first, and a snapshot of etcd before that."""
    backs_up_first: ClassVar[bool] = False
    retry_after: ClassVar[timedelta] = RETRY_AFTER

    # Its identity.

    def is_same(self, other: Work) -> bool:
        fields = ("action", "reboot", "by_power", "version", "command", "drains")
        more = ("also", "is_built_in", "configuration")
        return all(getattr(self.work, name) == getattr(other, name) for name in (*fields, *more))

    @property
    def hosts_show_what_is_due(self) -> bool:
        """If true, no node is left out of a batch for having been done by an earlier one."""
        return False

    # Its checks.

    def why_not_configured(self, config: Config) -> Refused | None:
        return None

    def why_not_when_shared(self, config: Config) -> Refused | None:
        """Anybody may reach a shared Temporal server. Only its owner reaches an embedded one."""
        return None

    def why_refused(self, victim: Victim, topology: Topology) -> Refused | None:
        return None

    def is_done_already(self, node: Node, topology: Topology) -> bool:
        return False

    # Its steps.

    def action(self, config: Config) -> ActionConfig | None:
        return None

    @property
    def steps(self) -> list[str]:
        """The work on the host that comes before any reboot. Each is judged before it starts."""
        return [*(each.action for each in self.work.also), *self.own_steps]

    @property
    def own_steps(self) -> list[str]:
        return []

    @property
    def provider_actions(self) -> list[str]:
        reboot = {RebootPolicy.IF_NEEDED: [REBOOT, NEEDS_REBOOT], RebootPolicy.ALWAYS: [REBOOT]}
        on_host = any(each.on_host for each in (self.work, *self.work.also))
        return [ON_HOST] * on_host + reboot.get(self.work.reboot, [])

    @property
    def only_reboots_if_needed(self) -> bool:
        return not self.steps and self.work.reboot is RebootPolicy.IF_NEEDED

    def describe_step(self, name: str) -> str:
        return "the reboot command" if name == REBOOT else name

    def has_failed_for_good(self, tried: HostWork, outcome: str) -> bool:
        """A step that was cut off may still run, so its node cannot be put back."""
        retries = self.work.retries
        has_ended = outcome in ("failed", "not-started")
        return has_ended and retries is not None and tried.failures > retries

    # Its proof, beyond that the node is back and well.

    def why_not_proved(self, node: Node, topology: Topology) -> str | None:
        return None
