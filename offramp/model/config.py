"""The schema of offramp.yaml: a cluster, access to its etcd, and the commands Offramp may run."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_camel

from offramp.model.base import LenientEnum, UserInput
from offramp.model.config_values import Arguments, Destination, EtcdUrl, File, Name, WebAddress
from offramp.model.duration import Duration
from offramp.model.errors import BadInput
from offramp.model.policy import WINDOW, ApprovalRule, Authorization, Freeze, Gate, Window


class Access(LenientEnum):
    AUTO = "auto"
    DIRECT = "direct"
    EXEC = "exec"
    PORT_FORWARD = "port-forward"
    COMMAND = "command"
    EXTERNAL = "external"


class SecretRef(UserInput):
    """A Secret with the keys ca.crt, tls.crt and tls.key."""

    name: str
    namespace: str = "kube-system"


class EtcdConfig(UserInput):
    access: Access = Access.AUTO
    endpoints: list[EtcdUrl] = Field(default_factory=list)
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None
    secret: SecretRef | None = None
    command: Arguments | None = None
    """A command that runs etcdctl on a member's host. {host} and {name} are that member's."""
    hosts: list[str] = Field(default_factory=list)
    """The hosts that `command` first asks for members. They default to the control plane's."""
    prefix: str = "/registry"
    members: dict[str, str] = Field(default_factory=dict)
    """Maps a Node name to a member name, or to "none", where Offramp cannot match them itself."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give certFile and keyFile together")
        if self.access is Access.COMMAND and not self.command:
            raise ValueError("access: command needs a command, such as [ssh, '{host}', etcdctl]")
        return self


class ProviderType(LenientEnum):
    COMMAND = "command"
    MANUAL = "manual"
    CLUSTER_API = "cluster-api"
    SSH_KUBEADM = "ssh-kubeadm"
    POD = "pod"


ON_HOST = "onHost"
_HOST_WORK = {"reboot", "needsReboot", "upgrade", ON_HOST}
_POWER = {"status", "power_off", "power_on"}
_KEYS_BY_TYPE = {
    ProviderType.COMMAND: {"create", "destroy", "reboot", "needs_reboot", "upgrade", *_POWER},
    ProviderType.SSH_KUBEADM: {"user", "hosts", "spares", "install", "kubeadm_args", *_POWER},
    ProviderType.POD: {"image", "install", "kubeadm_args"},
}


class KubeadmArgs(UserInput):
    upgrade: list[str] = Field(default_factory=list)
    join: list[str] = Field(default_factory=list)
    reset: list[str] = Field(default_factory=list)


class ProviderConfig(UserInput):
    type: ProviderType = ProviderType.COMMAND
    create: Arguments | None = None
    destroy: Arguments | None = None
    status: Arguments | None = None
    reboot: Arguments | None = None
    needs_reboot: Arguments | None = None
    upgrade: Arguments | None = None
    power_off: Arguments | None = None
    power_on: Arguments | None = None
    timeout: Duration = timedelta(minutes=15)
    user: Destination | None = None
    hosts: dict[str, Destination] = Field(default_factory=dict)
    """Maps a Node's name to its host, where ssh reaches it by neither its name nor its address."""
    spares: list[Destination] = Field(default_factory=list)
    install: Arguments | None = None
    kubeadm_args: KubeadmArgs = KubeadmArgs()
    image: str = "busybox"
    kubeconfig: File | None = None
    """The management cluster's kubeconfig. This and the fields below apply only to cluster-api."""
    context: str | None = None
    namespace: Name = "default"
    cluster: Name | None = None
    on_node_delete: bool = False
    hold_deletions: bool = False
    remove_etcd_members: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.type is ProviderType.COMMAND and not self.commands:
            raise ValueError("a command provider needs destroy, reboot or another command")
        given = self.model_dump(exclude_defaults=True, by_alias=False).keys()
        for kind, keys in _KEYS_BY_TYPE.items():
            if foreign := (given & keys) - _KEYS_BY_TYPE.get(self.type, set()):
                what = "runs no commands" if kind is ProviderType.COMMAND else "takes no such key"
                key = to_camel(min(foreign))
                raise ValueError(f"a {self.type} provider {what}; for {key}, use type: {kind}")
        if (self.type is ProviderType.CLUSTER_API) != (self.cluster is not None):
            raise ValueError("cluster, the Cluster object's name, goes with type: cluster-api")
        needs_cluster_api = self.on_node_delete or self.hold_deletions or self.remove_etcd_members
        if needs_cluster_api and not self.cluster:
            raise ValueError("onNodeDelete, holdDeletions and removeEtcdMembers need cluster-api")
        if not self.timeout:
            raise ValueError("timeout must be more than zero")
        return self

    @property
    def commands(self) -> dict[str, list[str]]:
        commands = {"create": self.create, "destroy": self.destroy, "status": self.status}
        commands |= {"reboot": self.reboot, "needsReboot": self.needs_reboot}
        commands |= {"upgrade": self.upgrade, "powerOff": self.power_off, "powerOn": self.power_on}
        return {action: command for action, command in commands.items() if command}

    @property
    def is_built_in(self) -> bool:
        return self.type in (ProviderType.SSH_KUBEADM, ProviderType.POD)

    def can(self, action: str) -> bool:
        own = {
            ProviderType.MANUAL: {"create", "destroy", *_HOST_WORK} - {ON_HOST},
            ProviderType.CLUSTER_API: {"destroy"},
            ProviderType.SSH_KUBEADM: {
                "destroy",
                *_HOST_WORK,
                *(["create"] if self.spares else []),
            },
            ProviderType.POD: _HOST_WORK,
        }
        return action in own.get(self.type, ()) or action in self.commands


