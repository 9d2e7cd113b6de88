"""The control plane's turn, which one removal or maintenance has at a time."""

from temporalio import activity

from activities.node.claim import require_claim
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from activities.runtime.runs import as_holder, is_closed
from offramp.cluster.cluster import Cluster
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.model.blocker import Blocker
from offramp.model.claim import Claim
from offramp.model.names import shortened
from offramp.rules.node.last_checks import (
    may_overtake,
    quorum_blocker,
    why_it_must_wait,
    why_it_waits_for_a_join,
)
from offramp.rules.node.protections import protections_of
from offramp.rules.node.turn import CORDON, why_another_is_out, why_it_must_not_stop
from offramp.rules.topology import Topology
from offramp.temporal.operations import is_open


@define_activity("take-turn", after=After.CLAIM)
async def take_turn(cluster: Cluster, params: VictimInput, loop: ActivityLoop) -> ActivityResult:
    claim = await require_claim(cluster, params)
    topology = await cluster.with_etcd(await cluster.topology(), params.victim)
    loop.again_in(0.5)
    return await try_for_turn(cluster, params, claim, topology)


async def try_for_turn(
    cluster: Cluster, params: VictimInput, claim: Claim, topology: Topology
) -> ActivityResult:
    """Only one live control-plane machine is out at a time. A dead one need not wait."""
    lock, run = cluster.control_plane_lock, params.envelope.run
    overtakes, blocker = may_overtake(params.victim, topology), None
    if not overtakes:
        held = await lock.read()
        if held and held.value.operation_id == params.operation_id:
            await lock.renew(as_holder(params), held)
        elif blocker := await lock.obstacle(run, is_closed):
            return ActivityResult(blockers=[blocker.but(kind="turn")])
    if claim.is_maintenance or not claim.committed:
        blocker = None if overtakes else await _why_another_is_out(cluster, params, claim, topology)
        blocker = blocker or await _why_unsafe(cluster, claim, topology)
    if blocker:
        await lock.release(run)
        return ActivityResult(blockers=[blocker])
    return ActivityResult(done=overtakes or await lock.take(as_holder(params)) is not None)


async def _why_another_is_out(
    cluster: Cluster, params: VictimInput, claim: Claim, topology: Topology
) -> Blocker | None:
    heeds = protections_of(claim, cluster.config).heeds_cordons
    claims = [await _as_it_stands(cluster, c) for c in await NODE_CLAIMS.readable(cluster.kube)]
    return why_another_is_out(
        claim.victim, topology, claims, heeds and CORDON not in params.released
    )


async def _as_it_stands(cluster: Cluster, claim: Claim) -> Claim:
    """A removal that was terminated cannot say so in its claim, and stops no machine any more."""
    if claim.victim.control_plane and claim.run and claim.cordoned_at and not claim.is_maintenance:
        workflow_id = shortened(claim.workflow_id(cluster.name))
        if await is_open(activity.client(), workflow_id, claim.run) is False:
            return claim.but(run="")
    return claim


async def _why_unsafe(cluster: Cluster, claim: Claim, topology: Topology) -> Blocker | None:
    victim = claim.victim
    if not claim.is_maintenance:
        return why_it_must_wait(victim, claim, topology)
    assert claim.maintenance is not None
    if refusal := why_it_must_not_stop(victim, topology, claim.maintenance.work.accept_outage):
        return quorum_blocker(victim, refusal)
    group = await GROUP_RECORDS.read(cluster.kube, victim.group) if victim.group else None
    return why_it_waits_for_a_join(victim, group.value if group else None, topology)


async def release_locks(cluster: Cluster, operation_id: str, control_plane: bool) -> None:
    """And its place. Earlier runs' locks go too: they removed the member, or never asked to."""
    await cluster.places.give_up(operation_id)
    for lock in (cluster.membership_lock, cluster.control_plane_lock) if control_plane else ():
        if (held := await lock.read()) and held.value.operation_id == operation_id:
            await lock.release(held.value.run)
