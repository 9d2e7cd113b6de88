"""Reconciling a group: observe it, decide by the rules, and record the decision before acting."""

import asyncio
import time
import uuid
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from pydantic import Field
from temporalio import activity

from activities.group.addons import upgrade_addons
from activities.group.children import read_children
from activities.group.hooks import BetweenNodesInput
from activities.runtime import ActivityInput, ActivityLoop, ActivityResult, define_activity
from activities.runtime.runs import latest_run
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import inherited_from
from offramp.kube.groups import ALL_GROUPS, read_groups, write_status
from offramp.kube.nodes import ALL_NODES, set_finalizer, set_taint
from offramp.kube.records import GROUP_RECORDS, NODE_CLAIMS, Stored, UnreadableRecord
from offramp.kube.resources import GROUPS
from offramp.kube.watch import Scope
from offramp.kube.workloads import not_recovered
from offramp.local.concurrency import gather_some
from offramp.model.base import Request
from offramp.model.errors import RetryableError
from offramp.model.group import NodeGroup
from offramp.model.kinds import ROLLOUT
from offramp.model.kubernetes import Role
from offramp.model.limits import AppliedLimits, Limits
from offramp.model.maintenance import MaintenanceRequest
from offramp.model.names import OUTDATED_TAINT, shortened
from offramp.model.node import RemovalRequest
from offramp.model.rollout import AdditionRequest, GroupRecord
from offramp.model.status import InvolvedObject
from offramp.operations.ownership import refuse_if_owned
from offramp.rules.group.conditions import group_status
from offramp.rules.group.decision import GroupDecision, GroupObservation, decide
from offramp.rules.group.moves import moves_to_come
from offramp.rules.group.node_changes import node_changes
from offramp.rules.node.limits import applied_limits
from offramp.rules.repair.decision import LOST_QUORUM

_MAX_STARTS = 50
_UNWATCHED = timedelta(seconds=30)
_WATCHED: tuple[Scope[Any], ...] = (ALL_NODES, ALL_GROUPS, GROUP_RECORDS.scope, NODE_CLAIMS.scope)


class ReconcileInput(ActivityInput):
    group: str
    children: list[str] = Field(default_factory=list)
    """The ids of the child workflows that the rollout believes to be running."""
    hooks: BetweenNodesInput | None = None
    """The between-nodes hooks that the rollout is running."""
    called_off: dict[str, str] = Field(default_factory=dict)
    """The children that the rollout has already told to abort."""


class ReconcileResult(ActivityResult):
    subject: InvolvedObject | None = None
    purpose: str = ""
    by: str = ""
    refused: str = ""
    progressing: bool = False
    limits: AppliedLimits | None = None
    removals: list[RemovalRequest] = Field(default_factory=list)
    additions: list[AdditionRequest] = Field(default_factory=list)
    reboots: list[MaintenanceRequest] = Field(default_factory=list)
    """The rollout is to start these now."""
    to_come: int | None = None
    children: list[str] | None = None
    """This is set only if it differs from the input's."""
    hooks: BetweenNodesInput | None = None
    hooks_changed: bool = False
    called_off: dict[str, str] | None = None
    """This too is set only if it differs from the input's."""

    @property
    def to_start(self) -> list[Request]:
        return [*self.removals, *self.additions, *self.reboots]

    @property
    def is_urgent(self) -> bool:
        starts = bool(self.to_start or self.warnings) or self.hooks_changed
        starts |= self.called_off is not None
        return super().is_urgent or starts or self.children is not None


class _Passes:
    next_at = 0.0
    repairs_control_plane = False


@define_activity("select-victim", waits_long=True)
async def reconcile_group(
    cluster: Cluster, params: ReconcileInput, loop: ActivityLoop
) -> ReconcileResult:
    passes, run = loop.keep(_Passes, _Passes), params.envelope.run
    if not cluster.uid:
        await cluster.identify()
    # A watch can lag, so it only triggers a reconcile. Each decision uses fresh reads.
    await asyncio.gather(*map(loop.watch, _WATCHED))
    await asyncio.sleep(passes.next_at - time.monotonic())
    began = time.monotonic()
    try:
        stored = await claim_group(cluster, params.group, run)
        record = stored.value.model_copy(deep=True) if stored else GroupRecord(name=params.group)
        seen = await _observe(cluster, record)
        if spec := seen.group.spec if seen.group else None:
            passes.repairs_control_plane = bool(spec.repair) and spec.role is Role.CONTROL_PLANE
        decision = decide(seen, new_id=lambda: str(uuid.uuid4()))
        has_met_spec = decision.done and decision.inventory and not decision.refused
        if has_met_spec and record.addons_due:
            await upgrade_addons(cluster, seen, decision, loop)
        if seen.group is None or seen.group.deleting:
            await _apply_deletion(cluster, seen, decision, stored)
        elif not await _apply(cluster, seen, decision, stored, run, loop):
            return ReconcileResult(blockers=decision.blockers)
        # No watch shows etcd's health or the close of a child workflow.
        if seen.children.running or not (decision.done or decision.refused):
            loop.back_off(most=2)
        return _result(seen, decision, params)
    except RetryableError as error:
        cluster.groups_watched.pop(params.group, None)
        if passes.repairs_control_plane:
            error.remedy = f"{error.remedy} {LOST_QUORUM}".strip()
        raise
    finally:
        passes.next_at = time.monotonic() + min(2 * (time.monotonic() - began), 2)


