"""Emptying a node: the cordon and the evictions."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from pydantic import Field
from temporalio import activity

from activities.node.claim import read_victim_node, require_claim, update_claim, watch_victim_node
from activities.node.cordon import cordon
from activities.node.fencing import fence_if_off
from activities.node.hooks import unless_annotated
from activities.node.machine_state import MachinePoller
from activities.node.permission import require_permission
from activities.node.surge import Surges
from activities.runtime import ActivityLoop, ActivityResult, After, VictimInput, define_activity
from activities.runtime.messages import not_needed
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import OwnerSettings, read_owner_settings
from offramp.kube import pods as pod_api
from offramp.kube.nodes import ALL_NODES
from offramp.kube.pods import ALL_BUDGETS, pods_on
from offramp.kube.volumes import ALL_ATTACHMENTS
from offramp.kube.workloads import workloads_of
from offramp.model.claim import Claim
from offramp.model.grant import FORCE, forcing
from offramp.model.kubernetes import LONG_AGO, Budget, Node, Owner, Pod
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.node import ForcedPod
from offramp.model.wording import count, join_some
from offramp.rules.drain.blockers import limit_reached, node_is_dead
from offramp.rules.drain.decision import (
    DrainDecision,
    DrainMode,
    EvictionAttempt,
    circumstances,
    decide_drain,
)
from offramp.rules.drain.eviction import EvictionOutcome
from offramp.rules.drain.pods import RETURNING, DrainContext, is_daemon, is_protected
from offramp.rules.drain.surge import SURGE, wants_surge
from offramp.rules.drain.workloads import merged
from offramp.rules.node.limits import applied_limits
from offramp.rules.node.protections import protections_of

DETACH_VOLUMES = "detach-volumes"
_MAX_CONCURRENT_EVICTIONS = 16
_MAX_OWNERS = 250
_BINDING_SECONDS = 0.1  # The scheduler may have chosen the node just before its cordon.
_CHECK_CLAIM_SECONDS = 1.0  # The claim is checked this often. A takeover takes much longer.


class DrainStepInput(VictimInput):
    inherited: InheritedLimits = Field(default_factory=InheritedLimits)
    """The limits from the NodeGroup or Machine, as the workflow last saw them."""
    recreated_at: dict[str, datetime] = Field(default_factory=dict)


class DrainInput(DrainStepInput):
    mode: DrainMode = DrainMode.EVICT
    surge: bool = False
    forced: list[ForcedPod] = Field(default_factory=list)
    machine_is_off: bool = False
    evicted_owners: list[str] = Field(default_factory=list)
    """These two carry what the drain found to its last check."""

    def overrides(self) -> set[str]:
        # The drain compares the inherited limits with its owner's before it evicts.
        inherited, has_owner = (
            applied_limits(Limits(), self.inherited),
            self.victim.group or self.victim.owner,
        )
        forces = self.mode is DrainMode.FORCE and not (has_owner and inherited.forces_drain)
        return {*super().overrides(), *(forcing(pod.key) for pod in self.forced), *[FORCE] * forces}


class DrainResult(ActivityResult):
    inherited: InheritedLimits | None = None
    """This is set only if the inherited limits have changed."""
    recreated_at: dict[str, datetime] = Field(default_factory=dict)
    evicted: int = 0
    evicted_owners: list[str] = Field(default_factory=list)
    machine_is_off: bool = False
    has_workloads: bool = False
    """True if the claim has evicted workloads whose recovery is to be awaited."""
    again: bool = False
    """A pod has arrived since the drain, so the drain must run again."""

    @property
    def is_urgent(self) -> bool:
        return super().is_urgent or self.inherited is not None or self.again


async def watch_owner_settings(
    cluster: Cluster, params: DrainStepInput, loop: ActivityLoop
) -> OwnerSettings:
    """Reads the owner directly, so an edit applies whatever state the owner's workflow is in."""
    owner_settings = await read_owner_settings(
        cluster, params.victim, params.inherited, loop.watch, loop.watch_management
    )
    if owner_settings.paused:
        raise owner_settings.paused
    return owner_settings


