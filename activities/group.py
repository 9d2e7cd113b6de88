"""A group's next moves: observe, decide by the rules, and write the decision down first."""

import asyncio
import json
import secrets
import time
import uuid
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from activities.children import Children, follow_children
from activities.hooks import unfinished_hook
from activities.protocol import Ask, Progress
from activities.runs import latest_run
from activities.step import step
from activities.wait import Wait
from offramp.kube import groups as group_api
from offramp.kube.groups import ALL_GROUPS, read_groups
from offramp.kube.nodes import ALL_NODES, set_finalizer, set_outdated_taint
from offramp.kube.records import GROUP_RECORDS, REMOVALS, Stored
from offramp.kube.resources import GROUPS
from offramp.kube.watch import Scope
from offramp.model.cluster import Node, Role
from offramp.model.config import Phase
from offramp.model.controls import Control, Release, SetTimeouts
from offramp.model.errors import Refused
from offramp.model.group import NodeGroup
from offramp.model.limits import AppliedLimits, Limits
from offramp.model.names import FINALIZER, OUTDATED_TAINT, Target, addition_id
from offramp.model.plan import Finding
from offramp.model.removal import Expected, Machine, RemovalRequest
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, Leaving
from offramp.model.status import Blocker, Subject
from offramp.model.wording import count
from offramp.rules.conditions import group_status
from offramp.rules.limits import applied_limits
from offramp.rules.rollout import heirs, next_moves, purpose
from offramp.rules.stock import Stock, confirmation, take_stock, why_group_is_invalid
from offramp.rules.victim import Seat
from offramp.site import Site
from offramp.survey.owners import inherited_from
from offramp.survey.victims import provider_of

_MOST_STARTS = 50
_AT_ONCE = 16
_GATE_SECONDS = 3
_RECORD_BYTES = 200_000  # Kubernetes allows 256 KiB of annotations.
_DECISION_BYTES = 1500
_NEWS: tuple[Scope[Any], ...] = (ALL_NODES, ALL_GROUPS, GROUP_RECORDS.scope, REMOVALS.scope)


class Advance(Ask):
    group: str
    children: list[str] = Field(default_factory=list)
    """Those that the workflow knows to be running."""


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

    @property
    def urgent(self) -> bool:
        return super().urgent or bool(self.removals or self.additions) or self.children is not None


class Steer(Ask):
    group: str
    name: str
    payload: dict[str, object]


