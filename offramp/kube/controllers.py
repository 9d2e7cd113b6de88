"""A k0s controller that has no Node, shown as one, so that every operation takes it like any other.

Its ControlNode gives the name, the UID, the labels and the version, and its Lease gives its health.
What would go in a Node's spec, such as a cordon, is kept in an annotation.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import CONTROL_NODES, LEASES, NODE_LEASES, NODES
from offramp.model.base import Json
from offramp.model.kubernetes import Node, Taint
from offramp.model.names import API_SERVER_LABELS

T = TypeVar("T")

_MODE = "autopilot.k0sproject.io/mode"
_SPEC = "offramp.dev/node-spec"
_SILENT_AFTER = timedelta(seconds=50)  # As long as Kubernetes gives a kubelet.


async def all_controllers(kube: Kube) -> list[Node]:
    listed = await _if_allowed(kube, lambda: kube.items(CONTROL_NODES)) or []
    alone = [raw for raw in listed if await _has_no_node(kube, raw)]
    return await asyncio.gather(*(_as_node(kube, raw) for raw in alone))


async def read_controller(kube: Kube, name: str) -> Node | None:
    raw = await _control_node(kube, name)
    return await _as_node(kube, raw) if raw else None


async def controller_lease(kube: Kube, name: str) -> Json | None:
    raw = await _control_node(kube, name)
    return await _lease_of(kube, raw) if raw else None


async def edit_controller(
    kube: Kube, name: str, uid: str, change: Callable[[Json], Json | None]
) -> None:
    def translated(raw: Json) -> Json | None:
        patch = change({"metadata": raw["metadata"], "spec": _spec(raw)})
        if patch and "spec" in patch:
            spec = {key: value for key, value in (_spec(raw) | patch["spec"]).items() if value}
            meta = patch.get("metadata", {})
            annotations = meta.get("annotations", {}) | {_SPEC: json.dumps(spec) if spec else None}
            return {"metadata": meta | {"annotations": annotations}}
        return patch

    if await _control_node(kube, name):
        await kube.edit(CONTROL_NODES, name, uid, translated)


async def delete_controller(kube: Kube, name: str, uid: str) -> None:
    if await _control_node(kube, name):
        await kube.delete(CONTROL_NODES, name, uid=uid)


async def _if_allowed(kube: Kube, read: Callable[[], Awaitable[T]]) -> T | None:
    """Without the right, such controllers stay etcd members that no batch can do."""
    try:
        return await read() if "+k0s" in await kube.last_version() else None
    except ApiError as error:
        if error.status != 403:
            raise
        return None


async def _control_node(kube: Kube, name: str) -> Json | None:
    raw = await _if_allowed(kube, lambda: kube.get(CONTROL_NODES, name))
    return raw if raw and await _has_no_node(kube, raw) else None


async def _has_no_node(kube: Kube, raw: Json) -> bool:
    """k0s notes the mode only once, so a controller may have been given a kubelet since."""
    meta = raw["metadata"]
    is_plain = meta.get("annotations", {}).get(_MODE) == "controller"
    return is_plain and await kube.get(NODES, meta["name"]) is None


def _spec(raw: Json) -> Json:
    with suppress(ValueError, TypeError):
        return dict(json.loads(raw["metadata"].get("annotations", {}).get(_SPEC, "{}")))
    return {}


async def _lease_of(kube: Kube, raw: Json) -> Json:
    meta = raw["metadata"]
    host = meta.get("labels", {}).get("kubernetes.io/hostname", meta["name"])
    return await kube.get(LEASES, f"k0s-ctrl-{host}", NODE_LEASES) or {}


async def _as_node(kube: Kube, raw: Json) -> Node:
    lease, status = await _lease_of(kube, raw), raw.get("status", {})
    # A k0s that is stopped renews its Lease as it lets it go.
    holder, renewed = lease.get("spec", {}).get("holderIdentity", ""), parse.renewed_at(lease)
    is_alive = bool(holder) and kube.now() - renewed < _SILENT_AFTER
    since = lease["spec"].get("acquireTime") if is_alive else renewed.isoformat()
    ready = {"type": "Ready", "status": "True" if is_alive else "Unknown"}
    shown = {
        "addresses": status.get("addresses", ()),
        "conditions": [ready | {"lastTransitionTime": since}],
        "nodeInfo": {"bootID": holder, "kubeletVersion": status.get("k0sVersion", "")},
    }
    node = parse.node({"metadata": raw["metadata"], "spec": _spec(raw), "status": shown})
    labels = {**node.labels, API_SERVER_LABELS[0]: "true"}
    return replace(node, labels=labels, repelling=(Taint(API_SERVER_LABELS[0]),), has_kubelet=False)
