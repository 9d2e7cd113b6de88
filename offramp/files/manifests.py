"""Finding the NodeGroup in a manifest that is hand-written or from `kubectl get -o yaml`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from offramp.files.documents import Document, read_documents, read_standard_input
from offramp.model.errors import BadInput
from offramp.model.group import API_GROUP, API_VERSION, GroupSpec, NodeGroup
from offramp.model.names import is_object_name
from offramp.model.wording import join_some

_API = f"{API_GROUP}/{API_VERSION}"
_KEYS = ("apiVersion", "kind", "metadata", "spec", "status")


def load_group(
    file: Path | str,
    name: str | None = None,
    replicas: int | None = None,
    version: str | None = None,
) -> NodeGroup:
    """`name` picks one of several NodeGroups. The file `-` means standard input."""
    piped = str(file) == "-"
    documents = read_standard_input() if piped else read_documents(Path(file))
    source = "standard input" if piped else str(file)
    return read_group(documents, source, name, replicas=replicas, version=version)


def read_group(
    documents: list[Document], source: str, name: str | None = None, **changes: object
) -> NodeGroup:
    """`changes` replace the spec's keys before it is checked."""
    groups = [(_name(document), document) for document in _groups(documents)]
    chosen = [(found, document) for found, document in groups if name in (None, found)]
    if not chosen:
        cause = f"{source} holds no NodeGroup{f' named {name}' if name else ''}"
        raise BadInput(cause, f"It needs apiVersion: {_API} and kind: NodeGroup.")
    if len(chosen) > 1:
        names = join_some(found for found, _ in chosen)
        raise BadInput(f"{source} holds several NodeGroups: {names}", "Pick one with --group.")
    name, document = chosen[0]
    if document.data.get("apiVersion") != _API:
        raise document.fault(f"should be {_API}", "apiVersion")
    for key in document.data.keys() - _KEYS:
        raise document.fault(f"unknown key; use {', '.join(_KEYS[:4])}", key)
    spec = document.part("spec")
    if isinstance(spec.data, dict):
        spec.data.update({key: value for key, value in changes.items() if value is not None})
    return NodeGroup(name=name, spec=spec.read_as(GroupSpec))


def _groups(documents: Iterable[Document]) -> Iterator[Document]:
    for document in documents:
        if not isinstance(document.data, dict):
            continue
        kind, items = str(document.data.get("kind")).lower(), document.data.get("items")
        if kind == "nodegroup":
            yield document
        elif kind.endswith("list") and isinstance(items, list):
            yield from _groups(document.part("items", index) for index in range(len(items)))


def _name(document: Document) -> str:
    metadata = document.data.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(name, str) or not is_object_name(name) or len(name) > 50:
        rule = "should be up to 50 lower-case letters, digits and dashes"
        raise document.fault(rule, "metadata", "name")
    return name
