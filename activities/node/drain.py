"""Emptying a node: the cordon and the evictions."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from pydantic import Field
from temporalio import activity

from activities.node.claim import read_victim_node, require_claim, watch_victim_node
from activities.node.cordon import cordon
from activities.runtime.definition import define_activity
from activities.runtime.messages import ActivityResult, VictimInput
from activities.runtime.wait import Wait
from offramp.cluster.cluster import Cluster
from offramp.cluster.owners import OwnerSettings, read_owner_settings
from offramp.kube import pods as pod_api
from offramp.kube.nodes import ALL_NODES
from offramp.kube.pods import ALL_BUDGETS, pods_on
from offramp.model.claim import Claim
from offramp.model.errors import RetryableError
from offramp.model.kubernetes import LONG_AGO, Budget, Node, Pod
from offramp.model.limits import InheritedLimits
from offramp.model.node import MachineState
from offramp.model.wording import count, join_some
from offramp.providers.provider import Action
from offramp.rules.drain.decision import (
    DrainDecision,
    DrainMode,
    EvictionAttempt,
    circumstances,
    decide_drain,
    limit_reached,
    node_is_dead,
)
from offramp.rules.drain.eviction import EvictionOutcome
from offramp.rules.drain.pods import RETURNING, DrainContext, is_daemon

_MOST_AT_ONCE = 16
_POLL_PROVIDER_SECONDS = 30
_PROVIDER_TIMEOUT_SECONDS = 20
_OWNERSHIP_SECONDS = 1.0  # Another run can take over only after far longer a silence.


class DrainStepInput(VictimInput):
    inherited: InheritedLimits = Field(default_factory=InheritedLimits)
    """The owner's limits as the workflow knows them."""
    came_back: dict[str, datetime] = Field(default_factory=dict)


class DrainInput(DrainStepInput):
    mode: DrainMode = DrainMode.EVICT


class DrainResult(ActivityResult):
    inherited: InheritedLimits | None = None
    """Set when the owner's limits have changed."""
    came_back: dict[str, datetime] = Field(default_factory=dict)
    evicted: int = 0
    again: bool = False
    """A pod has landed since the drain."""

    @property
    def is_urgent(self) -> bool:
        return super().is_urgent or self.inherited is not None or self.again


async def watch_owner_settings(
    cluster: Cluster, params: DrainStepInput, wait: Wait
) -> OwnerSettings:
    """Pulled, not pushed: an edit reaches us whatever state the owner's own workflow is in."""
    owner_settings = await read_owner_settings(
        cluster, params.victim, params.inherited, wait.watch, wait.watch_management
    )
    if owner_settings.paused:
        raise owner_settings.paused
    return owner_settings