@dataclass
class _Pacing:
    next_pass: float = 0.0
    next_gate: float = 0.0
    gate: list[Blocker] = field(default_factory=list)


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
        stored = await GROUP_RECORDS.read(site.kube, name)
        record = stored.value.model_copy(deep=True) if stored else GroupRecord(name=name)
        self._ever_ours = set(record.fleet)
        children = await follow_children(site, record)
        groups, topology = await asyncio.gather(read_groups(site.kube), site.topology())
        children.settle(record, topology.nodes)
        group = groups.get(name)
        result = Advancing(blockers=children.blockers)
        if group is None or group.deleting:
            return await self._disband(group, stored, record, children, topology.nodes, result)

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
                    group, record, topology, children.victims, can_create, site.kube.now()
                )
            except Refused as refusal:
                invalid = Finding(kind="AmbiguousMember", name=name, message=str(refusal))
        if stock is None:
            assert invalid is not None
            result.done, result.refused = not children.running, invalid.message
            result.blockers.append(Blocker(kind="spec", name=invalid.kind, message=invalid.message))
        else:
            record = stock.record
            await self._decide(group, stock, children, result)
        if result.done and not result.refused and not group.uid:
            record.spec = None

        busy = bool(record.leaving or record.joining or children.running)
        if group.uid and busy != group.held:
            # Keeps a deleted group, and so its limits, editable until its removals are over.
            await set_finalizer(site.kube, name, group.uid, busy, GROUPS)
        await self._mark_nodes(group, stock, record, topology.nodes)
        if group.uid:
            status = group_status(group, topology.nodes, stock, result.blockers, site.kube.now())
            await group_api.report(site.kube, group, status)
        if (stored or stock) and not await self._save(stored, record):
            return Advancing(blockers=result.blockers)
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
        if record.gate_due and any(not seat.dead for seat, _ in victims):
            if await self._run_gate(group, record):
                # It may have taken minutes, so these moves are stale. Look again.
                result.blockers += self.pacing.gate
                self.wait.again_in(0)
                return
            result.blockers += self.pacing.gate
            victims = [(seat, why) for seat, why in victims if seat.dead or not record.gate_due]
        for seat, why in victims[: _room(record, _DECISION_BYTES)]:
            request = self._removal(group, stock, seat, why)
            earlier = await latest_run(Target.parse(request.target).workflow_id(self.site.name))
            record.leaving[seat.node.uid] = Leaving(
                request=request, earlier_run=earlier.first if earlier else ""
            )
        for zone in moves.add[
            : _room(record, _DECISION_BYTES + len(json.dumps(standing.spec.template)))
        ]:
            addition = self._addition(group, stock, zone)
            record.joining[addition.machine.node] = Joining(
                request=addition,
                node=addition.machine.node,
                members_before=[m.id for m in standing.etcd.members] if standing.etcd else None,
                decided_at=self.site.kube.now(),
            )

    async def _run_gate(self, group: NodeGroup, record: GroupRecord) -> bool:
        """Runs the between-nodes hooks if it is time to. True if any ran."""
        pacing, role = self.pacing, group.spec.role if group.spec else ""
        if pacing.gate and time.monotonic() < pacing.next_gate:
            return False
        commands = self.site.commands(self.ask.envelope.run)
        hooks = [
            h
            for h in self.site.config.hooks_in(Phase.BETWEEN_NODES)
            if h.name not in record.released
        ]
        for hook in hooks:
            reply = await commands.hook(hook.phase, hook.name, None, group=group.name, role=role)
            if not reply.done:
                pacing.gate = [unfinished_hook(reply, f"group/{group.name}", hook.name, self.wait)]
                pacing.next_gate = time.monotonic() + _GATE_SECONDS
                return True
        record.gate_due, record.released, pacing.gate = False, [], []
        return bool(hooks)

    def _removal(self, group: NodeGroup, stock: Stock, seat: Seat, why: str) -> RemovalRequest:
        standing, lost = stock.standing, seat in stock.standing.lost
        return RemovalRequest(
            cluster=self.site.name,
            target=f"member/{seat.member_id}" if lost else seat.node.name,
            provider=provider_of(self.site, group) or "",
            expected=Expected(cluster_uid=self.site.uid, node_uid=None if lost else seat.node.uid),
            by=f"group/{group.name}",
            reason=purpose(standing),
            chosen_because=why,
            group=group.name,
            machine=stock.record.fleet[seat.node.uid].machine if lost else None,
            successors=heirs(standing) if standing.etcd else [],
        )

    def _addition(self, group: NodeGroup, stock: Stock, zone: str) -> AdditionRequest:
        spec = stock.standing.spec
        oldest = min(stock.nodes, key=lambda node: node.created, default=None)
        return AdditionRequest(
            cluster=self.site.name,
            group=group.name,
            operation_id=str(uuid.uuid4()),
            machine=Machine(
                node=f"{group.name[:50].replace('.', '-')}-{secrets.token_hex(3)}",
                role=spec.role,
                version=spec.version or (oldest.version if oldest else ""),
                zone=zone,
            ),
            provider=provider_of(self.site, group) or "",
            template=spec.template,
            labels=spec.selector.labels(),
            exact_version=spec.version is not None,
            min_ready=spec.rollout.min_ready,
            join_timeout=spec.rollout.join_timeout,
            reason=purpose(stock.standing),
        )

    async def _mark_nodes(
        self,
        group: NodeGroup | None,
        stock: Stock | None,
        record: GroupRecord,
        nodes: Sequence[Node],
    ) -> None:
        """Our finalizer and taint go where the spec wants them, and come off everywhere else."""
        spec, kube = group.spec if group else None, self.site.kube
        guards = bool(group and group.uid and spec and spec.deletion.on_node_delete)
        if group and spec is None:
            return  # An unreadable spec has switched nothing off.
        mine = {node.uid for node in stock.nodes} if stock else set()
        seats = stock.standing.seats if stock else ()
        outdated = {seat.node.uid for seat in seats if seat.outdated}
        current = {seat.node.uid for seat in seats} - outdated
        work: list[Awaitable[None]] = []
        for node in nodes:
            if node.uid not in self._ever_ours | mine or node.uid in record.leaving:
                continue
            guarded, tainted = FINALIZER in node.finalizers, OUTDATED_TAINT in node.taints
            disowned = group is None or (stock is not None and node.uid not in mine)
            if guards and node.uid in mine and not guarded and not node.deleted:
                work.append(set_finalizer(kube, node.name, node.uid, True))
            elif guarded and (disowned or not guards):
                work.append(set_finalizer(kube, node.name, node.uid, False))
            if node.uid in outdated and not tainted and stock and not stock.hold:
                work.append(set_outdated_taint(kube, node, True))
            elif tainted and (disowned or node.uid in current):
                work.append(set_outdated_taint(kube, node, False))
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
            keeps_stamps = stored is None or not record.object_uid
            result.done = keeps_stamps or await GROUP_RECORDS.delete(kube, record.name, stored)  # type: ignore[arg-type]
        return self._finished(result, children, polling=True)

    async def _save(self, stored: Stored[GroupRecord] | None, record: GroupRecord) -> bool:
        if stored and stored.value == record:
            return True
        self.wait.fence()
        self.wait.again_in(0)
        return await GROUP_RECORDS.write(self.site.kube, record.name, record, stored) is not None

    def _finished(self, result: Advancing, children: Children, polling: bool) -> Advancing:
        starting = [Target.parse(r.target).workflow_id(r.cluster) for r in result.removals]
        starting += [addition_id(r.cluster, r.machine.node) for r in result.additions]
        if (running := sorted([*children.running, *starting])) != self.ask.children:
            result.children = running
        # Neither etcd's health nor the close of a child workflow shows in any watch.
        if polling or children.running:
            self.wait.back_off(most=2)
        return result


