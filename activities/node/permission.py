"""Judging a node's disruption, and taking its place among the nodes that are out."""

import asyncio
from dataclasses import replace
from typing import TypeVar

from pydantic import Field

from activities.node.claim import require_claim, update_claim, watch_claim
from activities.node.hooks import unless_annotated
from activities.node.reserving import reserve
from activities.node.situation import ask_parent, read_situation
from activities.node.turn import release_locks
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from activities.runtime.messages import NotNow, not_needed
from offramp.cluster.cluster import Cluster
from offramp.kube.records import BATCH_RECORDS, GROUP_RECORDS, PLACES
from offramp.model.base import Json
from offramp.model.batch import BatchRecord
from offramp.model.blocker import APPROVAL, AVAILABILITY, MAX_UNAVAILABLE, Blocker
from offramp.model.claim import Claim
from offramp.model.controls import Approve, Control
from offramp.model.errors import RetryableError, TakenOver
from offramp.model.grant import approving
from offramp.model.limits import AppliedLimits
from offramp.model.policy import WINDOW
from offramp.model.rollout import GroupRecord
from offramp.rules.batch.children import stand_back
from offramp.rules.disruption.exemptions import follows_on
from offramp.rules.disruption.parents import why_it_must_end
from offramp.rules.disruption.situation import Situation
from offramp.rules.disruption.verdict import (
    Verdict,
    gates_to_read,
    judge,
    judge_alone,
    needed_approval,
    requesters,
    why_it_needs_approval,
)
from offramp.rules.policy.approvals import why_approval_is_refused

_POLL_SECONDS = 2
Parent = TypeVar("Parent", BatchRecord, GroupRecord)


class PermissionInput(VictimInput):
    limits: AppliedLimits
    approvals: dict[str, Approve] = Field(default_factory=dict)
    """These are keyed by the digest of the plan that each is for."""
    only_approval: bool = False
    """The node has begun, and its approval has lapsed."""

    def overrides(self) -> set[str]:
        return {*super().overrides(), *map(approving, self.approvals.values())}


class PermissionResult(ActivityResult):
    requesters: list[str] = Field(default_factory=list)
    is_approved: bool = False
    waived: dict[str, Control] = Field(default_factory=dict)
    """The exceptions that people have made for the node's whole group."""


async def require_permission(
    cluster: Cluster, params: VictimInput, claim: Claim, loop: ActivityLoop
) -> None:
    """Call this just before the first cordon, a step on the host, or the point of no return.

    If the node may not go on, the workflow goes back to `await_permission`.
    """
    if _must_finish(claim) or follows_on(claim, cluster.kube.now()):
        return
    seen = await read_situation(cluster, claim)
    verdict = Verdict(gives_back=True)
    if not why_it_must_end(seen):
        verdict = await _judge_and_reserve(cluster, params, seen, loop)
        if not verdict.blockers:
            return
    if claim.victim.member_id:
        await cluster.membership_lock.release(params.envelope.run)
    raise NotNow(
        gives_back=_may_go_back(claim) and (verdict.gives_back or not claim.has_begun),
        reversible=not claim.committed,
        why=next((each.message for each in verdict.blockers), "it is no longer wanted"),
    )


@define_activity("await-permission", waits_long=True, after=After.CLAIM)
async def await_permission(
    cluster: Cluster, params: PermissionInput, loop: ActivityLoop
) -> PermissionResult:
    await watch_claim(params.victim.target, loop)
    await loop.watch_node(params.victim.name)
    if _must_finish(claim := await require_claim(cluster, params)):
        return PermissionResult(done=True)
    seen = await _with_peoples_word(cluster, params, await read_situation(cluster, claim))
    result = PermissionResult(requesters=requesters(seen), waived=seen.waived_by_group)
    spared = not_needed(*unless_annotated(claim.victim, seen.node))
    result.is_approved = needed_approval(seen) is not None
    if params.only_approval:
        await update_claim(cluster, params, permit=seen.permit)
        result.blockers += filter(None, [why_it_needs_approval(seen)])
    else:
        await _end_if_unwanted(cluster, seen)
        verdict = await _judge_and_reserve(cluster, params, seen, loop)
        result.blockers = verdict.blockers
        if verdict.gives_back and claim.cordoned_at and _may_go_back(claim):
            raise NotNow(gives_back=True, reversible=True, why=verdict.blockers[-1].message)
    if result.blockers:
        await _wait_for_a_change(seen, result.blockers, loop)
        return result
    return result.but(done=True, not_needed=spared)


