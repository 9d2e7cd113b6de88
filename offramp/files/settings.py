"""A command's settings. Flags override offramp.yaml, which overrides the environment."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from offramp.files.documents import Document, read_documents
from offramp.model.config import Config
from offramp.model.errors import BadInput
from offramp.model.etcd_config import EtcdConfig

DEFAULT_FILE = "offramp.yaml"
_ETCDCTL = {"caFile": "ETCDCTL_CACERT", "certFile": "ETCDCTL_CERT", "keyFile": "ETCDCTL_KEY"}


@dataclass(frozen=True)
class Settings:
    config: Config
    file: Path | None = None

    @property
    def folder(self) -> Path:
        """The working directory of providers and hooks."""
        return self.file.parent if self.file else Path("/")


def load_settings(
    config: Path | None = None,
    kubeconfig: Path | None = None,
    context: str | None = None,
    uses_variables: bool = True,
) -> Settings:
    """etcdctl's variables are for one cluster, so a fleet's clusters do without them."""
    file = config or (Path(named) if (named := os.environ.get("OFFRAMP_CONFIG")) else None)
    if file is None and Path(DEFAULT_FILE).exists():
        _require_own(file := Path(DEFAULT_FILE))
    loaded = Config()
    if file is not None:
        documents = read_documents(file := _expand_user(file))
        if len(documents) > 1:
            cause = f"{file} holds {len(documents)} documents"
            raise BadInput(cause, "Keep one file for each cluster.")
        file = file.absolute()
        if documents:
            loaded = documents[0].read_as(Config, folder=file.parent)
    return Settings(with_flags(loaded, kubeconfig, context) if uses_variables else loaded, file)


def with_flags(loaded: Config, kubeconfig: Path | None, context: str | None) -> Config:
    return loaded.but(
        kubeconfig=_expand_user(kubeconfig).absolute() if kubeconfig else loaded.kubeconfig,
        context=context or loaded.context,
        etcd=_with_etcdctl_variables(loaded.etcd),
    )


def _require_own(file: Path) -> None:
    """A file that nobody named may have been left in a shared folder, and it names commands."""
    trusted = {"0", str(os.getuid()), os.environ.get("SUDO_UID")}
    found = file.stat()
    is_foreign = any(str(each.st_uid) not in trusted for each in (found, file.lstat()))
    if is_foreign or found.st_mode & stat.S_IWOTH:
        why = "belongs to another user" if is_foreign else "can be changed by every user"
        raise BadInput(f"./{file} {why}", f"If you trust it, name it: --config {file}")


def _expand_user(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise BadInput(f"cannot read {path}: no such home folder", "Check the path.") from None


def _with_etcdctl_variables(etcd: EtcdConfig) -> EtcdConfig:
    given: dict[str, object] = {key: os.environ.get(name) or None for key, name in _ETCDCTL.items()}
    if endpoints := os.environ.get("ETCDCTL_ENDPOINTS"):
        given["endpoints"] = [endpoint.strip() for endpoint in endpoints.split(",")]
    if etcd.secret or not any(given.values()):
        return etcd
    merged = given | etcd.model_dump(mode="json", exclude_defaults=True)
    return Document("the ETCDCTL_* variables", merged).read_as(EtcdConfig)
