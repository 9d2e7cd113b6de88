"""Reading and changing Nodes. Every change checks the UID, so it cannot affect a replacement."""

from collections.abc import Mapping
from datetime import timedelta

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.resources import LEASES, NODE_LEASES, NODES, Resource
from offramp.kube.watch import Scope
from offramp.model.base import Json
from offramp.model.cluster_api import NODE_FINALIZER
from offramp.model.kubernetes import Node
from offramp.model.names import EXCLUDE_FROM_LOAD_BALANCERS, FINALIZER, OUTDATED_TAINT

ALL_NODES = Scope(NODES, parse.node)


async def read_node(kube: Kube, name: str) -> Node | None:
    raw = await kube.get(NODES, name)
    return parse.node(raw) if raw else None


async def kubelet_is_alive(kube: Kube, node: Node) -> bool:
    lease = await kube.get(LEASES, node.name, NODE_LEASES) or {}
    renewed = parse.timestamp(lease.get("spec", {}).get("renewTime"))
    return node.ready and kube.now() - renewed < timedelta(seconds=15)


async def set_out_of_service(
    kube: Kube, name: str, uid: str, out: bool, cordon: bool, exclude: bool
) -> None:
    """Sets or clears the cordon (if `cordon`) and the load balancer label (if `exclude`)."""
    patch: Json = {}
    if cordon:
        patch["spec"] = {"unschedulable": out or None}
    if exclude:
        patch["metadata"] = {"labels": {EXCLUDE_FROM_LOAD_BALANCERS: "offramp" if out else None}}
    await kube.edit(NODES, name, uid, lambda _: patch)


async def set_metadata(kube: Kube, node: Node, kind: str, values: Mapping[str, str]) -> None:
    await kube.edit(NODES, node.name, node.uid, lambda _: {"metadata": {kind: dict(values)}})


async def set_finalizer(
    kube: Kube,
    name: str,
    uid: str,
    held: bool,
    resource: Resource = NODES,
    finalizer: str = FINALIZER,
) -> None:
    def change(raw: Json) -> Json | None:
        meta = raw["metadata"]
        finalizers = meta.get("finalizers", [])
        if (finalizer in finalizers) == held or (held and "deletionTimestamp" in meta):
            return None
        others = [other for other in finalizers if other != finalizer]
        return {"metadata": {"finalizers": others + [finalizer] * held}}

    await kube.edit(resource, name, uid, change)


async def set_outdated_taint(kube: Kube, node: Node, tainted: bool) -> None:
    def change(raw: Json) -> Json:
        taints = raw["spec"].get("taints", [])
        others = [taint for taint in taints if taint["key"] != OUTDATED_TAINT]
        ours = {"key": OUTDATED_TAINT, "effect": "PreferNoSchedule"}
        return {"spec": {"taints": others + [ours] * tainted}}

    await kube.edit(NODES, node.name, node.uid, change)


async def release_node(kube: Kube, node: Node) -> bool:
    """Removes Offramp's finalizers. Returns False if the Node had none."""
    ours = [name for name in (FINALIZER, NODE_FINALIZER) if name in node.finalizers]
    for finalizer in ours:
        await set_finalizer(kube, node.name, node.uid, False, finalizer=finalizer)
    return bool(ours)


async def delete_node(kube: Kube, name: str, uid: str) -> Node | None:
    """Returns the Node if another controller's finalizer still blocks its deletion."""
    await kube.delete(NODES, name, uid=uid)
    while (node := await read_node(kube, name)) and node.uid == uid:
        if not await release_node(kube, node):
            return node
    return None