class _Evictor:
    """The evictions that one run of the drain activity has sent, and the responses to them."""

    def __init__(self, cluster: Cluster, params: DrainInput, loop: ActivityLoop) -> None:
        self._cluster, self._params, self._loop = cluster, params, loop
        self.claim: Claim | None = None
        self.owner_settings = OwnerSettings(params.inherited)
        self.pods: list[Pod] = []
        self.cordoned_at = 0.0
        self.result = DrainResult(
            recreated_at=dict(params.recreated_at), machine_is_off=params.machine_is_off
        )
        self.queue: deque[tuple[Pod, Sequence[Budget]]] = deque()
        """The evictions from the latest decision that have not been sent yet."""
        self._tried: dict[str, EvictionAttempt] = {}
        self._in_flight: dict[str, datetime] = {}
        self._surges = Surges(cluster.kube, loop)
        self._is_orphaned: dict[str, bool] = {}
        self._forced: list[str] = []
        self._counted: set[Owner | None] = set()
        self._claim_checked_at = time.monotonic()

    @property
    def recreated_at(self) -> dict[str, datetime]:
        """Leaves out pods that were created while somebody had uncordoned the node."""
        since = (self.claim.cordoned_at if self.claim else None) or LONG_AGO
        return {owner: at for owner, at in self.result.recreated_at.items() if at >= since}

    async def keep_cordoned(self, node: Node | None) -> None:
        assert self.claim is not None
        if node is None or node.cordoned:
            return
        if fresh := await read_victim_node(self._cluster, self._params.victim):
            await self.cordon(self.claim, fresh)

    async def cordon(self, claim: Claim, node: Node) -> None:
        self.claim = await cordon(self._cluster, self._params, claim, node, self._loop)
        self.cordoned_at = time.monotonic()

    async def decide(
        self, node: Node | None, pods: list[Pod], budgets: list[Budget], may_surge: bool = True
    ) -> DrainDecision:
        params, kube = self._params, self._cluster.kube
        new = [p for p in pods if p.owner and is_daemon(p) and p.owner.uid not in self._is_orphaned]
        gone = await pod_api.orphaned(kube, new)
        self._is_orphaned |= {p.owner.uid: p.owner.uid in gone for p in new if p.owner}
        assert self.claim is not None
        settings, awaits_surges = self._cluster.config.drain, SURGE not in params.released
        context = DrainContext(
            kube.now(),
            orphaned={uid for uid, orphaned in self._is_orphaned.items() if orphaned},
            give_up=node is None or node.unreachable or params.mode is DrainMode.FORCE,
            recreated_at=self.recreated_at,
            rules=self.owner_settings.rules,
            namespaces=self.owner_settings.namespaces,
            machine_is_off=self.result.machine_is_off and (node is None or node.unreachable),
            heeds_annotations=protections_of(self.claim, self._cluster.config).heeds_annotations,
            forced=params.forced,
            surging=await self._surges.waits(pods) if awaits_surges else {},
        )
        about, attempts = (
            (params.victim.target, params.mode, pods, budgets),
            (self._tried, self._in_flight),
        )
        decision = decide_drain(*about, context, *attempts)
        surging = [pod for pod in decision.due if wants_surge(pod, params.surge or settings.surge)]
        if surging and awaits_surges and may_surge and params.mode is DrainMode.EVICT:
            await require_claim(self._cluster, params)
            await self._surges.begin(surging, pods)
            context = replace(context, surging=await self._surges.waits(pods))
            decision = decide_drain(*about, context, *attempts)
        return decision

    async def is_empty(self, node: Node | None) -> bool:
        """Uses fresh lists. PodDisruptionBudgets matter here only once a pod has come back."""
        pods = await self._cluster.fresh(pods_on(self._params.victim.name))
        budgets = await self._cluster.fresh(ALL_BUDGETS) if self.result.recreated_at else []
        return (await self.decide(node, pods, budgets, may_surge=False)).empty

    async def send(self, decision: DrainDecision) -> None:
        if decision.send and time.monotonic() - self._claim_checked_at > _CHECK_CLAIM_SECONDS:
            await require_claim(self._cluster, self._params)
            self._claim_checked_at = time.monotonic()
        await self._record_workloads([pod for pod, _ in decision.send])
        self.queue.extend(decision.send)
        if decision.send:
            self._loop.again_in(1)  # A request that hangs causes no other pass, and must show.
        for _ in range(min(len(decision.send), _MAX_CONCURRENT_EVICTIONS - len(self._in_flight))):
            await self._loop.confirm()
            self._loop.spawn(self._work_queue())

    async def _record_workloads(self, pods: list[Pod]) -> None:
        """Each is counted just before its first eviction, however long the node has waited."""
        assert self.claim is not None
        cluster, new = self._cluster, [pod for pod in pods if pod.owner not in self._counted]
        if new and protections_of(self.claim, cluster.config).awaits_recovery:
            workloads = merged(self.claim.workloads, await workloads_of(cluster.kube, new))
            if workloads != self.claim.workloads:
                self.claim = await update_claim(cluster, self._params, workloads=workloads)
        self._counted |= {pod.owner for pod in new}

    async def _work_queue(self) -> None:
        """A refusal empties the queue, so that a new decision is made before more is sent."""
        try:
            while self.queue:
                await self._loop.confirm()
                if self.queue and not await self._remove(*self.queue.popleft()):
                    self.queue.clear()
        finally:
            self._note_forced()

    async def _remove(self, pod: Pod, budgets: Sequence[Budget]) -> bool:
        kube, params, last = self._cluster.kube, self._params, self._tried.get(pod.uid)
        forced = params.mode is DrainMode.FORCE or any(each.is_for(pod) for each in params.forced)
        self._in_flight[pod.uid] = kube.now()
        try:
            response = await (pod_api.delete if forced else pod_api.evict)(kube, pod)
            since = (
                last.since or last.at
                if last and last.response.outcome is response.outcome
                else None
            )
            attempt = EvictionAttempt(response, kube.now(), circumstances(pod, budgets), since)
            self._tried[pod.uid] = attempt
        finally:
            del self._in_flight[pod.uid]
        if response.outcome is not EvictionOutcome.LEAVING:
            return False
        assert self.claim is not None
        if pod.created >= (self.claim.cordoned_at or LONG_AGO):
            self.result.recreated_at[pod.owner.uid if pod.owner else pod.uid] = pod.created
        if pod.owner and pod.owner.uid not in self.result.evicted_owners:
            self.result.evicted_owners.append(pod.owner.uid)
        if not forced:
            if is_protected(pod, kube.now()):
                self._loop.note_later(f"evicted {pod.key}, which is annotated {pod.protected_by}")
            self.result.evicted += 1
            return True
        self._forced.append(pod.key)
        activity.metric_meter().create_counter(
            "offramp_forced_pods", "Pods deleted past their budgets"
        ).add(1, {"cluster": self._cluster.name})
        return True

    def _note_forced(self) -> None:
        if self._forced and not self._in_flight:
            total, names = count(len(self._forced), "pod"), join_some(self._forced, 20)
            self._loop.notes.append(f"deleted {total} past any budget: {names}")
            self._forced = []