class _Evictor:
    """What one run of the drain activity has sent, and what it was told."""

    def __init__(self, cluster: Cluster, params: DrainInput, wait: Wait) -> None:
        self._cluster, self._params, self._wait = cluster, params, wait
        self.claim: Claim | None = None
        self.owner_settings = OwnerSettings(params.inherited)
        self.pods: list[Pod] = []
        self.watch_is_live = False
        """It has shown one of our own evictions, so it is past the cordon."""
        self.result = DrainResult(came_back=dict(params.came_back))
        self.queue: deque[tuple[Pod, Sequence[Budget]]] = deque()
        """What the latest look would send, and has not yet found a free lane."""
        self._tried: dict[str, EvictionAttempt] = {}
        self._in_flight: set[str] = set()
        self._daemon_sets: dict[str, bool] = {}
        self._forced: list[str] = []
        self._machine_state: MachineState | None = None
        self._poll_again_at = 0.0
        self._owned_at = time.monotonic()

    @property
    def came_back(self) -> dict[str, datetime]:
        """A pod that landed while somebody had lifted the cordon has not come back past it."""
        since = (self.claim.cordoned_at if self.claim else None) or LONG_AGO
        return {owner: born for owner, born in self.result.came_back.items() if born >= since}

    async def keep_cordoned(self, node: Node | None) -> None:
        assert self.claim is not None
        if (
            node
            and not node.cordoned
            and (fresh := await read_victim_node(self._cluster, self._params.victim))
        ):
            self.claim = await cordon(self._cluster, self._params, self.claim, fresh, self._wait)

    async def decide(
        self, node: Node | None, pods: list[Pod], budgets: list[Budget]
    ) -> DrainDecision:
        params, kube = self._params, self._cluster.kube
        new = [p for p in pods if p.owner and is_daemon(p) and p.owner.uid not in self._daemon_sets]
        gone = await pod_api.orphaned(kube, new)
        self._daemon_sets |= {p.owner.uid: p.owner.uid in gone for p in new if p.owner}
        context = DrainContext(
            kube.now(),
            orphaned={uid for uid, orphaned in self._daemon_sets.items() if orphaned},
            give_up=node is None or node.unreachable or params.mode is DrainMode.FORCE,
            came_back=self.came_back,
            rules=self.owner_settings.rules,
            namespaces=self.owner_settings.namespaces,
        )
        return decide_drain(
            params.victim.target, params.mode, pods, budgets, context, self._tried, self._in_flight
        )

    def update_pods(self, watched: list[Pod]) -> None:
        self.pods = watched
        self.watch_is_live |= any(pod.deadline and pod.uid in self._tried for pod in watched)

    async def is_empty(self, node: Node | None) -> bool:
        """From fresh lists. Budgets matter to that only once a pod has come back."""
        pods = await self._cluster.fresh(pods_on(self._params.victim.name))
        budgets = await self._cluster.fresh(ALL_BUDGETS) if self.result.came_back else []
        return (await self.decide(node, pods, budgets)).empty

    async def send(self, decision: DrainDecision) -> None:
        if decision.send and time.monotonic() - self._owned_at > _OWNERSHIP_SECONDS:
            await require_claim(self._cluster, self._params)
            self._owned_at = time.monotonic()
        self.queue.extend(decision.send)
        for _ in decision.send[: _MOST_AT_ONCE - len(self._in_flight)]:
            self._wait.fence()
            self._wait.spawn(self._work_queue())

    async def _work_queue(self) -> None:
        """Any refusal empties the queue, so that the rules hear of it before more is sent."""
        try:
            while self.queue:
                self._wait.fence()
                if not await self._remove(*self.queue.popleft()):
                    self.queue.clear()
        finally:
            self._note_forced()

    async def _remove(self, pod: Pod, budgets: Sequence[Budget]) -> bool:
        kube, forced = self._cluster.kube, self._params.mode is DrainMode.FORCE
        self._in_flight.add(pod.uid)
        try:
            response = await (pod_api.delete if forced else pod_api.evict)(kube, pod)
            self._tried[pod.uid] = EvictionAttempt(
                response, kube.now(), circumstances(pod, budgets)
            )
        finally:
            self._in_flight.discard(pod.uid)
        if response.outcome is not EvictionOutcome.LEAVING:
            return False
        assert self.claim is not None
        if pod.owner and pod.created >= (self.claim.cordoned_at or LONG_AGO):
            self.result.came_back[pod.owner.uid] = pod.created
        if not forced:
            self.result.evicted += 1
            return True
        self._forced.append(pod.key)
        activity.metric_meter().create_counter(
            "offramp_forced_pods", "Pods deleted past their budgets at a drain's limit"
        ).add(1, {"cluster": self._cluster.name})
        return True

    def _note_forced(self) -> None:
        if self._forced and not self._in_flight:
            pods = (
                f"{count(len(self._forced), 'pod')} past any budget: {join_some(self._forced, 20)}"
            )
            self._wait.notes.append(f"deleted {pods}")
            self._forced = []

    def describe_machine(self) -> str:
        """What the provider last said. It is asked in the background, since it may hang."""
        provider = self._params.victim.provider
        if not provider:
            return "there is no provider to ask about its machine"
        if time.monotonic() >= self._poll_again_at:
            self._poll_again_at = time.monotonic() + _POLL_PROVIDER_SECONDS
            self._wait.spawn_read(self._poll_provider(provider))
        self._wait.again_in(self._poll_again_at - time.monotonic())
        if self._machine_state is None:
            return f"provider {provider} has not yet said how its machine is"
        if self._machine_state is MachineState.UNKNOWN:
            return f"provider {provider} cannot say how its machine is"
        return f"provider {provider} reports it {self._machine_state}"

    async def _poll_provider(self, name: str) -> None:
        victim, reply = self._params.victim, None
        with suppress(RetryableError, TimeoutError):
            async with asyncio.timeout(_PROVIDER_TIMEOUT_SECONDS):
                provider = self._cluster.provider(name, self._params.operation_id)
                reply = await provider.poll(Action("destroy", victim.machine, victim.owner))
        self._machine_state = reply.state if reply else MachineState.UNKNOWN


