"""The clusters, users and contexts of a kubeconfig, with the fields that client-go defines."""

import base64
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


def _decoded(text: object) -> bytes:
    try:
        if isinstance(text, str):
            return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        pass
    raise ValueError("should be base64")


def _beside_kubeconfig(path: str, info: ValidationInfo) -> str:
    folder: Path = (info.context or {}).get("folder", Path())
    return os.path.abspath(folder / path) if path else ""


def _command(command: str, info: ValidationInfo) -> str:
    """A bare name is left for PATH to find."""
    return _beside_kubeconfig(command, info) if os.sep in command else command


Data = Annotated[bytes, BeforeValidator(_decoded)]
File = Annotated[str, AfterValidator(_beside_kubeconfig)]


class Entry(BaseModel):
    """Unknown keys are ignored, as kubectl ignores them."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        defer_build=True,
        hide_input_in_errors=True,
    )

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return []  # Almost any field can hold a secret.


class Extension(Entry):
    name: str = ""
    extension: Any = None


class Cluster(Entry):
    server: str = Field(min_length=1)
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: File = ""
    certificate_authority_data: Data = b""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(Entry):
    name: str = Field(min_length=1)
    value: str = ""


class Plugin(Entry):
    command: Annotated[str, Field(min_length=1), AfterValidator(_command)]
    args: list[str] = []
    env: list[Variable] = []
    api_version: str = Field(alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = Field(
        "", alias="interactiveMode"
    )


class OidcConfig(Entry):
    idp_issuer_url: str = ""
    idp_certificate_authority: str = ""
    idp_certificate_authority_data: Data = b""
    client_id: str = ""
    client_secret: str = ""
    id_token: str = ""
    refresh_token: str = ""


class AuthProvider(Entry):
    name: str
    config: OidcConfig = Field(default_factory=OidcConfig)


class User(Entry):
    client_certificate: File = ""
    client_certificate_data: Data = b""
    client_key: File = ""
    client_key_data: Data = b""
    token: str = ""
    token_file: File = Field("", alias="tokenFile")
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None


class Context(Entry):
    """Its namespace is not read, because each of Offramp's requests names its own."""

    cluster: str = Field(min_length=1)
    user: str = ""


class Named(Entry):
    name: str = ""


class Index(Entry):
    """Only the names are checked, so that a fault in an entry that is not in use does no harm."""

    current_context: str = ""
    clusters: list[Named] = []
    users: list[Named] = []
    contexts: list[Named] = []