@define_activity("drain", waits_long=True, after=After.PERMISSION)
async def drain(cluster: Cluster, params: DrainInput, loop: ActivityLoop) -> DrainResult:
    """Makes one pass, which is repeated whenever a watch changes or an eviction is answered."""
    victim, evictor = params.victim, loop.keep(_Evictor, lambda: _Evictor(cluster, params, loop))
    evictor.queue.clear()  # This pass decides anew what to send.
    result = evictor.result
    evictor.owner_settings = owner_settings = await watch_owner_settings(cluster, params, loop)
    if owner_settings.inherited != params.inherited:
        result.inherited = owner_settings.inherited
        return result
    if owner_settings.no_drain:
        return DrainResult(skipped="its Machine is annotated exclude-node-draining")
    if evictor.claim is None:
        # This is the first pass. The watches load while the node is being cordoned.
        cluster.watches.warm(ALL_NODES, pods_on(victim.name), ALL_BUDGETS)
        if (claim := await require_claim(cluster, params)).drained:
            return DrainResult(skipped="it was drained before")
        if not claim.cordoned_at:
            await require_permission(cluster, params, claim, loop)
        if node := await read_victim_node(cluster, victim):
            await evictor.cordon(claim, node)
        evictor.claim = evictor.claim or claim

    # Pods outlive a deleted Node for a while, and their PodDisruptionBudgets still apply.
    node = await watch_victim_node(cluster, victim, loop)
    await evictor.keep_cordoned(node)
    evictor.pods = await loop.watch(pods_on(victim.name))
    poller = loop.keep(MachinePoller, lambda: MachinePoller(cluster, params, loop))
    machine = poller.last_answer() if node and node.unreachable and evictor.pods else ""
    result.machine_is_off = bool(machine) and poller.is_off
    budgets = await loop.watch(ALL_BUDGETS, lambda budget: any(map(budget.covers, evictor.pods)))
    unfenced = await fence_if_off(cluster, params, node, loop) if evictor.claim.is_repair else []
    decision = await evictor.decide(node, evictor.pods, budgets)
    if decision.empty:  # The watch may lag.
        await asyncio.sleep(evictor.cordoned_at + _BINDING_SECONDS - time.monotonic())
        fresh = await read_victim_node(cluster, victim)
        evictor.pods = await cluster.fresh(pods_on(victim.name))
        decision = await evictor.decide(node, evictor.pods, budgets)
        loop.back_off(most=2)
        if decision.empty:
            if fresh and fresh.cordoned and loop.is_idle and not result.recreated_at:
                await _end_unless_attached(cluster, params, evictor, fresh, loop)
            if decision.returning:
                pods = join_some(pod.key for pod in decision.returning)
                loop.notes.append(f"left {pods}, which {RETURNING} whenever it is evicted")
            return result.but(done=True, blockers=[])
    await evictor.send(decision)
    if decision.again_at:
        loop.again_in((decision.again_at - cluster.kube.now()).total_seconds())
    result.blockers = decision.blockers
    if decision.blockers and machine:
        result.blockers += unfenced or [node_is_dead(victim.target, machine)]
    if params.mode is DrainMode.HOLD:
        result.blockers.append(limit_reached(victim.target))
    return result


