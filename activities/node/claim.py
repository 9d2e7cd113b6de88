"""An operation's claim on a node, which a run must own before it changes anything."""

from temporalio import activity

from activities.runtime.loop import ActivityLoop
from activities.runtime.messages import VictimInput
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of, why_paused
from offramp.kube.nodes import read_node
from offramp.kube.records import NODE_CLAIMS
from offramp.kube.resources import SYSTEM
from offramp.model.claim import Claim
from offramp.model.cluster_api import ClusterApiObject
from offramp.model.errors import Superseded, TakenOver
from offramp.model.kinds import MAINTENANCE
from offramp.model.kubernetes import Node
from offramp.model.maintenance import MaintenanceState
from offramp.model.names import Target
from offramp.model.node import Victim
from offramp.model.rollout import GroupRecord
from offramp.rules.node.claims import what_is_left
from offramp.temporal.operations import is_open


async def require_claim(cluster: Cluster, params: VictimInput) -> Claim:
    """Reads the claim. Raises if this run does not own it."""
    return await update_claim(cluster, params)


async def update_claim(cluster: Cluster, params: VictimInput, **changes: object) -> Claim:

    def change(claim: Claim | None) -> Claim:
        if claim is None:
            raise _NoClaim
        if claim.operation_id != params.operation_id or claim.aborting:
            raise _is_over(params.victim.target)
        if claim.run != params.envelope.run:
            raise taken_over(claim)
        return claim.but(**changes)

    if params.victim.owner and (machine := await read_victim_machine(cluster, params.victim)):
        management = management_of(cluster)
        if paused := why_paused(machine, await management.cluster(management.fresh)):
            raise paused
    try:
        return await NODE_CLAIMS.update(cluster.kube, params.victim.target, change)
    except _NoClaim:
        await cluster.places.give_up(params.operation_id)
        lost = await why_lost(cluster, params.victim.target)
        raise (Superseded(lost) if lost else _is_over(params.victim.target)) from None


class _NoClaim(Exception):
    pass


def _is_over(target: str) -> Superseded:
    if _in_maintenance():
        return TakenOver(f"this operation no longer has {target}")
    return Superseded(
        f"this removal of {target} has already been finished or aborted, or its Lease was deleted",
        "To remove it anew, run offramp remove.",
    )


async def why_lost(cluster: Cluster, target: str) -> str | None:
    """For a node with no claim. An operation that ends takes its marks off first."""
    node = await read_node(cluster.kube, target) if Target.parse(target).kind == "node" else None
    if node is None or not (left := what_is_left(node)):
        return None
    lease = f"{SYSTEM}/{NODE_CLAIMS.lease_name(target)}"
    return f"the Lease {lease} was deleted, and with it the record of what was done. {left}"


def taken_over(claim: Claim) -> Superseded:
    started = f", started by {claim.by}," if claim.by else ""
    if _in_maintenance() and not claim.is_maintenance:
        return TakenOver(f"a removal{started} has taken over {claim.victim.target}")
    what = f"the {claim.purpose} of {claim.victim.target}"
    return Superseded(
        f"another run{started} has taken over {what}, and goes on",
        "Follow, steer or abort it on the Temporal server where it runs.",
    )


def _in_maintenance() -> bool:
    return activity.info().workflow_type == MAINTENANCE.workflow_type


async def require_maintenance(
    cluster: Cluster, params: VictimInput
) -> tuple[Claim, MaintenanceState]:
    claim = await require_claim(cluster, params)
    assert claim.maintenance is not None
    return claim, claim.maintenance


async def watch_claim(target: str, loop: ActivityLoop) -> None:
    """Makes a long wait notice at once that a node's claim has changed hands, or is gone."""
    await loop.watch(
        NODE_CLAIMS.scope, lambda each: isinstance(each, str) or each.value.victim.target == target
    )


async def require_group(cluster: Cluster, claim: GroupRecord) -> None:
    """Stops an addition whose group was taken over from another Temporal server."""
    rollout = Target("group", claim.name).workflow_id(cluster.name)
    if claim.run and await is_open(activity.client(), rollout, claim.run) is None:
        raise Superseded(f"a rollout on another Temporal server has taken over group {claim.name}")


async def read_victim_machine(cluster: Cluster, victim: Victim) -> ClusterApiObject | None:
    return await management_of(cluster).machine(victim.owner) if victim.owner else None


async def read_victim_node(cluster: Cluster, victim: Victim) -> Node | None:
    """Returns None if the Node is gone. Another Node of the same name ends the operation."""
    found = await read_node(cluster.kube, victim.name) if victim.node_uid else None
    if found and found.uid != victim.node_uid:
        raise Superseded(
            f"the Node {victim.name} was replaced by another of that name, which is left alone",
            "If that one is meant, run the command again.",
        )
    return found


async def watch_victim_node(cluster: Cluster, victim: Victim, loop: ActivityLoop) -> Node | None:
    """A watch can lag, so only a fresh read can show that the Node is gone or replaced."""
    node = await loop.watch_node(victim.name)
    return node if node and node.uid == victim.node_uid else await read_victim_node(cluster, victim)
