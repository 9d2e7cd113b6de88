"""The schema of offramp.yaml: a cluster, access to its etcd, and the commands Offramp may run."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_camel

from offramp.model.base import LenientEnum, UserInput, digest
from offramp.model.config_values import Arguments, Destination, EtcdUrl, File, Name, Uid, WebAddress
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

    name: str = Field(description="The Secret's name.")
    namespace: str = Field("kube-system", description="The Secret's namespace.")


class EtcdConfig(UserInput):
    access: Access = Field(
        Access.AUTO,
        description="How Offramp reaches etcd. With auto, it chooses from the other keys.",
    )
    endpoints: list[EtcdUrl] = Field(
        default_factory=list, description="Members' client addresses. One live member is enough."
    )
    ca_file: File | None = Field(
        None, description="The certificate of the authority that signed the members' certificates."
    )
    cert_file: File | None = Field(None, description="A client certificate. It goes with keyFile.")
    key_file: File | None = Field(None, description="The key of the client certificate.")
    secret: SecretRef | None = Field(
        None, description="A Secret with ca.crt, tls.crt and tls.key, in place of the three files."
    )
    command: Arguments | None = Field(
        None,
        description="A command that runs etcdctl on a member's host. {host} and {name} are that "
        "member's.",
    )
    hosts: list[str] = Field(
        default_factory=list,
        description="The hosts that `command` first asks for members. They default to the control"
        " plane's.",
    )
    prefix: str = Field(
        "/registry", description="The prefix under which the API server keeps its keys."
    )
    members: dict[str, str] = Field(
        default_factory=dict,
        description="Maps a Node's name to a member's name, or to none, where Offramp cannot "
        "match them.",
    )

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
    upgrade: list[str] = Field(
        default_factory=list, description="More arguments for `kubeadm upgrade`."
    )
    join: list[str] = Field(default_factory=list, description="More arguments for `kubeadm join`.")
    reset: list[str] = Field(
        default_factory=list, description="More arguments for `kubeadm reset`."
    )


class ProviderConfig(UserInput):
    type: ProviderType = Field(
        ProviderType.COMMAND,
        description="The kind of provider, which decides which other keys it takes.",
    )
    create: Arguments | None = Field(
        None, description="For command: makes a machine and joins it to the cluster."
    )
    destroy: Arguments | None = Field(None, description="For command: destroys a machine.")
    status: Arguments | None = Field(
        None,
        description="For command and ssh-kubeadm: prints whether a machine is running, off or "
        "absent.",
    )
    reboot: Arguments | None = Field(None, description="For command: reboots a machine.")
    needs_reboot: Arguments | None = Field(
        None, description="For command: prints whether a machine needs a reboot."
    )
    upgrade: Arguments | None = Field(
        None, description="For command: brings a machine to a version of Kubernetes."
    )
    power_off: Arguments | None = Field(
        None, description="For command and ssh-kubeadm: cuts a machine's power, during a repair."
    )
    power_on: Arguments | None = Field(
        None,
        description="For command and ssh-kubeadm: switches a machine on again, during a repair.",
    )
    timeout: Duration = Field(
        timedelta(minutes=15),
        description="How long one call of create, destroy or status may take.",
    )
    user: Destination | None = Field(
        None, description="For ssh-kubeadm: the user to log in as. Any user but root needs sudo."
    )
    hosts: dict[str, Destination] = Field(
        default_factory=dict,
        description="For ssh-kubeadm: maps a Node to its host, where neither its name nor its "
        "address works.",
    )
    spares: list[Destination] = Field(
        default_factory=list,
        description="For ssh-kubeadm: hosts that Offramp may join to the cluster as new machines.",
    )
    install: Arguments | None = Field(
        None,
        description="For ssh-kubeadm and pod: installs packages on the host, in place of apt or "
        "dnf.",
    )
    kubeadm_args: KubeadmArgs = Field(
        KubeadmArgs(), description="For ssh-kubeadm and pod: more arguments for kubeadm."
    )
    image: str = Field(
        "busybox", description="For pod: the privileged pod's image, which needs sh and nsenter."
    )
    kubeconfig: File | None = Field(
        None, description="For cluster-api: the management cluster's kubeconfig."
    )
    context: str | None = Field(
        None, description="For cluster-api: the context in that kubeconfig."
    )
    namespace: Name = Field(
        "default", description="For cluster-api: the namespace of the Cluster object."
    )
    cluster: Name | None = Field(
        None, description="For cluster-api, which needs it: the name of the Cluster object."
    )
    on_node_delete: bool = Field(
        False, description="For cluster-api: deleting a worker's Node deletes its Machine."
    )
    hold_deletions: bool = Field(
        False, description="For cluster-api: Offramp drains every Machine that Cluster API deletes."
    )
    remove_etcd_members: bool = Field(
        False,
        description="For cluster-api: Offramp removes etcd members, for a control plane that does"
        " not.",
    )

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

    command: Arguments | None = Field(
        None, description="A command that runs where Offramp runs. Give this or onHost."
    )
    on_host: Arguments | None = Field(
        None, description="A command that the node's provider runs on the host, as root."
    )
    reboot: RebootPolicy = Field(
        RebootPolicy.NEVER, description="Whether the node is rebooted after the command."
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
    providers: dict[Name, ProviderConfig] = Field(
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
