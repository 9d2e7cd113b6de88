"""Waiting for the node that one command removes or drains before this one."""

import json
from dataclasses import dataclass

from temporalio import activity

from activities.node.claim import watch_claim
from activities.runtime import ActivityLoop
from offramp.cluster.cluster import Cluster
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS
from offramp.kube.workloads import not_recovered
from offramp.model.blocker import Blocker
from offramp.model.kinds import WorkflowId
from offramp.model.node import NodeRequest, Workload
from offramp.model.status import State
from offramp.rules.drain.workloads import recovery_blocker
from offramp.temporal.operations import describe, remembered_status, request_of
from offramp.work.kinds import kind_of


@dataclass
class _Before:
    workflow_id: str | None
    first_run: str | None


async def why_another_goes_first(
    cluster: Cluster, request: NodeRequest, awaits_recovery: bool, loop: ActivityLoop
) -> Blocker | None:
    before = loop.keep(_Before, lambda: _Before(request.after, request.after_run))
    while before.workflow_id:
        name = WorkflowId.parse(before.workflow_id).target
        await watch_claim(name, loop)
        loop.back_off(least=0.1, most=5)
        if isinstance(evicted := await _what_it_has_evicted(cluster, before, name), Blocker):
            return evicted
        if awaits_recovery and (behind := await not_recovered(cluster.kube, evicted)):
            return recovery_blocker(request.target, behind)
        await _step_back(before)
    return None


async def _what_it_has_evicted(
    cluster: Cluster, before: _Before, name: str
) -> list[Workload] | Blocker:
    """Returns the workloads that it does not wait for by itself, or why it is not over."""
    client, workflow_id = activity.client(), before.workflow_id or ""
    run = await describe(client, workflow_id)
    is_own = run is not None and before.first_run in (None, run.raw_info.first_run_id)
    stored = await NODE_CLAIMS.read(cluster.kube, name)
    claim, state = (stored.value, stored.value.maintenance) if stored else (None, None)
    if (
        claim
        and claim.is_maintenance
        and state
        and kind_of(state.work).stays_out
        and claim.committed
    ):
        return claim.workloads
    if run and is_own and run.close_time is None:
        message, remedy = f"{name} goes first", f"See how it goes: offramp status {name}"
        return Blocker(kind="turn", name=name, message=message, remedy=remedy)
    if claim and claim.cordoned_at:
        message = f"{name} goes first, and is still out of service"
        remedy = f"Finish that or abort it. See: offramp status {name}"
        return Blocker(kind="availability", name=name, message=message, remedy=remedy)
    group = (await remembered_status(run)).group if run and is_own else None
    record = await GROUP_RECORDS.read(cluster.kube, group) if group else None
    return record.value.recovering if record else []


async def _step_back(before: _Before) -> None:
    """One that was aborted while it waited has passed its own wait on."""
    client, workflow_id = activity.client(), before.workflow_id or ""
    run = await describe(client, workflow_id, before.first_run)
    before.workflow_id = None
    if run and (await remembered_status(run)).state is not State.SUCCEEDED:
        request = json.loads((await request_of(client, run.id, run.run_id)).data or "{}")
        before.workflow_id, before.first_run = request.get("after"), request.get("afterRun")
