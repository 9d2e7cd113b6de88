"""What the rules know of a distribution. Each folder in offramp/distributions fills this in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from offramp.model.control_plane import BACKUP, DEFRAGMENT, RECONFIGURE, RECOVER, RENEW
from offramp.model.errors import Refused

_WORDS = {
    BACKUP: "back up etcd",
    DEFRAGMENT: "defragment etcd",
    RECOVER: "restore etcd",
    RENEW: "renew certificates",
    RECONFIGURE: "change the configuration",
}
ALL_CARE = tuple(_WORDS)


@dataclass(frozen=True)
class DistributionFacts:
    name: str = "unknown"
    how_to_stop: str = "stop kube-apiserver on {name}, or power the machine off"
    """What a person does about a removed machine's API server. `{name}` is the machine's."""
    api_server_unit: str | None = None
    """The systemd unit that runs the API server. Empty: a static pod. None: no pod can stop it."""
    api_servers_use_every_member: bool = False
    may_have_hosts_for_etcd_alone: bool = False
    members_are_api_servers: bool = False
    """True if a host that has an etcd member serves the API too, perhaps with no Node."""
    may_stop_before_leaving: bool = False
    """True if, asked to remove a member, it may stop that member first."""
    removal_annotation: str = ""
    """If set, it removes the member of a Node that gets this annotation, or that is deleted."""
    rejoins: bool = False
    """A removed server writes a tombstone file, and joins as a new member when it restarts."""
    etcd_folder: str = ""
    """Where that file is written by default."""
    brings_etcd: bool = False
    """True if each of its releases has one version of etcd."""
    how_to_reach_etcd: str = ""
    """This is set if nothing in the cluster leads to its etcd."""
    how_to_move_kubelets: str = (
        "Point them at a load balancer or a survivor first, each in its kubelet.conf."
    )
    how_to_move_endpoint: str = ""
    how_to_upgrade_addons: str = ""
    releases: str = ""
    """If it is one program: where each release has a folder. The kubelet comes with it."""
    first_build: str = ""
    """What follows the plus sign in the first release for a version of Kubernetes."""
    upgrades_one_minor: bool = False
    """True if even a worker must be taken through each minor version."""
    left_to_the_cloud: str = ""
    """This is set if a cloud runs the control plane, and says how its machines are changed."""
    looks_after: tuple[str, ...] = (BACKUP, DEFRAGMENT)
    """Which work on the control plane Offramp does there."""
    own_ways: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For the other work, how the distribution does it."""
    how_to_start_again: str = ""
    """How a control plane is started that a recovery has stopped, and not yet changed."""
    has_shell: bool = True
    usual_provider: str = "pod"

    def __str__(self) -> str:
        return self.name

    def why_it_cannot(self, work: str) -> Refused | None:
        if work in self.looks_after:
            return None
        if self.left_to_the_cloud:
            cause = f"{self.name} runs this cluster's control plane and its etcd"
            return Refused(cause, self.own_ways.get(work, "That is left to the cloud."))
        runs = "an unknown distribution" if self.name == "unknown" else self.name
        cause = f"the cluster runs {runs}, where Offramp does not {_WORDS[work]}"
        return Refused(cause, self.own_ways.get(work, "Use the tool that installed the cluster."))

    @property
    def node_deletion_removes_member(self) -> bool:
        return bool(self.removal_annotation)


@dataclass(frozen=True)
class Installation:
    """What the settings that an installer keeps in the cluster say."""

    chooses_etcd: bool = False
    """True if etcd's version follows that of Kubernetes, unless it is pinned."""
    pinned_etcd: str = ""
    has_external_etcd: bool = False
    hidden: str = ""
    """If Offramp's credentials may not read those settings, where they are."""
