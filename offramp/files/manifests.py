"""Finding Offramp's objects in a manifest that is hand-written or from `kubectl get -o yaml`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from offramp.files.documents import Document, read_documents, read_standard_input
from offramp.model.base import Json
from offramp.model.errors import BadInput
from offramp.model.group import API_GROUP, API_VERSION, GroupSpec, NodeGroup
from offramp.model.maintenance_policy import MaintenancePolicy, PolicySpec
from offramp.model.names import is_object_name
from offramp.model.node_request import RequestObject, RequestSpec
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
    _check_keys(document)
    spec = document.part("spec")
    if isinstance(spec.data, dict):
        spec.data.update({key: value for key, value in changes.items() if value is not None})
    return NodeGroup(name=name, spec=spec.read_as(GroupSpec))


def _groups(documents: Iterable[Document]) -> Iterator[Document]:
    mappings = (each for each in _items(documents) if isinstance(each.data, dict))
    return (each for each in mappings if str(each.data.get("kind")).lower() == "nodegroup")


def _items(documents: Iterable[Document]) -> Iterator[Document]:
    for document in documents:
        data = document.data if isinstance(document.data, dict) else {}
        if str(data.get("kind")).lower().endswith("list") and isinstance(data.get("items"), list):
            yield from _items(document.part("items", at) for at in range(len(data["items"])))
        else:
            yield document


def _name(document: Document, longest: int = 50) -> str:
    metadata = document.data.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(name, str) or not is_object_name(name) or len(name) > longest:
        rule = f"should be up to {longest} lower-case letters, digits and dashes"
        raise document.fault(rule, "metadata", "name")
    return name


def load_objects(file: Path | str) -> list[tuple[Json, MaintenancePolicy | RequestObject]]:
    """Returns each MaintenancePolicy and NodeRequest, as it is written and as it is understood."""
    source = "standard input" if str(file) == "-" else str(file)
    documents = read_standard_input() if str(file) == "-" else read_documents(Path(file))
    if not (found := [_object(each) for each in _items(documents)]):
        raise BadInput(f"{source} holds no object", "Give a MaintenancePolicy or a NodeRequest.")
    return found


def _object(document: Document) -> tuple[Json, MaintenancePolicy | RequestObject]:
    kind = document.data.get("kind") if isinstance(document.data, dict) else None
    if kind not in ("MaintenancePolicy", "NodeRequest"):
        other = "; for a NodeGroup, use offramp rollout" * (kind == "NodeGroup")
        raise document.fault(f"should be MaintenancePolicy or NodeRequest{other}", "kind")
    _check_keys(document)
    name, spec = _name(document, 253 if kind == "NodeRequest" else 50), document.part("spec")
    read: MaintenancePolicy | RequestObject = (
        RequestObject(name=name, spec=spec.read_as(RequestSpec))
        if kind == "NodeRequest"
        else MaintenancePolicy(name=name, spec=spec.read_as(PolicySpec))
    )
    assert read.spec is not None
    metadata = {
        k: v for k, v in document.data["metadata"].items() if k in ("name", "labels", "annotations")
    }
    written = read.spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return {"apiVersion": _API, "kind": kind, "metadata": metadata, "spec": written}, read


def _check_keys(document: Document) -> None:
    if document.data.get("apiVersion") != _API:
        raise document.fault(f"should be {_API}", "apiVersion")
    for key in document.data.keys() - _KEYS:
        raise document.fault(f"unknown key; use {', '.join(_KEYS[:4])}", key)
