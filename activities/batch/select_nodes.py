"""Choosing a batch's next nodes: observe, decide by the rules, and record that before acting."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import Field

from activities.batch.downloads import await_downloads
from activities.runtime import ActivityInput, ActivityLoop, ActivityResult, define_activity
from activities.runtime.definition import CONTEXT
from activities.runtime.runs import latest_run, worker_boots
from offramp.cluster.cluster import Cluster
from offramp.cluster.due import why_called_off
from offramp.cluster.hosting import hosts_of_offramp
from offramp.kube.groups import read_groups
from offramp.kube.nodes import ALL_NODES, set_taint
from offramp.kube.pods import ALL_BUDGETS, ALL_PODS
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS
from offramp.kube.resources import SYSTEM
from offramp.local.concurrency import gather_some
from offramp.model.base import digest
from offramp.model.batch import BatchRecord
from offramp.model.claim import Claim
from offramp.model.controls import Control
from offramp.model.errors import Superseded
from offramp.model.grant import skipping, taking_out
from offramp.model.group import Amount
from offramp.model.kinds import MAINTENANCE
from offramp.model.kubernetes import Node
from offramp.model.limits import Limits
from offramp.model.maintenance import MaintenanceRequest
from offramp.model.names import BATCH_TAINT, shortened
from offramp.model.node import ForcedPod
from offramp.model.status import NodeState, Progress
from offramp.rules.batch import children
from offramp.rules.batch.order import Choice, choose
from offramp.rules.batch.progress import progress
from offramp.rules.batch.state import BatchObservation, batch_state
from offramp.rules.display import describe_step
from offramp.rules.group.children import Run, child_blocker
from offramp.rules.topology import Topology

_MAX_BLOCKERS = 5
_WHILE_FULL_SECONDS = 1.5


@dataclass
class _Room:
    """While a batch is full, only its record can show a free place, so little else wakes it."""

    is_there: bool = True


class SelectInput(ActivityInput):
    name: str
    max_unavailable: Amount
    limits: Limits
    may_start: bool
    """False during a pause or an abort."""
    aborting: bool
    shown: str = ""
    """A digest of the children and the progress that the workflow shows now."""
    skipped: dict[str, Control] = Field(default_factory=dict)
    aborted: list[str] = Field(default_factory=list)
    forced: list[ForcedPod] = Field(default_factory=list)
    waived: dict[str, Control] = Field(default_factory=dict)
    outage_of: str = ""

    def expects_outage_of(self) -> str | None:
        return self.outage_of or None

    def overrides(self) -> set[str]:
        return {taking_out(self.max_unavailable), *map(skipping, self.skipped)}


class SelectResult(ActivityResult):
    start: list[MaintenanceRequest] = Field(default_factory=list)
    children: list[str] | None = None
    progress: Progress | None = None
    changed: bool = False
    to_abort: list[str] = Field(default_factory=list)
    """The workflow IDs of the maintenances that the batch has given up on."""
    releasable: dict[str, list[str]] = Field(default_factory=dict)
    """What `release` can let go of, by the child's workflow ID."""
    outage_of: str = ""
    """The control-plane node that is under way, if a person has accepted an outage."""
    stopped: str = ""
    is_called_off: bool = False

    @property
    def is_urgent(self) -> bool:
        return super().is_urgent or self.changed or bool(self.start or self.to_abort)


def digest_of(children: list[str], progress: Progress | None) -> str:
    """A node's next step is not worth an event, so the rows are left out."""
    return digest([children, progress.counts.as_json() if progress else None])