async def claim_group(cluster: Cluster, name: str, run: str) -> Stored[GroupRecord] | None:
    """Reads the group's record. Refuses while a rollout on another Temporal server owns it."""
    while True:
        stored = await GROUP_RECORDS.read(cluster.kube, name)
        if stored is None or stored.value.run in ("", run):
            return stored
        workflow_id = ROLLOUT.workflow_id(cluster.name, name)
        await refuse_if_owned(cluster, activity.client(), workflow_id, stored.value.run)
        await GROUP_RECORDS.write(cluster.kube, name, stored.value.but(run=run), stored)


async def _observe(cluster: Cluster, record: GroupRecord) -> GroupObservation:
    # The children are read first, so that all effects of one that has closed are read too.
    children = await read_children(cluster, record)
    groups, topology = await asyncio.gather(read_groups(cluster.kube), cluster.topology())
    if (group := groups.get(record.name)) and not group.deleting:
        for node in record.nodes.values():  # It may be leaving, and would count as available.
            if (lease := NODE_CLAIMS.lease_name(node.name)) in children.unreadable:
                raise UnreadableRecord(lease)
        if group.spec and group.spec.role is Role.CONTROL_PLANE:
            topology = await cluster.with_etcd(topology)
        if group.spec:
            obstacle = await cluster.distribution_of(topology).join_obstacle(group.spec, topology)
            topology = replace(topology, join_obstacle=obstacle)
        topology = await cluster.with_local_data(topology)
    behind = await not_recovered(cluster.kube, record.recovering)
    about = cluster.name, cluster.uid, cluster.config, cluster.kube.now()
    since = _watched_since(cluster, record.name, can_see=topology.etcd_error is None)
    return GroupObservation(
        *about, group, groups.values(), record, children, topology, behind, since
    )


def _watched_since(cluster: Cluster, group: str, can_see: bool) -> datetime:
    now = cluster.kube.now()
    since, last = cluster.groups_watched.get(group, (now, now))
    since = since if can_see and now - last < _UNWATCHED else now
    cluster.groups_watched[group] = since, now
    return since


async def _apply(
    cluster: Cluster,
    seen: GroupObservation,
    decision: GroupDecision,
    stored: Stored[GroupRecord] | None,
    run: str,
    loop: ActivityLoop,
) -> bool:
    """Returns False if somebody else wrote the record first, which voids the decision."""
    kube, group, record, inventory = cluster.kube, seen.group, decision.record, decision.inventory
    assert group is not None
    record.run = "" if decision.done else run
    for entry in decision.new_children:
        earlier = await latest_run(entry.request.workflow_id)
        entry.earlier_run = earlier.first if earlier else ""
    busy = bool(record.children() or seen.children.running)
    if group.uid and busy != group.held:
        # This keeps a deleted group, and so its limits, editable until its removals are over.
        await set_finalizer(kube, group.name, group.uid, busy, GROUPS)
    await _change_nodes(cluster, group, seen, decision)
    must_write = stored.value != record if stored else inventory
    if must_write:
        await loop.confirm()
        loop.again_in(0)
        if not await GROUP_RECORDS.write(kube, record.name, record, stored):
            return False
    # The status comes last. An edit made on seeing it Ready must find the Nodes already recorded.
    if group.uid:
        status = group_status(group, seen.topology.nodes, inventory, decision.blockers, seen.now)
        await write_status(kube, group, status)
    return True


async def _apply_deletion(
    cluster: Cluster,
    seen: GroupObservation,
    decision: GroupDecision,
    stored: Stored[GroupRecord] | None,
) -> None:
    await _change_nodes(cluster, None, seen, decision)
    if decision.done and seen.group:
        await set_finalizer(cluster.kube, seen.group.name, seen.group.uid, False, GROUPS)
    # A group that never had an object keeps its record, which the next rollout needs.
    if decision.done and stored and stored.value.object_uid:
        decision.done = await GROUP_RECORDS.delete(cluster.kube, stored.value.name, stored)


async def _change_nodes(
    cluster: Cluster, group: NodeGroup | None, seen: GroupObservation, decision: GroupDecision
) -> None:
    kube, nodes = cluster.kube, seen.topology.nodes
    changes = node_changes(group, decision.inventory, decision.record, nodes, seen.record.nodes)
    work = [set_finalizer(kube, node.name, node.uid, on) for node, on in changes.finalizers]
    work += [set_taint(kube, node, OUTDATED_TAINT, on) for node, on in changes.taints]
    await gather_some(work)


def _result(
    seen: GroupObservation, decision: GroupDecision, params: ReconcileInput
) -> ReconcileResult:
    group, record, inventory = seen.group, decision.record, decision.inventory
    result = ReconcileResult(
        done=decision.done,
        blockers=decision.blockers,
        purpose=decision.purpose,
        by=seen.record.by,
        refused=decision.refused,
        progressing=decision.progressing,
    )
    if group and not group.deleting:
        result.limits = applied_limits(Limits(), inherited_from(group))
        result.warnings = seen.children.warnings(seen.record)
        if group.uid:
            result.subject = InvolvedObject(kind="NodeGroup", name=group.name, uid=group.uid)
    if inventory and not record.stopped:
        result.removals, result.additions, result.reboots = seen.children.to_start(
            record, _MAX_STARTS
        )
    if inventory:
        result.to_come = max(moves_to_come(inventory.state) - len(decision.new_children), 0)
    if inventory and decision.awaits_hooks:
        role, released = inventory.state.spec.role, record.released
        result.hooks = BetweenNodesInput(
            group=record.name, role=role, departures=record.departures, released=released
        )
    if decision.called_off != params.called_off:
        result.called_off = decision.called_off
    result.hooks_changed = result.hooks != params.hooks
    starting = [shortened(each.workflow_id) for each in result.to_start]
    if (running := sorted([*seen.children.running, *starting])) != params.children:
        result.children = running
    return result