async def _end_unless_attached(
    cluster: Cluster, params: DrainInput, evictor: _Evictor, node: Node, loop: ActivityLoop
) -> None:
    """With no volume to wait for, the list that has just been made is the last look for pods."""
    attachments = await loop.watch(ALL_ATTACHMENTS, lambda _: False)
    if node.volumes or any(each.node == node.name and each.attached for each in attachments):
        return
    owners = sorted({*params.evicted_owners, *evictor.result.evicted_owners})
    claim = await update_claim(
        cluster,
        params,
        drained=True,
        returning=[],
        volumes_left=[],
        evicted_owners=owners[:_MAX_OWNERS],
    )
    evictor.result.has_workloads = bool(claim.workloads)
    later = DETACH_VOLUMES, end_draining.name, *unless_annotated(params.victim, node)
    evictor.result.not_needed = not_needed(*later)


@define_activity("end-draining", after=After.PERMISSION)
async def end_draining(cluster: Cluster, params: DrainInput, loop: ActivityLoop) -> DrainResult:
    """Checks for pods one last time. No drain follows, since the kubelet may lose its API."""
    victim = params.victim
    if (claim := await require_claim(cluster, params)).drained:
        return DrainResult(done=True, has_workloads=bool(claim.workloads))
    node, evictor = await read_victim_node(cluster, victim), _Evictor(cluster, params, loop)
    evictor.claim = claim
    if victim.node_uid:
        evictor.owner_settings = await watch_owner_settings(cluster, params, loop)
        if not evictor.owner_settings.no_drain:
            await evictor.keep_cordoned(node)
            if not await evictor.is_empty(node):
                return DrainResult(again=True)
    volumes = list(node.volumes) if node else []
    await update_claim(
        cluster,
        params,
        drained=True,
        returning=sorted(evictor.recreated_at),
        volumes_left=volumes,
        evicted_owners=params.evicted_owners[:_MAX_OWNERS],
    )
    return DrainResult(done=True, has_workloads=bool(claim.workloads))