@define_activity("select-nodes", waits_long=True)
async def select_nodes(cluster: Cluster, params: SelectInput, loop: ActivityLoop) -> SelectResult:
    kube = cluster.kube
    room = loop.keep(_Room, _Room)
    room.is_there = True
    watched_nodes, *_ = await asyncio.gather(
        loop.watch(ALL_NODES, lambda _: room.is_there),
        loop.watch(NODE_CLAIMS.scope, lambda _: room.is_there),
        loop.watch(BATCH_RECORDS.scope),
    )
    # A child's run is read before the record, which that child writes before it closes.
    known = await BATCH_RECORDS.read(kube, params.name)
    runs = await _runs(
        cluster, {u: e.name for u, e in known.value.running.items()} if known else {}
    )
    stored = await BATCH_RECORDS.read(kube, params.name)
    if stored is None:
        raise await _record_is_lost(cluster, params.name)
    if stored.value.run != params.envelope.run:
        raise Superseded(f"another run has taken over batch/{params.name}")
    record = stored.value.model_copy(deep=True)
    if (
        not record.stopped
        and (why := await why_called_off(cluster, record.spec))
        and (record.pending or record.running)
    ):
        record.stopped, record.is_called_off = why, True
    record.is_called_off &= not params.aborting  # A person's abort stops the policy too.
    has_room = not children.is_full(record, params.max_unavailable)
    lists_nodes = children.needs_fresh_nodes(record, watched_nodes, has_room)
    room.is_there = has_room or lists_nodes
    # No watch shows etcd's health, or a child's status.
    is_closing = not record.running.keys().isdisjoint((*record.done, *record.skipped))
    if room.is_there or (is_closing and not record.pending):
        loop.back_off(least=0.1, most=2)
    else:
        loop.again_in(_WHILE_FULL_SECONDS)
    claims, topology = await asyncio.gather(
        NODE_CLAIMS.all(kube), cluster.topology(None if lists_nodes else watched_nodes)
    )
    by_name, present = {c.victim.name: c for c in claims}, {node.uid for node in topology.nodes}
    goes_on = params.may_start and not record.stopped
    notes = children.settle(record, runs, present, by_name, goes_on, kube.now(), params.aborted)
    notes += children.follow_versions(record, topology, by_name)
    reasons = {
        name: f"{c.reason} ({c.by})" if c.by else f"{c.reason}"
        for name, c in params.skipped.items()
    }
    children.give_up(record, runs, reasons)
    ours = {uid: children.own_run(entry, runs.get(uid)) for uid, entry in record.running.items()}
    may_start = params.may_start and children.may_start_more(record)
    seen = await _observe(cluster, record, topology, claims, loop)
    seen = replace(
        seen, forced=params.forced, surges=record.spec.surge or cluster.config.drain.surge
    )
    state = batch_state(record, seen, params.max_unavailable, bool(params.limits.drain_timeout))
    choice = Choice()
    if may_start and room.is_there:
        downloading = await await_downloads(cluster, record, topology, by_name, loop)
        choice = Choice(blockers=[downloading]) if downloading else choose(state)
    if etcd_error := seen.topology.etcd_error:  # Without etcd, the leader might not go last.
        raise etcd_error
    earlier = await _runs(cluster, {node.name: node.name for node, _ in choice.start})
    reasons = children.record_choice(record, state, choice, earlier, kube.now())
    if record.spec.work.drains:
        await _taint_pending(cluster, record, topology.nodes)
    await loop.confirm()
    if record != stored.value and not await BATCH_RECORDS.write(kube, record.name, record, stored):
        loop.again_in(0)
        return SelectResult()
    loop.notes += notes

    result = SelectResult(
        stopped=record.stopped, is_called_off=record.is_called_off, blockers=choice.blockers
    )
    result.done = children.is_over(record, params.aborting)
    for uid in record.running:
        run = runs.get(uid)
        if (missed := record.missed.get(uid)) and missed.is_given_up:
            if (own := ours.get(uid)) and own.open and own.status.workflow_id not in params.aborted:
                result.to_abort.append(own.status.workflow_id)
        elif may_start and not ours.get(uid) and not (run and run.open):
            why = reasons.get(uid, "")
            request = children.child_request(cluster.name, record, uid, params.limits, why)
            result.start.append(request.but(forced_pods=params.forced, waived=params.waived))
        elif (own := ours.get(uid)) and (blocker := child_blocker(own)):
            result.blockers.append(blocker)
            result.releasable[own.status.workflow_id] = [b.name for b in own.status.releasable()]
    del result.blockers[_MAX_BLOCKERS:]
    running = [run.status.workflow_id for run in ours.values() if run]
    result.children = sorted([*running, *(shortened(each.workflow_id) for each in result.start)])
    if record.spec.work.accept_outage:
        result.outage_of = next((n.name for n in record.running.values() if n.control_plane), "")
    result.progress = progress(record, state.control_plane, state.max_unavailable)
    doing = {run.status.target: describe_step(run.status) for run in ours.values() if run}
    for row in result.progress.nodes:
        row.doing = doing.get(row.name, "") if row.state is NodeState.UNDER_WAY else ""
    result.changed = digest_of(result.children, result.progress) != params.shown
    return result


async def _record_is_lost(cluster: Cluster, name: str) -> Superseded:
    """Also takes off the taints, which nothing else would now."""
    kube = cluster.kube
    pending = {uid for each in await BATCH_RECORDS.all(kube) if each.run for uid in each.pending}
    tainted = [n for n in await ALL_NODES.fetch(kube) if BATCH_TAINT in n.taints]
    tainted = [node for node in tainted if node.uid not in pending]
    await gather_some(set_taint(kube, node, BATCH_TAINT, False) for node in tainted)
    return Superseded(
        f"the Lease {SYSTEM}/{BATCH_RECORDS.lease_name(name)} was deleted, and with it the "
        "record of which nodes are done, so no more are started",
        "See what has become of those that were under way: offramp status",
    )


async def _runs(cluster: Cluster, names: Mapping[str, str]) -> dict[str, Run | None]:
    ids = (MAINTENANCE.workflow_id(cluster.name, name) for name in names.values())
    return dict(zip(names, await gather_some(map(latest_run, ids)), strict=True))


async def _observe(
    cluster: Cluster,
    record: BatchRecord,
    topology: Topology,
    claims: list[Claim],
    loop: ActivityLoop,
) -> BatchObservation:
    pending = [node for node in topology.nodes if node.uid in record.pending]
    is_idle = record.running.keys() <= {*record.done, *record.skipped}
    if is_idle and any(map(topology.may_be_control_plane, pending)):
        topology = await cluster.with_etcd(topology)
    names = set(record.pending.values())
    claimed = {
        claim.victim.name: claim.victim.name for claim in claims if claim.victim.name in names
    }
    maintained = [name for name, run in (await _runs(cluster, claimed)).items() if run and run.open]
    boots = loop.keep(set, set[str])
    if not boots:
        boots |= await worker_boots(cluster.name)
    hosts = await hosts_of_offramp(cluster, pending, CONTEXT.get().temporal_address, boots)
    budgets = await loop.watch(ALL_BUDGETS)
    pods = await loop.watch(ALL_PODS, lambda _: False) if budgets else []
    about = cluster.kube.now(), topology, claims, pods, budgets, hosts, maintained
    return BatchObservation(*about, groups=(await read_groups(cluster.kube)).values())


async def _taint_pending(cluster: Cluster, record: BatchRecord, nodes: Sequence[Node]) -> None:
    """Evicted pods then prefer nodes that are done, and move only once."""
    ours = record.uids
    wrong = [
        n for n in nodes if n.uid in ours and (BATCH_TAINT in n.taints) != (n.uid in record.pending)
    ]
    await gather_some(
        set_taint(cluster.kube, n, BATCH_TAINT, n.uid in record.pending) for n in wrong
    )
