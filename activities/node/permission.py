"""Waiting until the approvals, windows and gates let a node's disruption begin."""

import asyncio
import time
from datetime import timedelta

from pydantic import Field

from activities.node.claim import read_victim_node, require_claim, update_claim, watch_claim
from activities.runtime import ActivityLoop, ActivityResult, VictimInput, define_activity
from offramp.cluster.cluster import Cluster
from offramp.cluster.gates import why_gate_is_closed
from offramp.kube.groups import read_groups
from offramp.kube.records import BATCH_RECORDS, GROUP_RECORDS
from offramp.model.batch import BatchRecord
from offramp.model.claim import Claim
from offramp.model.controls import Approve, Control
from offramp.model.duration import format_duration
from offramp.model.grant import approving
from offramp.model.limits import AppliedLimits
from offramp.model.policy import WINDOW, Gate, Per
from offramp.model.rollout import GroupRecord
from offramp.model.status import Blocker
from offramp.rules.node.hooks import release_command
from offramp.rules.node.last_checks import may_overtake
from offramp.rules.node.protections import protections_of
from offramp.rules.policy import approvals
from offramp.rules.policy.windows import why_closed

_POLL_SECONDS = 2
_UNWATCHED_SECONDS = 15  # A gate that was not looked at for longer may have failed meanwhile.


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


@define_activity("await-permission", waits_long=True)
async def await_permission(
    cluster: Cluster, params: PermissionInput, loop: ActivityLoop
) -> PermissionResult:
    await watch_claim(params.victim.target, loop)
    await loop.watch_node(params.victim.name)
    if (claim := await require_claim(cluster, params)).committed:
        return PermissionResult(done=True)
    parent, result = await _parent(cluster, claim, loop), PermissionResult()
    group = parent if isinstance(parent, GroupRecord) else None
    result.requesters = [by for by in (group.by if group else "", claim.by) if by]
    result.waived = group.waived if group else {}
    result.blockers = await _approval_blockers(cluster, params, claim, parent, result)
    if params.only_approval:
        return result.but(done=not result.blockers)
    waived, config = {*params.released, *result.waived}, cluster.config
    if is_dead := bool(config.waivable) and await _is_dead(cluster, claim):
        waived |= set(config.waivable)
    now, target = cluster.kube.now(), params.victim.target
    closed = None if WINDOW in waived else why_closed(config.windows, config.freezes, now, target)
    if closed and closed.until:
        result.blockers.append(closed)
        loop.again_in(min((closed.until - now).total_seconds(), 60))
    elif not result.blockers:  # Gates come last, so that they have held until the very start.
        checks = (
            _gate_blocker(cluster, params, g, loop) for g in config.gates if g.name not in waived
        )
        result.blockers += filter(None, await asyncio.gather(*checks))
    if result.blockers:
        if params.victim.control_plane:  # A node that must wait keeps no other one waiting.
            await cluster.control_plane_lock.release(params.envelope.run)
        return result
    await update_claim(cluster, params, awaits_permission=False, any_time=WINDOW in waived)
    result.notes += ["the node is broken, so no window or gate delays it"] * is_dead
    return result.but(done=True)


async def _parent(
    cluster: Cluster, claim: Claim, loop: ActivityLoop
) -> BatchRecord | GroupRecord | None:
    """A group is the parent only of what it has started itself."""
    batch = claim.maintenance.batch if claim.maintenance and claim.is_maintenance else None
    if batch:
        await loop.watch(BATCH_RECORDS.scope)
        found = await BATCH_RECORDS.read(cluster.kube, batch.name)
        return found.value if found else None
    if claim.victim.group and claim.by == f"group/{claim.victim.group}":
        await loop.watch(GROUP_RECORDS.scope)
        group = await GROUP_RECORDS.read(cluster.kube, claim.victim.group)
        return group.value if group else None
    return None


async def _approval_blockers(
    cluster: Cluster,
    params: PermissionInput,
    claim: Claim,
    parent: BatchRecord | GroupRecord | None,
    result: PermissionResult,
) -> list[Blocker]:
    per = approvals.approval_per(cluster.config.approvals, claim.victim.machine.role)
    # Taking the rule out of offramp.yaml is no approval.
    if (per := per or protections_of(claim, cluster.config).approval) is None:
        return []
    proposal, parent = (
        approvals.for_node(claim, params.limits),
        parent if per is Per.OPERATION else None,
    )
    if isinstance(parent, BatchRecord):
        proposal = approvals.for_batch(parent, params.limits)
    elif parent and (group := (await read_groups(cluster.kube)).get(parent.name)) and group.spec:
        proposal = approvals.for_group(group, params.limits)
    given = params.approvals.get(proposal.plan)
    if given and not approvals.why_approval_is_refused(given.by, result.requesters):
        if parent:
            await _share_approval(cluster, parent, {proposal.plan: given.by or ""})
    elif parent is None or proposal.plan not in parent.approved:
        return [proposal.blocker(params.victim.target, next(iter(result.requesters), ""))]
    result.is_approved = True
    return []


async def _share_approval(
    cluster: Cluster, parent: BatchRecord | GroupRecord, approved: dict[str, str]
) -> None:
    kube, name = cluster.kube, parent.name
    if isinstance(parent, BatchRecord):
        batch = parent
        await BATCH_RECORDS.update(
            kube, name, lambda old: (old or batch).but(approved=parent.approved | approved)
        )
    else:
        group = parent
        await GROUP_RECORDS.update(
            kube, name, lambda old: (old or group).but(approved=parent.approved | approved)
        )


async def _is_dead(cluster: Cluster, claim: Claim) -> bool:
    victim = claim.victim
    if claim.is_maintenance or claim.is_repair:
        return claim.is_repair
    node = await read_victim_node(cluster, victim)
    if victim.node_uid and not (node and node.ready):
        return True
    if not victim.member_id:
        return not victim.node_uid
    return may_overtake(victim, await cluster.with_etcd(await cluster.topology(), victim))


async def _gate_blocker(
    cluster: Cluster, params: VictimInput, gate: Gate, loop: ActivityLoop
) -> Blocker | None:
    why, now, passing = (
        await why_gate_is_closed(cluster.kube, gate),
        time.monotonic(),
        cluster.gates_passing,
    )
    for key in [key for key, (_, last) in passing.items() if now - last > _UNWATCHED_SECONDS]:
        del passing[key]
    since, _ = passing.pop(key := (params.operation_id, gate.name), (now, now))
    loop.again_in(_POLL_SECONDS)
    if not why:
        passing[key] = since, now
        if timedelta(seconds=now - since) >= gate.holds_for:
            return None
    state = (
        f"is closed: {why}" if why else f"must keep passing for {format_duration(gate.holds_for)}"
    )
    remedy = (
        f"To go on without it: {release_command(params.victim.target, gate.name)} --reason <why>"
    )
    return Blocker(
        kind="gate" if why else "settling",
        name=gate.name,
        message=f"gate {gate.name} {state}",
        remedy=remedy,
    )
