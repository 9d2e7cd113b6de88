"""Reading kubeadm's documents from a file, bare or as `kubectl get configmap` prints them."""

from collections.abc import Iterator
from pathlib import Path

from offramp.files.documents import Document, parse_documents, read_documents, read_standard_input
from offramp.model.base import Json
from offramp.model.errors import BadInput

_GROUPS = {
    "ClusterConfiguration": "kubeadm.k8s.io/",
    "KubeletConfiguration": "kubelet.config.k8s.io/",
}
_OF_ONE_HOST = ("InitConfiguration", "JoinConfiguration")


def load_kubeadm_documents(file: Path | str) -> dict[str, Json]:
    """Returns them by their kind. The file `-` means standard input."""
    documents = read_standard_input() if str(file) == "-" else read_documents(Path(file))
    found: dict[str, Json] = {}
    for document in _unwrapped(documents):
        kind = document.data.get("kind") if isinstance(document.data, dict) else None
        if kind in _OF_ONE_HOST:  # The file of `kubeadm init` has one, and no later step reads it.
            continue
        if not isinstance(kind, str) or kind not in _GROUPS:
            raise document.fault(f"should be {' or '.join(_GROUPS)}", "kind")
        if not str(document.data.get("apiVersion")).startswith(_GROUPS[kind]):
            raise document.fault(f"should begin with {_GROUPS[kind]}", "apiVersion")
        if kind in found:
            raise document.fault("is given twice; keep one", "kind")
        found[kind] = document.data
    if not found:
        raise BadInput(
            f"{file} holds no {' or '.join(_GROUPS)}", "Check that it is the right file."
        )
    return found


def _unwrapped(documents: list[Document]) -> Iterator[Document]:
    for each in documents:
        data = each.data if isinstance(each.data, dict) else {}
        if data.get("kind") == "ConfigMap" and isinstance(data.get("data"), dict):
            for key, text in data["data"].items():
                yield from parse_documents(str(text).encode(), f"{each.source}, data.{key}")
        else:
            yield each
