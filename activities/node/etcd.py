"""Moving etcd's leadership, and removing a member."""

import time
from dataclasses import dataclass

from pydantic import Field
from temporalio import activity

from activities.node.claim import require_claim, update_claim
from activities.node.cordon import changes_since_drain
from activities.node.hooks import unless_annotated
from activities.node.permission import require_permission
from activities.node.shutdown import prepare_shutdown
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from activities.runtime.messages import not_needed
from activities.runtime.runs import as_holder, is_closed
from offramp.cluster.cluster import Cluster
from offramp.etcd.cluster import EtcdObservation
from offramp.etcd.errors import EtcdError, EtcdErrorKind, EtcdRequestError
from offramp.kube.nodes import read_node
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.model.blocker import SEPARATE_ETCD, Blocker
from offramp.model.claim import Claim
from offramp.model.node import Victim
from offramp.rules.etcd.leadership import successors
from offramp.rules.node.last_checks import (
    FRESH_SECONDS,
    may_withdraw,
    other_member_of_that_name,
    why_it_must_wait,
    why_it_waits_for_a_join,
)
from offramp.rules.node.shutdown import stops_by_leaving
from offramp.rules.topology import Topology


class MemberInput(VictimInput):
    successors: list[str] = Field(default_factory=list)


@define_activity("transfer-leadership", after=After.PERMISSION)
async def transfer_leadership(
    cluster: Cluster, params: MemberInput, loop: ActivityLoop
) -> ActivityResult:
    await require_claim(cluster, params)
    topology = await cluster.topology()
    observation = await cluster.etcd.observe(topology, params.victim)
    if not observation.view.probed:
        return ActivityResult(skipped=f"{observation.access} offers no way to move leadership")
    moved = await move_leadership_away(cluster, params, topology, observation, loop)
    node = await read_node(cluster.kube, params.victim.name)
    spared = not_needed(*unless_annotated(params.victim, node))
    skipped = "" if moved else "it does not lead etcd, or does not answer"
    return ActivityResult(done=moved, skipped=skipped, not_needed=spared)


async def move_leadership_away(
    cluster: Cluster,
    params: MemberInput,
    topology: Topology,
    observation: EtcdObservation,
    loop: ActivityLoop,
) -> bool:
    """Returns True once another member is seen to lead, and False if there is nothing to move."""
    view = observation.view
    member = view.member(params.victim.member_id)
    if member is None or not member.answers or not view.probed or len(view.voters) == 1:
        return False
    if view.leader is None:
        raise EtcdError("etcd has no agreed leader", "Check its members: offramp doctor")
    if view.leader != member.id:
        return False
    leaving = [claim.victim.member_id or "" for claim in await NODE_CLAIMS.readable(cluster.kube)]
    for candidate in successors(view, member.id, leaving, params.successors):
        await loop.confirm()
        try:
            await observation.move_leader(candidate.id)
        except EtcdRequestError as error:
            if error.fault is EtcdErrorKind.NEEDS_A_PERSON:
                raise
        observation = await cluster.etcd.observe(topology, params.victim)
        if (leader := observation.view.member(observation.view.leader)) and leader.id != member.id:
            loop.notes.append(f"moved etcd leadership from {member.label} to {leader.label}")
            activity.metric_meter().create_counter(
                "offramp_leader_transfers", "Times that etcd leadership was moved"
            ).add(1, {"cluster": cluster.name})
            return True
        if leader is None:
            break
    raise EtcdError(
        f"no healthy voter has taken etcd leadership from {member.label}",
        "Check the other members: offramp doctor",
    )


@define_activity("check-etcd-member", after=After.PERMISSION)
async def check_member(cluster: Cluster, params: MemberInput, loop: ActivityLoop) -> ActivityResult:
    """Waits until the member could be removed safely. An abort is still possible meanwhile."""
    victim, claim = params.victim, await require_claim(cluster, params)
    if claim.committed and (claim.member_gone or not victim.owner):
        if victim.member_id:
            return ActivityResult(done=True)
        return ActivityResult(skipped="it has no member")
    await require_permission(cluster, params, claim, loop)
    blockers = await changes_since_drain(cluster, params, claim, loop)
    topology = await cluster.with_etcd(await cluster.topology(), victim)
    group = await GROUP_RECORDS.read(cluster.kube, victim.group) if victim.group else None
    obstacle = (
        why_it_waits_for_a_join(victim, group.value if group else None, topology)
        or why_it_must_wait(victim, claim, topology)
        or other_member_of_that_name(victim, topology)
    )
    for other in await cluster.etcd.separate(topology):
        if not obstacle and SEPARATE_ETCD not in params.released:
            obstacle = await other.obstacle(victim)
    if not obstacle and victim.member_id:
        obstacle = await cluster.membership_lock.obstacle(params.envelope.run, is_closed)
    if blockers := blockers + ([obstacle] if obstacle else []):
        return ActivityResult(blockers=blockers)
    if victim.member_id is None:
        why = "etcd is external" if cluster.etcd.external else "it has no member"
        return ActivityResult(skipped=why)
    waiting = await prepare_shutdown(cluster, params, claim, topology, loop)
    return waiting or ActivityResult(done=True)


@dataclass
class _Request:
    sent_at: float | None
    """When the last request to remove the member was sent, if its outcome is unknown."""
    accepted: bool = False

    @property
    def age(self) -> float | None:
        return None if self.sent_at is None else time.monotonic() - self.sent_at


