"""A removal's record in the cluster: the fence that every effect passes first."""

from temporalio import activity

from activities.runtime.messages import VictimInput
from activities.runtime.wait import Wait
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import management_of, why_paused
from offramp.kube.nodes import read_node
from offramp.kube.records import NODE_CLAIMS
from offramp.model.claim import Claim
from offramp.model.cluster_api import ClusterApiObject
from offramp.model.errors import Superseded
from offramp.model.kubernetes import Node
from offramp.model.names import Target
from offramp.model.node import Victim
from offramp.model.rollout import GroupRecord
from offramp.temporal.operations import is_open


async def require_claim(cluster: Cluster, params: VictimInput, **changes: object) -> Claim:
    """Reads the record, and writes `changes` to it. A run that does not own it stops here."""

    def change(claim: Claim | None) -> Claim:
        if claim is None or claim.operation_id != params.operation_id or claim.aborting:
            raise Superseded(
                f"this removal of {params.victim.target} has already been finished or aborted",
                "To remove it anew, run offramp remove.",
            )
        if claim.run != params.envelope.run:
            raise taken_over(claim)
        return claim.but(**changes)

    if params.victim.owner and (machine := await read_victim_machine(cluster, params.victim)):
        management = management_of(cluster)
        if paused := why_paused(machine, await management.cluster(management.fresh)):
            raise paused
    return await NODE_CLAIMS.update(cluster.kube, params.victim.target, change)


def taken_over(claim: Claim) -> Superseded:
    started = f", started by {claim.by}," if claim.by else ""
    return Superseded(
        f"another run{started} has taken over the removal of {claim.victim.target}, and goes on",
        "Follow, steer or abort it on the Temporal server where it runs.",
    )


async def commit(cluster: Cluster, params: VictimInput) -> None:
    """The point of no return, for a victim whose member we have not removed."""
    if not (await require_claim(cluster, params)).committed:
        await read_victim_node(cluster, params.victim)
        await require_claim(cluster, params, committed=True)


async def require_group(cluster: Cluster, claim: GroupRecord) -> None:
    """Stops an addition whose group was taken over from another Temporal server."""
    rollout = Target("group", claim.name).workflow_id(cluster.name)
    if claim.run and await is_open(activity.client(), rollout, claim.run) is None:
        raise Superseded(f"a rollout on another Temporal server has taken over group {claim.name}")


async def read_victim_machine(cluster: Cluster, victim: Victim) -> ClusterApiObject | None:
    if victim.owner is None:
        return None
    management = management_of(cluster)
    return await management.machine(victim.owner)


async def read_victim_node(cluster: Cluster, victim: Victim) -> Node | None:
    """The victim's Node, or None if it is gone. A namesake ends the removal."""
    found = await read_node(cluster.kube, victim.name) if victim.node_uid else None
    if found and found.uid != victim.node_uid:
        raise Superseded(
            f"the Node {victim.name} was replaced by another of that name, which is left alone",
            "If that one should go too, run offramp remove again.",
        )
    return found


async def watch_victim_node(cluster: Cluster, victim: Victim, wait: Wait) -> Node | None:
    """A watch may lag, so only a fresh read can say that it is gone or replaced."""
    node = await wait.watch_node(victim.name)
    return node if node and node.uid == victim.node_uid else await read_victim_node(cluster, victim)
