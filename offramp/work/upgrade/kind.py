"""An upgrade in place. The versions that run show what is left of it, and prove it."""

from datetime import timedelta

from offramp.model.errors import Refused
from offramp.model.kubernetes import Node
from offramp.model.maintenance import HostWork
from offramp.model.node import Victim
from offramp.model.provider import UPGRADE, UPGRADE_KUBELET
from offramp.model.upgrade import UpgradeCheck
from offramp.model.version import Version
from offramp.rules.etcd.versions import why_etcd_cannot_follow
from offramp.rules.topology import Topology
from offramp.work.kind import WorkKind
from offramp.work.upgrade.versions import has_reached, why_not_upgraded, why_path_is_unsafe


class Upgrade(WorkKind):
    changes_version = True
    retry_after = timedelta(seconds=5)  # It may fail once, just as an API server restarts.

    @property
    def hosts_show_what_is_due(self) -> bool:
        return True

    def why_refused(self, victim: Victim, topology: Topology) -> Refused | None:
        if (target := Version.read(self.work.version)) is None:
            return Refused("an upgrade needs a version, such as v1.34.3")
        why = why_path_is_unsafe([self.work.version], [victim.name], topology)
        if victim.control_plane and UpgradeCheck.ETCD_VERSION not in self.work.ignored_checks:
            why = why or why_etcd_cannot_follow(topology, target)
        return Refused(why) if why else None

    def is_done_already(self, node: Node, topology: Topology) -> bool:
        return has_reached(node, topology, self.work.version)

    @property
    def own_steps(self) -> list[str]:
        return [UPGRADE, UPGRADE_KUBELET]

    @property
    def provider_actions(self) -> list[str]:
        return [UPGRADE, *super().provider_actions]

    def describe_step(self, name: str) -> str:
        own = {UPGRADE: "the upgrade", UPGRADE_KUBELET: "the kubelet's upgrade"}
        return own.get(name) or super().describe_step(name)

    def has_failed_for_good(self, tried: HostWork, outcome: str) -> bool:
        return tried.failures > (1 if self.work.retries is None else self.work.retries)

    def why_not_proved(self, node: Node, topology: Topology) -> str | None:
        return why_not_upgraded(node, topology, self.work.version)
