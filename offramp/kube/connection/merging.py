"""Reads kubeconfig files, merges them as kubectl does, and picks out one context."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml

from offramp.files.documents import Document, parse_documents
from offramp.kube.connection.entries import Cluster, Context, Entry, Index, User
from offramp.model.errors import BadInput
from offramp.model.wording import join_some, one_line

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

E = TypeVar("E", bound=Entry)


@dataclass(frozen=True)
class Selection:
    cluster: Cluster
    user: User
    user_name: str = ""
    user_file: Path | None = None


class Merged:
    """The first file to give a name defines the whole of that entry."""

    def __init__(self, documents: Sequence[Document], source: str) -> None:
        self.current_context = ""
        self._source = source
        self._entries: dict[str, dict[str, Document]] = {"cluster": {}, "user": {}, "context": {}}
        for document in documents:
            index = document.read_as(Index)
            self.current_context = self.current_context or index.current_context
            listed = {"cluster": index.clusters, "user": index.users, "context": index.contexts}
            for kind, entries in listed.items():
                seen = set()
                for position, entry in enumerate(entries):
                    if entry.name in seen:
                        text = f"a second {kind} is named {one_line(entry.name)}; keep one"
                        raise document.fault(text, f"{kind}s", position)
                    seen.add(entry.name)
                    part = document.part(f"{kind}s", position, kind)
                    self._entries[kind].setdefault(entry.name, part)

    def select(self, name: str) -> Selection:
        context = self._read("context", name, Context)
        cluster = self._read("cluster", context.cluster, Cluster)
        found = self._entries["user"].get(context.user)
        needs_user = context.user and cluster.server.lower().startswith("https:")
        if found is None and not needs_user:
            return Selection(cluster, User())
        user = self._read("user", context.user, User)
        return Selection(cluster, user, context.user, Path(found.source) if found else None)

    def _read(self, kind: str, name: str, model: type[E]) -> E:
        entries = self._entries[kind]
        if name not in entries:
            known = one_line(join_some(entries)) or "none"
            cause = f"the kubeconfig {self._source} has no {kind} named {name[:200]!r}"
            raise BadInput(cause, f"Name one of its {kind}s: {known}.")
        entry = entries[name]
        if entry.data is None:
            entry = Document(entry.source, {}, entry.tree, entry.place)
        return entry.read_as(model, folder=Path(entry.source).parent)


def read_kubeconfig(path: Path) -> Document | None:
    """Returns None if the file is missing. Like kubectl, it reads only the first YAML document."""
    try:
        if path.is_fifo():
            cause = f"the kubeconfig {path} is a pipe, which Offramp's service could not read again"
            raise BadInput(cause, "Save it to a file.")
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        cause = f"cannot read the kubeconfig {path}: {error.strerror}"
        raise BadInput(cause, "Check the path and its permissions.") from None
    try:
        return next(iter(parse_documents(content, str(path))), Document(str(path), {}))
    except BadInput:
        # kubectl also takes what Offramp's own files may not have: any size, tags, a repeated key.
        with suppress(Exception):  # A value that does not fit its tag can raise any type.
            is_json = content.lstrip().startswith(b"{")
            data = json.loads(content) if is_json else next(yaml.safe_load_all(content), None)
            # A no-break space would become part of a key, and that field would be lost.
            if isinstance(data, dict) and "\xa0".encode() not in content:
                return Document(str(path), data)
        raise


def in_cluster() -> Selection | None:
    """Returns the pod's own cluster and ServiceAccount, or None outside a pod."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
    user = {"tokenFile": str(SERVICE_ACCOUNT / "token")}
    return Selection(Cluster.model_validate(cluster), User.model_validate(user))