def _must_finish(claim: Claim) -> bool:
    return claim.is_rollback or (claim.committed and not claim.is_maintenance)


def _may_go_back(claim: Claim) -> bool:
    return not (claim.committed or claim.is_unproved)


async def _judge_and_reserve(
    cluster: Cluster, params: VictimInput, seen: Situation, loop: ActivityLoop
) -> Verdict:
    claim, verdict = seen.claim, judge_alone(seen)
    if not verdict.blockers:
        wanted = gates_to_read(seen)
        reading = (cluster.gates.read(gate, claim.operation_id) for gate in wanted)
        readings = await asyncio.gather(*reading)
        gates = {gate.name: each for gate, each in zip(wanted, readings, strict=True)}
        seen = replace(seen, parent_word=await ask_parent(cluster, claim))
        verdict = judge(seen, gates, None)
        if not verdict.blockers or claim.cordoned_at:  # A drained node may have to go back.
            verdict = await reserve(cluster, seen, gates)

    changes: Json = {"permit": seen.permit, "any_time": claim.any_time}
    if not verdict.blockers:
        changes |= {"permit": seen.permit.but(is_given=True), "awaits_permission": False}
        loop.exceptions |= verdict.exceptions
    elif not claim.cordoned_at:  # A node that must wait keeps no other one waiting.
        await release_locks(cluster, claim.operation_id, claim.victim.control_plane)
        changes |= {"permit": seen.permit.but(is_given=False), "awaits_permission": True}
    await update_claim(cluster, params, **changes)
    return verdict


async def _with_peoples_word(
    cluster: Cluster, params: PermissionInput, seen: Situation
) -> Situation:
    """Puts the run's exceptions and approvals in its permit, where the later checks find them."""
    gates = [gate.name for gate in seen.config.gates if gate.name in params.released_hooks]
    permit = seen.permit.but(
        limits=params.limits,
        released_gates=gates,
        beyond_limits=MAX_UNAVAILABLE in params.released,
    )
    seen = replace(seen, claim=seen.claim.but(permit=permit, any_time=WINDOW in params.released))
    proposal, parent = needed_approval(seen) or (None, None)
    given = params.approvals.get(proposal.plan) if proposal else None
    if proposal and given and not why_approval_is_refused(given.by, requesters(seen)):
        permit.approved = proposal.plan
        if parent and proposal.plan not in parent.approved:
            await _share_approval(cluster, parent, {proposal.plan: given.by or ""})
    return seen


async def _share_approval(
    cluster: Cluster, parent: BatchRecord | GroupRecord, approved: dict[str, str]
) -> None:
    def share(old: Parent | None) -> Parent:
        if old is None:
            raise RetryableError(f"the record of {parent.name} is gone")
        return old.but(approved=old.approved | approved)

    if isinstance(parent, BatchRecord):
        await BATCH_RECORDS.update(cluster.kube, parent.name, share)
    else:
        await GROUP_RECORDS.update(cluster.kube, parent.name, share)


async def _end_if_unwanted(cluster: Cluster, seen: Situation) -> None:
    if not (why := why_it_must_end(seen)):
        return
    if ref := seen.claim.batch:
        await BATCH_RECORDS.edit(cluster.kube, ref.name, lambda it: stand_back(it, ref.node_uid))
    raise TakenOver(why)


async def _wait_for_a_change(seen: Situation, blockers: list[Blocker], loop: ActivityLoop) -> None:
    if seen.batch:
        await loop.watch(BATCH_RECORDS.scope)
    if seen.group_record:
        await loop.watch(GROUP_RECORDS.scope)
    if any(each.kind == AVAILABILITY for each in blockers):
        await loop.watch(PLACES.scope)
    # A closed window may last for weeks. Only a node's failure can end that wait sooner.
    is_well = seen.node and seen.node.ready and not seen.claim.victim.member_id
    only_waits = all(each.kind in (WINDOW, APPROVAL) for each in blockers)
    loop.again_in(_POLL_SECONDS if not only_waits else 60 if is_well else 10)
    for until in filter(None, (each.until for each in blockers)):
        loop.again_in((until - seen.now).total_seconds())