def _room(record: GroupRecord, each: int) -> int:
    """How many more decisions the record can hold. The rest are made as these finish."""
    fit = (_RECORD_BYTES - len(record.model_dump_json(exclude_none=True))) // each
    return max(fit, 0 if record.leaving or record.joining else 1)


@step("steer-group")
async def steer(site: Site, ask: Steer, wait: Wait) -> Advancing:
    """A group's controls are kept in the cluster, so that they outlast its workflow."""
    group = (await read_groups(site.kube)).get(ask.group)
    if group is None or group.spec is None:
        return Advancing(skipped=group.fault if group else f"there is no group {ask.group}")
    await site.identify()
    stored = await GROUP_RECORDS.read(site.kube, ask.group)
    children = await follow_children(site, stored.value if stored else GroupRecord(name=ask.group))
    nodes = await ALL_NODES.fetch(site.kube) if ask.name == "resume" else []
    spec, changes = group.spec, dict[str, object]()
    if ask.name == "set_timeouts":
        deletion = spec.deletion.but(**SetTimeouts.read(ask.payload).changes())
        await group_api.save_spec(site.kube, group, spec := spec.but(deletion=deletion))
    elif ask.name == "resume":
        seen = confirmation(spec, nodes)
        changes = {"paused": False, "stopped": "", "confirmation": seen}
        if spec.paused and not group.uid:
            changes["spec"] = spec.but(paused=False)
    elif ask.name == "pause":
        changes = {"paused": True}
    elif ask.name == "abort":
        changes = {"stopped": f"aborted by {Control.read(ask.payload).by or 'a signal'}"}

    def change(old: GroupRecord | None) -> GroupRecord:
        record = old or GroupRecord(name=ask.group)
        if ask.name == "resume":
            children.settle(record, nodes)  # Or a child that has just ended would stop it again.
        if ask.name == "release":
            record.released.append(Release.read(ask.payload).hook)
        return record.but(**changes)

    await GROUP_RECORDS.update(site.kube, ask.group, change)
    return Advancing(
        done=True,
        # A workflow that was started only to hear an abort does not know its children yet.
        children=sorted(children.running) if ask.name == "abort" else None,
        limits=applied_limits(Limits(), inherited_from(group.but(spec=spec))),
    )
