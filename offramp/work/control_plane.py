"""Work on the control plane that needs no drain: one machine at a time, and the leader last."""

from offramp.model.config import Config
from offramp.model.errors import Refused
from offramp.model.node import Victim
from offramp.model.provider import ON_HOST
from offramp.rules.topology import Topology
from offramp.work.kind import WorkKind


class ControlPlaneWork(WorkKind):
    def why_refused(self, victim: Victim, topology: Topology) -> Refused | None:
        return topology.distribution.why_it_cannot(self.work.action)

    @property
    def own_steps(self) -> list[str]:
        return [self.work.action]


class Defragmentation(ControlPlaneWork):
    def why_refused(self, victim: Victim, topology: Topology) -> Refused | None:
        view = topology.etcd
        if view and view.is_out_of_space:
            cause = "etcd is out of space, so the service can store nothing"
            return Refused(cause, "Run offramp etcd defrag with your own way to etcd.")
        if not (view and view.probed and victim.member_id):
            cause = f"Offramp reaches no etcd member on {victim.name}"
            return Refused(cause, "Configure a way to etcd in offramp.yaml.")
        return super().why_refused(victim, topology)

    def describe_step(self, name: str) -> str:
        return "the defragmentation"


class Renewal(ControlPlaneWork):
    @property
    def provider_actions(self) -> list[str]:
        return [ON_HOST]

    def describe_step(self, name: str) -> str:
        return "the renewal"


class Reconfiguring(ControlPlaneWork):
    """A kubelet's settings can restart pods, so a change of those drains each node."""

    backs_up_first = True

    @property
    def hosts_show_what_is_due(self) -> bool:
        return True

    def why_not_when_shared(self, config: Config) -> Refused | None:
        if config.needs_grants:
            return None
        cause = "a configuration can run anything on the hosts, and this service is shared"
        return Refused(cause, "Give the service `authorization: Cluster`.")

    @property
    def provider_actions(self) -> list[str]:
        return [ON_HOST]

    def describe_step(self, name: str) -> str:
        return "the reconfiguration"