class RebootPolicy(LenientEnum):
    NEVER = "Never"
    IF_NEEDED = "IfNeeded"
    ALWAYS = "Always"


class ActionConfig(UserInput):
    """Work that `offramp maintain` does on a drained node."""

    command: Arguments | None = None
    on_host: Arguments | None = None
    """A command that the node's provider runs on the host, as root."""
    reboot: RebootPolicy = RebootPolicy.NEVER
    timeout: Duration = timedelta(hours=1)
    """After this the command is reported as overdue. It is never stopped."""

    @model_validator(mode="after")
    def _has_one_command(self) -> Self:
        if bool(self.command) == bool(self.on_host):
            raise ValueError("give either command, which runs here, or onHost, which runs there")
        return self


class Phase(LenientEnum):
    PRE_DRAIN = "pre-drain"
    PRE_TERMINATE = "pre-terminate"
    PRE_ACTION = "pre-action"
    POST_ACTION = "post-action"
    BETWEEN_NODES = "between-nodes"
    BLOCKED = "blocked"


class Hook(UserInput):
    name: Name
    phase: Phase
    command: Arguments
    timeout: Duration = timedelta(minutes=5)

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
    """Where a setting is None, a maintenance has the protection and a removal does not."""

    local_data: LocalData = LocalData.WARN
    do_not_disrupt: DoNotDisrupt | None = None
    await_recovery: bool | None = None
    surge: bool = False

    def heeds_annotations(self, is_maintenance: bool) -> bool:
        return self.do_not_disrupt is DoNotDisrupt.WAIT if self.do_not_disrupt else is_maintenance


class Config(UserInput):
    cluster: Name | None = None
    kubeconfig: File | None = None
    context: str | None = None
    temporal_ui: WebAddress | None = None
    """Where the UI of a configured Temporal is, so that `status` can link to it."""
    etcd: EtcdConfig = Field(default_factory=EtcdConfig)
    default_provider: Name | None = None
    providers: dict[Name, ProviderConfig] = Field(default_factory=dict)
    actions: dict[Name, ActionConfig] = Field(default_factory=dict)
    hooks: list[Hook] = Field(default_factory=list)
    drain: DrainConfig = DrainConfig()
    windows: list[Window] = Field(default_factory=list)
    freezes: list[Freeze] = Field(default_factory=list)
    gates: list[Gate] = Field(default_factory=list)
    approvals: list[ApprovalRule] = Field(default_factory=list)
    authorization: Authorization = Authorization.CLAIMED
    return_timeout: Duration = timedelta(minutes=15)
    """How long a node may take to come back before it is reported as overdue."""
    upgrade_settle: Duration = timedelta(seconds=20)
    """How long an upgraded control-plane node must stay well, since its etcd restarts twice."""
    heed_cordons: bool | None = None
    """Whether a control-plane node waits while somebody else has cordoned another one.

    By default a maintenance waits and a removal does not.
    """
    blocked_after: Duration = timedelta(minutes=1)
    """How long an operation must be blocked before the `blocked` hooks run."""
    await_shutdown: bool | None = None
    """Whether a removal with no provider waits until the machine's API server has stopped.

    By default it waits only if a person confirmed its plan at a terminal.
    """

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.blocked_after:
            raise ValueError("blockedAfter must be above zero: use 1s, or drop the blocked hooks")
        if self.default_provider and self.default_provider not in self.providers:
            raise ValueError(f"defaultProvider {self.default_provider} is not under providers")
        if taken := self.actions.keys() & {"drain", "return", "reboot", "upgrade"}:
            raise ValueError(f"offramp {min(taken)} is a command; give that action another name")
        if taken := self.actions.keys() & {
            "upgrade-kubelet",
            "create",
            "destroy",
            "status",
            "powerOff",
            "powerOn",
        }:
            raise ValueError(f"{min(taken)} is a provider's action; give yours another name")
        if sum(bool(provider.cluster) for provider in self.providers.values()) > 1:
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

    def hooks_in(self, phase: Phase) -> list[Hook]:
        return [hook for hook in self.hooks if hook.phase is phase]

    def provider(self, name: str) -> ProviderConfig:
        if name not in self.providers:
            known = ", ".join(sorted(self.providers)) or "none"
            raise BadInput(
                f"provider {name[:80]!r} is not in the configuration, which has: {known}",
                "Name one of those, or add it under providers in offramp.yaml.",
            )
        return self.providers[name]

    def action(self, name: str) -> ActionConfig:
        if name not in self.actions:
            known = ", ".join(sorted(self.actions)) or "none"
            raise BadInput(
                f"action {name[:80]!r} is not in the configuration, which has: {known}",
                "Name one of those, or add it under actions in offramp.yaml.",
            )
        return self.actions[name]
