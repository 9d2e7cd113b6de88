"""A group's next moves: observe, decide by the rules, and write the decision down first."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field
from temporalio import activity

from activities.children import follow_children
from activities.gate import Gate
from activities.protocol import Ask, Progress
from activities.runs import latest_run
from activities.step import step
from activities.wait import Wait
from offramp.kube import groups as group_api
from offramp.kube.groups import ALL_GROUPS, read_groups
from offramp.kube.nodes import ALL_NODES, set_finalizer, set_outdated_taint
from offramp.kube.records import GROUP_RECORDS, REMOVALS, Stored, Unreadable
from offramp.kube.resources import GROUPS
from offramp.kube.watch import Scope
from offramp.model.cluster import Node, Role
from offramp.model.config import Phase
from offramp.model.errors import Refused
from offramp.model.group import NodeGroup
from offramp.model.limits import AppliedLimits, Limits
from offramp.model.names import shortened
from offramp.model.removal import RemovalRequest
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, Leaving
from offramp.model.status import Blocker, Subject
from offramp.model.wording import count
from offramp.ownership import refuse_if_owned
from offramp.rules.children import Children
from offramp.rules.conditions import group_status
from offramp.rules.limits import applied_limits
from offramp.rules.marks import marks_due
from offramp.rules.requests import GroupRequests
from offramp.rules.rollout import next_moves, past_the_gate, purpose
from offramp.rules.stock import Stock, take_stock
from offramp.rules.validity import ambiguous, why_group_is_invalid
from offramp.site import Site
from offramp.survey.owners import inherited_from
from offramp.survey.victims import provider_of

_MOST_STARTS = 50
_AT_ONCE = 16
_NEWS: tuple[Scope[Any], ...] = (ALL_NODES, ALL_GROUPS, GROUP_RECORDS.scope, REMOVALS.scope)


class Advance(Ask):
    group: str
    children: list[str] = Field(default_factory=list)
    """Those that the workflow knows to be running."""
    gate: Gate | None = None
    """The between-nodes hooks that the workflow is running."""


class Advancing(Progress):
    subject: Subject | None = None
    purpose: str = ""
    refused: str = ""
    going_on: bool = False
    """It has work to do, and nothing has stopped it."""
    limits: AppliedLimits | None = None
    removals: list[RemovalRequest] = Field(default_factory=list)
    additions: list[AdditionRequest] = Field(default_factory=list)
    """These two are to be started now."""
    children: list[str] | None = None
    """Set when those running are not the ones that the workflow knows."""
    gate: Gate | None = None
    gate_changed: bool = False

    @property
    def urgent(self) -> bool:
        starts = bool(self.removals or self.additions or self.warnings) or self.gate_changed
        return super().urgent or starts or self.children is not None


@dataclass
class _Pacing:
    next_pass: float = 0.0


@step("select-victim", long=True)
async def advance(site: Site, ask: Advance, wait: Wait) -> Advancing:
    pacing = wait.keep(_Pacing, _Pacing)
    if not site.uid:
        await site.identify()
    # The watches only say when to look. Every decision rests on fresh reads.
    await asyncio.gather(*map(wait.watch, _NEWS))
    await asyncio.sleep(pacing.next_pass - time.monotonic())
    began = time.monotonic()
    try:
        return await _Pass(site, ask, wait, pacing).run()
    finally:
        pacing.next_pass = time.monotonic() + min(2 * (time.monotonic() - began), 2)


async def claim_group(site: Site, name: str, run: str) -> Stored[GroupRecord] | None:
    """The group's record. Refuses while a rollout on another Temporal server has the group."""
    while (stored := await GROUP_RECORDS.read(site.kube, name)) and stored.value.run not in (
        "",
        run,
    ):
        await refuse_if_owned(site, activity.client(), f"group/{name}", stored.value.run)
        await GROUP_RECORDS.write(site.kube, name, stored.value.but(run=run), stored)
    return stored