@define_activity("remove-etcd-member")
async def remove_member(
    cluster: Cluster, params: MemberInput, loop: ActivityLoop
) -> ActivityResult:
    """Holds the membership lock while it probes etcd, moves leadership, probes, and removes."""
    victim, run = params.victim, params.envelope.run
    claim = await require_claim(cluster, params)
    request = loop.keep(_Request, lambda: _Request(time.monotonic() if claim.committed else None))
    if not claim.member_gone:
        await require_permission(cluster, params, claim, loop)
        changes = [] if claim.committed else await changes_since_drain(cluster, params, claim, loop)
        if changes:
            await cluster.membership_lock.release(run)
            return ActivityResult(blockers=changes, reversible_again=True)
        if blocker := await cluster.membership_lock.obstacle(run, is_closed):
            return ActivityResult(blockers=[blocker], reversible_again=not claim.committed)
        if result := await _try_to_remove(cluster, params, claim, request, loop):
            return result
        await update_claim(cluster, params, committed=True, member_gone=True)
        loop.notes.append(f"removed etcd member {victim.member_id}")
    warnings, topology = [], await cluster.topology()
    for other in await cluster.etcd.separate(topology):
        try:
            await loop.confirm()
            loop.notes += filter(None, [await other.remove_member(victim)])
        except EtcdError as problem:  # The machine's API server hangs now, so nothing may wait.
            warnings.append(other.by_hand(victim, problem))
    await cluster.membership_lock.release(run)
    await cluster.etcd.tidy(topology, victim)
    return ActivityResult(done=True, warnings=warnings)


async def _try_to_remove(
    cluster: Cluster, params: MemberInput, claim: Claim, request: _Request, loop: ActivityLoop
) -> ActivityResult | None:
    """Returns None once the member is confirmed to be gone."""
    victim, holder = params.victim, as_holder(params)

    async def withdraw(blocker: Blocker, listed: bool) -> ActivityResult:
        """Releases the lock if that is safe, so that a repair can take it."""
        if not may_withdraw(request.age, listed):
            return ActivityResult(blockers=[blocker])
        if claim.committed and not victim.owner:  # A Machine's deletion cannot be withdrawn.
            await update_claim(cluster, params, committed=False)
        await cluster.membership_lock.release(params.envelope.run)
        return ActivityResult(blockers=[blocker], reversible_again=True)

    loop.again_in(0.5)
    if (held := await cluster.membership_lock.take(holder)) is None:
        return ActivityResult()
    topology = await cluster.topology()
    try:
        if request.sent_at is None:
            await cluster.etcd.await_new_heartbeats(topology)
        observation = await cluster.etcd.observe(topology, victim)
    except EtcdError as problem:
        return await withdraw(Blocker.of(problem), listed=False)
    probed_at = time.monotonic()
    topology = topology.seeing(observation.view)
    if blocker := other_member_of_that_name(victim, topology):
        return await withdraw(blocker, listed=False)
    if await observation.has_left(victim):
        if observation.member_manager:  # The distribution acted after our last reconnect.
            cluster.kube.reconnect()
        return None
    if (progress := await observation.standing_request(victim)) is not None:
        loop.again_in(0.25)
        return ActivityResult(blockers=[_distribution_blocker(victim, topology, progress)])
    listed = observation.view.confirmed and observation.view.member(victim.member_id) is not None
    if blocker := why_it_must_wait(victim, claim, topology):
        return await withdraw(blocker, listed)
    if not listed:
        raise EtcdError(
            f"{observation.access} no longer lists {victim.name}, but does not say that it left",
            "Configure a way to etcd in offramp.yaml, so that Offramp can see for itself.",
        )
    if not observation.view.probed and request.sent_at is not None:
        request.sent_at = None  # No request is pending, so observe again with fresh heartbeats.
        return ActivityResult()
    try:
        if await move_leadership_away(cluster, params, topology, observation, loop):
            loop.again_in(0)
            return ActivityResult()
    except EtcdError as problem:
        return ActivityResult(blockers=[Blocker.of(problem)])

    await update_claim(cluster, params, committed=True)
    if not await cluster.membership_lock.renew(holder, held):
        return ActivityResult()
    await loop.confirm()
    if time.monotonic() - probed_at > FRESH_SECONDS:
        raise EtcdError("the API server is too slow for a verdict on quorum to stay fresh")
    earlier, request.sent_at = request.sent_at, time.monotonic()
    try:
        await observation.remove(victim, stops_by_leaving(victim, topology))
    except EtcdRequestError as error:
        if error.fault in (EtcdErrorKind.NOT_NOW, EtcdErrorKind.NEEDS_A_PERSON):
            request.sent_at = earlier
        if error.fault is not EtcdErrorKind.GONE:
            return ActivityResult(blockers=[Blocker.of(error)])
    finally:
        if request.sent_at is not earlier:
            cluster.kube.reconnect()  # The victim's API server hangs from this moment on.
    if request.accepted:
        raise EtcdError(
            f"the removal of member {victim.member_id} was reported done, but etcd still lists it",
            "Check that etcd.command passes its arguments on to etcdctl.",
        )
    request.accepted = True
    loop.again_in(0)
    return ActivityResult()


def _distribution_blocker(victim: Victim, topology: Topology, progress: str) -> Blocker:
    message = f"{topology.distribution} has been asked to remove {victim.name}'s member"
    return Blocker(
        kind="distribution",
        name=topology.distribution.name,
        message=f"{message}: {progress[:300]}" if progress else message,
        remedy=f"If this lasts, read {topology.distribution}'s log on the other servers.",
    )