@define_activity("drain", waits_long=True)
async def drain(cluster: Cluster, params: DrainInput, wait: Wait) -> DrainResult:
    victim, evictor = params.victim, wait.keep(_Evictor, lambda: _Evictor(cluster, params, wait))
    evictor.queue.clear()
    result = evictor.result
    evictor.owner_settings = owner_settings = await watch_owner_settings(cluster, params, wait)
    if owner_settings.inherited != params.inherited:
        result.inherited = owner_settings.inherited
        return result
    if owner_settings.no_drain:
        return DrainResult(skipped="its Machine is annotated exclude-node-draining")
    if evictor.claim is None:
        cluster.watches.warm(ALL_NODES, pods_on(victim.name), ALL_BUDGETS)  # While we cordon.
        if (claim := await require_claim(cluster, params)).drained:
            return DrainResult(skipped="it was drained before")
        node = await read_victim_node(cluster, victim)
        evictor.claim = await cordon(cluster, params, claim, node, wait) if node else claim

    # Pods outlive a deleted Node for a while, and their budgets still count.
    node = await watch_victim_node(cluster, victim, wait)
    await evictor.keep_cordoned(node)
    evictor.update_pods(await wait.watch(pods_on(victim.name)))
    budgets = await wait.watch(ALL_BUDGETS, lambda budget: any(map(budget.covers, evictor.pods)))
    decision = await evictor.decide(node, evictor.pods, budgets)
    if decision.empty and not evictor.watch_is_live:
        # Either way the last word is a fresh list's, in `end_draining`.
        evictor.pods = await cluster.fresh(pods_on(victim.name))
        decision = await evictor.decide(node, evictor.pods, budgets)
        wait.back_off(most=2)
    if decision.empty:
        if decision.returning:
            pods = join_some(pod.key for pod in decision.returning)
            wait.notes.append(f"left {pods}, which {RETURNING} whenever it is evicted")
        result.done, result.blockers = True, []
        return result
    await evictor.send(decision)
    if decision.again_at:
        wait.again_in((decision.again_at - cluster.kube.now()).total_seconds())
    result.blockers = decision.blockers
    if decision.blockers and node and node.unreachable:
        result.blockers.append(node_is_dead(victim.target, evictor.describe_machine()))
    if params.mode is DrainMode.HOLD:
        result.blockers.append(limit_reached(victim.target))
    return result


@define_activity("end-draining")
async def end_draining(cluster: Cluster, params: DrainInput, wait: Wait) -> DrainResult:
    """The last look for pods. After it nothing drains again, for the kubelet may be cut off."""
    victim = params.victim
    if (claim := await require_claim(cluster, params)).drained:
        return DrainResult(done=True)
    node, evictor = await read_victim_node(cluster, victim), _Evictor(cluster, params, wait)
    evictor.claim = claim
    if victim.node_uid:
        evictor.owner_settings = await watch_owner_settings(cluster, params, wait)
        if not evictor.owner_settings.no_drain:
            await evictor.keep_cordoned(node)
            if not await evictor.is_empty(node):
                return DrainResult(again=True)
    volumes = list(node.volumes) if node else []
    await require_claim(
        cluster, params, drained=True, returning=sorted(evictor.came_back), volumes_left=volumes
    )
    return DrainResult(done=True)
