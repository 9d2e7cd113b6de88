"""The schema of offramp.yaml: a cluster, access to its etcd, and the commands Offramp may run."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from offramp.model.backup import BackupsConfig
from offramp.model.base import LenientEnum, UserInput, digest
from offramp.model.cluster_api import ClusterApiOptions
from offramp.model.config_values import Arguments, File, Name, Uid, WebAddress
from offramp.model.duration import Duration
from offramp.model.errors import NotConfigured
from offramp.model.etcd_config import EtcdConfig
from offramp.model.policy import WINDOW, ApprovalRule, Authorization, Freeze, Gate, Window
from offramp.model.provider import (
    CREATE,
    DESTROY,
    POWER_OFF,
    POWER_ON,
    STATUS,
    UPGRADE_KUBELET,
    AnyProviderConfig,
    ProviderConfig,
)


class RebootPolicy(LenientEnum):
    NEVER = "Never"
    IF_NEEDED = "IfNeeded"
    ALWAYS = "Always"


class ActionConfig(UserInput):
    """Work that `offramp maintain` does on a node."""

    command: Arguments | None = Field(
        None, description="A command that runs where Offramp runs. Give this or onHost."
    )
    on_host: Arguments | None = Field(
        None, description="A command that the node's provider runs on the host, as root."
    )
    reboot: RebootPolicy = Field(
        RebootPolicy.NEVER, description="Whether the node is rebooted after the command."
    )
    drain: bool = Field(
        True,
        description="With false, the command runs while the node is in service. A reboot still "
        "drains it first.",
    )
    timeout: Duration = Field(
        timedelta(hours=1),
        description="After this long the command is reported as overdue. It is never stopped.",
    )

    @model_validator(mode="after")
    def _has_one_command(self) -> Self:
        if bool(self.command) == bool(self.on_host):
            raise ValueError("give either command, which runs here, or onHost, which runs there")
        return self

    @property
    def digest(self) -> str:
        return digest([self.command, self.on_host])


class Phase(LenientEnum):
    PRE_DRAIN = "pre-drain"
    PRE_TERMINATE = "pre-terminate"
    PRE_ACTION = "pre-action"
    POST_ACTION = "post-action"
    BETWEEN_NODES = "between-nodes"
    BLOCKED = "blocked"


class Hook(UserInput):
    name: Name = Field(description="The name that status shows, and that `offramp release` takes.")
    phase: Phase = Field(description="When the hook runs.")
    command: Arguments = Field(description="The program and its arguments.")
    timeout: Duration = Field(timedelta(minutes=5), description="How long one call may take.")

    @model_validator(mode="after")
    def _has_timeout(self) -> Self:
        if not self.timeout:
            raise ValueError("timeout must be more than zero")
        return self


class LocalData(LenientEnum):
    WARN = "Warn"
    HOLD = "Hold"


class DoNotDisrupt(LenientEnum):
    WARN = "Warn"
    WAIT = "Wait"


class DrainConfig(UserInput):
    local_data: LocalData = Field(
        LocalData.HOLD,
        description="With Hold, a machine with local data is not destroyed until a person "
        "releases it.",
    )
    do_not_disrupt: DoNotDisrupt | None = Field(
        DoNotDisrupt.WAIT,
        description="With Wait, the drain waits for pods that Karpenter's or the autoscaler's "
        "annotation protects.",
    )
    await_recovery: bool | None = Field(
        True, description="Whether the next node waits until the evicted workloads have recovered."
    )
    surge: bool = Field(
        False, description="Whether a Deployment's new pod starts before its old pod is evicted."
    )


class ObjectsConfig(UserInput):
    actions: list[Name] | None = Field(
        None, description="The actions that objects may name. By default, all but `remove`."
    )
    requests_at_once: int = Field(
        1, ge=1, description="How many NodeRequests are worked on at once. A drained one is done."
    )


class Config(UserInput):
    cluster: Name | None = Field(
        None,
        description="The cluster's name in workflow ids and task queues. By default it is the "
        "first 8 characters of the UID of kube-system.",
    )
    cluster_uid: Uid | None = Field(
        None, description="The UID of kube-system. With it, this file works on no other cluster."
    )
    kubeconfig: File | None = Field(
        None, description="The kubeconfig. By default Offramp finds it as kubectl does."
    )
    context: str | None = Field(
        None, description="The kubeconfig's context. By default it is the current one."
    )
    temporal_ui: WebAddress | None = Field(
        None,
        description="Where the UI of a configured Temporal is, so that `status` can link to it.",
    )
    etcd: EtcdConfig = Field(default_factory=EtcdConfig, description="How Offramp reaches etcd.")
    default_provider: Name | None = Field(
        None, description="The provider to use when neither --provider nor a group names one."
    )
    providers: dict[Name, AnyProviderConfig] = Field(
        default_factory=dict,
        description="The providers, by name. A provider reboots, upgrades, creates and destroys "
        "machines.",
    )
    actions: dict[Name, ActionConfig] = Field(
        default_factory=dict,
        description="The work that `offramp maintain` can do on a drained node, by name.",
    )
    hooks: list[Hook] = Field(
        default_factory=list, description="Commands that run at set points of an operation."
    )
    drain: DrainConfig = Field(DrainConfig(), description="How a drain protects workloads.")
    windows: list[Window] = Field(
        default_factory=list,
        description="The times at which nodes may be disrupted. With none, any time will do.",
    )
    freezes: list[Freeze] = Field(
        default_factory=list,
        description="Days on which no node is disrupted, whatever the windows say.",
    )
    gates: list[Gate] = Field(
        default_factory=list, description="Conditions that must hold before each node is disrupted."
    )
    approvals: list[ApprovalRule] = Field(
        default_factory=list, description="Which nodes need a second person's approval."
    )
    authorization: Authorization = Field(
        Authorization.CLAIMED,
        description="With Cluster, a start or an override counts only with a grant in the cluster.",
    )
    backups: BackupsConfig = Field(BackupsConfig(), description="Where backups of etcd go.")
    objects: ObjectsConfig = Field(
        ObjectsConfig(), description="What a MaintenancePolicy or a NodeRequest may ask for."
    )
    allow_run: bool | None = Field(
        None,
        description="Whether `offramp run` may run any command as root on the hosts. The embedded "
        "service allows it. A shared one needs true here, and `authorization: Cluster`.",
    )
    return_timeout: Duration = Field(
        timedelta(minutes=15),
        description="How long a node may take to come back before it is reported as overdue.",
    )
    upgrade_settle: Duration = Field(
        timedelta(seconds=20),
        description="How long an upgraded control-plane node must stay well, since its etcd "
        "restarts twice.",
    )
    heed_cordons: bool | None = Field(
        True,
        description="Whether a control-plane node waits while somebody else has cordoned another "
        "one.",
    )
    blocked_after: Duration = Field(
        timedelta(minutes=1),
        description="How long an operation must be blocked before the `blocked` hooks run.",
    )
    await_shutdown: bool | None = Field(
        True,
        description="Whether a removal sees to it that the machine's API server stops. With "
        "false, that is left to your provider or your script.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.blocked_after:
            raise ValueError("blockedAfter must be above zero: use 1s, or drop the blocked hooks")
        if self.default_provider and self.default_provider not in self.providers:
            raise ValueError(f"defaultProvider {self.default_provider} is not under providers")
        if taken := self.actions.keys() & {"drain", "return", "reboot", "upgrade"}:
            raise ValueError(f"offramp {min(taken)} is a command; give that action another name")
        own = {UPGRADE_KUBELET, CREATE, DESTROY, STATUS, POWER_OFF, POWER_ON}
        if taken := self.actions.keys() & own:
            raise ValueError(f"{min(taken)} is a provider's action; give yours another name")
        if sum(isinstance(each, ClusterApiOptions) for each in self.providers.values()) > 1:
            raise ValueError("a cluster has one Cluster object, so one cluster-api provider")
        names = [(hook.phase, hook.name) for hook in self.hooks]
        for phase, name in names:
            if names.count((phase, name)) > 1:
                raise ValueError(f"two {phase} hooks are named {name}; rename one")
        released = [WINDOW, *{hook.name for hook in self.hooks}, *(g.name for g in self.gates)]
        for gate in self.gates:
            if released.count(gate.name) > 1:
                raise ValueError(
                    f"offramp release could not tell what {gate.name} is; rename the gate"
                )
        return self

    @property
    def waivable(self) -> list[str]:
        """The names under which a person can make an exception for a whole operation."""
        return [WINDOW] * bool(self.windows or self.freezes) + [gate.name for gate in self.gates]

    @property
    def restricts_nodes(self) -> bool:
        return bool(self.waivable or self.approvals)

    @property
    def needs_grants(self) -> bool:
        return self.authorization is Authorization.CLUSTER

    @property
    def cluster_api(self) -> tuple[str, ClusterApiOptions] | None:
        """The name and the settings of the provider of that type."""
        found = ((n, p) for n, p in self.providers.items() if isinstance(p, ClusterApiOptions))
        return next(found, None)

    def hooks_in(self, phase: Phase) -> list[Hook]:
        return [hook for hook in self.hooks if hook.phase is phase]

    def provider(self, name: str) -> ProviderConfig:
        if name not in self.providers:
            known = ", ".join(sorted(self.providers)) or "none"
            raise NotConfigured(
                f"provider {name[:80]!r} is not in the configuration, which has: {known}",
                "Name one of those, or add it under providers in offramp.yaml.",
            )
        return self.providers[name]

    def action(self, name: str) -> ActionConfig:
        if name not in self.actions:
            known = ", ".join(sorted(self.actions)) or "none"
            raise NotConfigured(
                f"action {name[:80]!r} is not in the configuration, which has: {known}",
                "Name one of those, or add it under actions in offramp.yaml.",
            )
        return self.actions[name]
