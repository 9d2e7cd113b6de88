"""The part of offramp.yaml that says how etcd is reached."""

from typing import Self

from pydantic import Field, model_validator

from offramp.model.base import LenientEnum, UserInput
from offramp.model.config_values import Arguments, EtcdUrl, File


class Access(LenientEnum):
    AUTO = "auto"
    DIRECT = "direct"
    EXEC = "exec"
    PORT_FORWARD = "port-forward"
    COMMAND = "command"
    SSH = "ssh"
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