@dataclass
class _Pass:
    site: Site
    ask: Advance
    wait: Wait
    pacing: _Pacing
    _ever_ours: set[str] = field(default_factory=set)

    async def run(self) -> Advancing:
        site, name = self.site, self.ask.group
        # In this order: a child that is seen closed has left its marks on what is read after.
        stored = await claim_group(site, name, self.ask.envelope.run)
        record = stored.value.model_copy(deep=True) if stored else GroupRecord(name=name)
        self._ever_ours = set(record.fleet)
        children = await follow_children(site, record)
        warnings = children.warnings(record)
        groups, topology = await asyncio.gather(read_groups(site.kube), site.topology())
        record = children.settle(record, topology.nodes)
        group = groups.get(name)
        result = Advancing(blockers=children.blockers(record))
        if group is None or group.deleting:
            return await self._disband(group, stored, record, children, topology.nodes, result)

        for known in record.fleet.values():  # It may be leaving, and would count as available.
            if (lease := REMOVALS.lease_name(known.name)) in children.unreadable:
                raise Unreadable(lease)
        result.subject = Subject(kind="NodeGroup", name=name, uid=group.uid) if group.uid else None
        result.limits = applied_limits(Limits(), inherited_from(group))
        stock, spec = None, group.spec
        invalid = why_group_is_invalid(group, groups.values(), topology, site.config)
        if invalid is None and spec:
            if spec.role is Role.CONTROL_PLANE:
                topology = await site.with_etcd(topology)
            provider = provider_of(site, group)
            can_create = provider is not None and site.config.providers[provider].can_create
            try:
                stock = take_stock(
                    group,
                    record,
                    topology,
                    children.victims,
                    can_create,
                    site.kube.now(),
                    children.voters_promised,
                )
            except Refused as refusal:
                invalid = ambiguous(refusal)
        if stock is None:
            assert invalid is not None
            result.done, result.refused = not children.running, invalid.message
            result.blockers.append(Blocker(**dict(invalid)))
        else:
            record = stock.record
            await self._decide(group, stock, children, result)
        if result.done and not result.refused:
            record.await_shutdown = None
            record.spec = record.spec if group.uid else None
        record.run = "" if result.done else self.ask.envelope.run

        busy = bool(record.leaving or record.joining or children.running)
        if group.uid and busy != group.held:
            # Keeps a deleted group, and so its limits, editable until its removals are over.
            await set_finalizer(site.kube, name, group.uid, busy, GROUPS)
        await self._mark_nodes(group, stock, record, topology.nodes)
        if (stored or stock) and not await self._save(stored, record):
            return Advancing(blockers=result.blockers)
        result.warnings = warnings
        # Only now. An edit made on seeing it Ready must find its Nodes already stamped.
        if group.uid:
            status = group_status(group, topology.nodes, stock, result.blockers, site.kube.now())
            await group_api.report(site.kube, group, status)
        if stock and not record.stopped:
            result.removals, result.additions = children.to_start(record, _MOST_STARTS)
        return self._finished(
            result, children, polling=stock is not None and not stock.standing.at_rest
        )

    async def _decide(
        self, group: NodeGroup, stock: Stock, children: Children, result: Advancing
    ) -> None:
        standing, record = stock.standing, stock.record
        if standing.at_rest:
            result.done = not children.running
            result.purpose = f"{count(len(standing.seats), 'machine')}, as the spec asks"
            record.stopped = ""
            return
        result.purpose, result.going_on = purpose(standing), not record.stopped
        if stock.hold:
            result.blockers.insert(0, stock.hold)
            return
        moves = next_moves(standing)
        result.blockers += moves.blockers
        victims = moves.remove
        ungated = past_the_gate(victims, record.gate_due)
        if ungated != victims and self._gate_holds(stock, result):
            victims = ungated
        site = self.site
        requests = GroupRequests(site.name, site.uid, provider_of(site, group) or "", stock)
        for seat, why in victims[: record.room_for()]:
            request = requests.removal(seat, why)
            earlier = await latest_run(request.workflow_id)
            record.leaving[seat.node.uid] = Leaving(
                request=request, earlier_run=earlier.first if earlier else ""
            )
        for zone in moves.add[: record.room_for(standing.spec.template)]:
            addition = requests.addition(zone, str(uuid.uuid4()))
            record.joining[addition.machine.node] = Joining(
                request=addition,
                node=addition.machine.node,
                members_before=[m.id for m in standing.etcd.members] if standing.etcd else None,
                decided_at=self.site.kube.now(),
            )

    def _gate_holds(self, stock: Stock, result: Advancing) -> bool:
        record, hooks = stock.record, self.site.config.hooks_in(Phase.BETWEEN_NODES)
        if all(hook.name in record.released for hook in hooks):
            record.gate_due, record.gate_blocker, record.released = False, None, []
            return False
        if (blocker := record.gate_blocker) and blocker.name not in record.released:
            result.blockers.append(blocker)
        result.gate = Gate(
            group=record.name,
            role=stock.standing.spec.role,
            departures=record.departures,
            released=record.released,
        )
        return True

    async def _mark_nodes(
        self,
        group: NodeGroup | None,
        stock: Stock | None,
        record: GroupRecord,
        nodes: Sequence[Node],
    ) -> None:
        kube, marks = self.site.kube, marks_due(group, stock, record, nodes, self._ever_ours)
        work = [set_finalizer(kube, node.name, node.uid, on) for node, on in marks.finalizers]
        work += [set_outdated_taint(kube, node, on) for node, on in marks.taints]
        slots = asyncio.Semaphore(_AT_ONCE)

        async def bounded(change: Awaitable[None]) -> None:
            async with slots:
                await change

        for outcome in await asyncio.gather(*map(bounded, work), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _disband(
        self,
        group: NodeGroup | None,
        stored: Stored[GroupRecord] | None,
        record: GroupRecord,
        children: Children,
        nodes: Sequence[Node],
        result: Advancing,
    ) -> Advancing:
        """Deleting a group destroys nothing. What has begun is let finish."""
        kube = self.site.kube
        result.purpose = (
            "the group was deleted" if group or record.object_uid else "no spec to meet"
        )
        if not children.running:
            record.leaving = {}
        await self._mark_nodes(None, None, record, nodes)
        if not children.running:
            if group:
                await set_finalizer(kube, group.name, group.uid, False, GROUPS)
            # Without an object, the record stays for the stamps that the next rollout needs.
            result.done = (
                stored is None
                or not record.object_uid
                or await GROUP_RECORDS.delete(kube, record.name, stored)
            )
        return self._finished(result, children, polling=True)

    async def _save(self, stored: Stored[GroupRecord] | None, record: GroupRecord) -> bool:
        if stored and stored.value == record:
            return True
        self.wait.fence()
        self.wait.again_in(0)
        return await GROUP_RECORDS.write(self.site.kube, record.name, record, stored) is not None

    def _finished(self, result: Advancing, children: Children, polling: bool) -> Advancing:
        result.gate_changed = result.gate != self.ask.gate
        starting = [shortened(each.workflow_id) for each in result.removals + result.additions]
        if (running := sorted([*children.running, *starting])) != self.ask.children:
            result.children = running
        # Neither etcd's health nor the close of a child workflow shows in any watch.
        if polling or children.running:
            self.wait.back_off(most=2)
        return result
