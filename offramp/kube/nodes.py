"""Reading and changing Nodes. Every change checks the UID, so it cannot affect a replacement."""

from collections.abc import Callable, Mapping
from datetime import datetime

from offramp.kube import controllers, parse
from offramp.kube.api import Kube
from offramp.kube.resources import LEASES, NODE_LEASES, NODES, Resource
from offramp.kube.watch import Scope
from offramp.model.base import Json
from offramp.model.claim import Claim
from offramp.model.cluster_api import NODE_FINALIZER
from offramp.model.kubernetes import Node
from offramp.model.names import (
    EXCLUDE_FROM_LOAD_BALANCERS,
    FINALIZER,
    NODE_SHUTDOWN,
    OUT_OF_SERVICE_TAINT,
)
from offramp.rules.node.availability import is_recent

ALL_NODES = Scope(NODES, parse.node, others=controllers.all_controllers, reuses_items=True)


async def read_node(kube: Kube, name: str) -> Node | None:
    raw = await kube.get(NODES, name)
    return parse.node(raw) if raw else await controllers.read_controller(kube, name)


async def last_heartbeat(kube: Kube, name: str) -> datetime:
    lease = await controllers.controller_lease(kube, name)
    return parse.renewed_at(lease or await kube.get(LEASES, name, NODE_LEASES) or {})


async def _edit(kube: Kube, name: str, uid: str, change: Callable[[Json], Json | None]) -> None:
    if await kube.edit(NODES, name, uid, change) is None:
        await controllers.edit_controller(kube, name, uid, change)


async def clock_at_last_heartbeat(kube: Kube, name: str) -> datetime:
    """What the node's own clock showed when its kubelet last renewed its Lease."""
    lease = await kube.get(LEASES, name, NODE_LEASES) or {}
    return parse.timestamp(lease.get("spec", {}).get("renewTime"))


async def kubelet_is_alive(kube: Kube, node: Node) -> bool:
    return node.ready and is_recent(await last_heartbeat(kube, node.name), kube.now())


async def set_out_of_service(
    kube: Kube, name: str, uid: str, out: bool, cordon: bool, exclude: bool
) -> None:
    """Sets or clears the cordon (if `cordon`) and the load balancer label (if `exclude`)."""
    patch: Json = {}
    if cordon:
        patch["spec"] = {"unschedulable": out or None}
    if exclude:
        patch["metadata"] = {"labels": {EXCLUDE_FROM_LOAD_BALANCERS: "offramp" if out else None}}
    await _edit(kube, name, uid, lambda _: patch)


async def restore_node(kube: Kube, claim: Claim, *annotations: str) -> None:
    """Takes back what the claim says that Offramp did to the Node, and these annotations."""
    state, victim = claim.maintenance, claim.victim
    await lift_fence(kube, claim)
    labels = [EXCLUDE_FROM_LOAD_BALANCERS] if claim.left_load_balancers else []
    labels += state.labels if state else []
    keys = {"labels": labels, "annotations": [*annotations, *(state.annotations if state else ())]}
    patch: Json = {"spec": {"unschedulable": None}} if claim.cordoned else {}
    if metadata := {kind: dict.fromkeys(names) for kind, names in keys.items() if names}:
        patch["metadata"] = metadata
    await _edit(kube, victim.name, victim.node_uid or "", lambda _: patch)


async def lift_fence(kube: Kube, claim: Claim) -> None:
    if claim.is_fenced and claim.victim.node_uid:
        await set_taint(
            kube, Node(claim.victim.name, claim.victim.node_uid), OUT_OF_SERVICE_TAINT, False
        )


async def set_metadata(kube: Kube, node: Node, **kinds: Mapping[str, str]) -> None:
    """Adds `labels` or `annotations`."""
    metadata = {kind: dict(values) for kind, values in kinds.items() if values}
    await _edit(kube, node.name, node.uid, lambda _: metadata and {"metadata": dict(metadata)})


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

    if resource == NODES:
        await _edit(kube, name, uid, change)
    else:
        await kube.edit(resource, name, uid, change)


async def set_taint(kube: Kube, node: Node, key: str, tainted: bool) -> None:
    """Any but the out-of-service taint only asks the scheduler to prefer other nodes."""

    def change(raw: Json) -> Json:
        taints = raw["spec"].get("taints", [])
        others = [taint for taint in taints if taint["key"] != key]
        ours = {"key": key, "effect": "PreferNoSchedule"}
        if key == OUT_OF_SERVICE_TAINT:
            ours |= {"value": NODE_SHUTDOWN, "effect": "NoExecute"}
        return {"spec": {"taints": others + [ours] * tainted}}

    await _edit(kube, node.name, node.uid, change)


async def release_node(kube: Kube, node: Node) -> bool:
    """Removes Offramp's finalizers. Returns False if the Node had none."""
    ours = [name for name in (FINALIZER, NODE_FINALIZER) if name in node.finalizers]
    for finalizer in ours:
        await set_finalizer(kube, node.name, node.uid, False, finalizer=finalizer)
    return bool(ours)


async def delete_node(kube: Kube, name: str, uid: str) -> Node | None:
    """Returns the Node if another controller's finalizer still blocks its deletion."""
    if not await kube.delete(NODES, name, uid=uid):
        await controllers.delete_controller(kube, name, uid)
    while (node := await read_node(kube, name)) and node.uid == uid:
        if not await release_node(kube, node):
            return node
    return None
