"""Emptying a node: the cordon, the evictions, and the wait for volumes."""

import time
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import Field
from temporalio import activity

from activities.cordon import cordon
from activities.protocol import AboutVictim, Progress
from activities.record import own_node, own_record, watch_own_node
from activities.step import step
from activities.wait import Wait
from offramp.kube import pods as pod_api
from offramp.kube.nodes import ALL_NODES
from offramp.kube.pods import ALL_BUDGETS, pods_on
from offramp.kube.volumes import ALL_ATTACHMENTS, read_volumes
from offramp.model.cluster import LONG_AGO, Budget, Node, Pod
from offramp.model.errors import Trouble
from offramp.model.limits import Inherited
from offramp.model.removal import Power, RemovalRecord
from offramp.model.status import Blocker
from offramp.model.wording import count, some
from offramp.rules.drain import (
    Look,
    Mode,
    Tried,
    circumstances,
    limit_reached,
    look_at,
    node_is_dead,
)
from offramp.rules.eviction import Meaning
from offramp.rules.pods import RETURNING, Action, Surroundings, classify, is_daemon
from offramp.rules.volumes import still_attached
from offramp.site import Site
from offramp.survey.owners import Wishes, wishes

_MOST_AT_ONCE = 16
_ASK_PROVIDER_SECONDS = 30
_PROVIDER_ANSWERS_WITHIN = timedelta(seconds=20)
_OWNERSHIP_SECONDS = 1.0  # Another run can take over only after far longer a silence.


class Limited(AboutVictim):
    inherited: Inherited = Field(default_factory=Inherited)
    """The owner's limits as the workflow knows them."""
    came_back: dict[str, datetime] = Field(default_factory=dict)


class Drain(Limited):
    mode: Mode = Mode.EVICT


class Draining(Progress):
    inherited: Inherited | None = None
    """Set when the owner's limits have changed."""
    came_back: dict[str, datetime] = Field(default_factory=dict)
    evicted: int = 0
    again: bool = False
    """A pod has landed since the drain."""

    @property
    def urgent(self) -> bool:
        return super().urgent or self.inherited is not None or self.again


async def _wishes(site: Site, ask: Limited, wait: Wait) -> Wishes:
    """Pulled, not pushed: an edit reaches us whatever state the owner's own workflow is in."""
    wished = await wishes(site, ask.victim, ask.inherited, wait.watch, wait.watch_management)
    if wished.paused:
        raise wished.paused
    return wished


class _Drainer:
    """What one run of the drain activity has sent, and what it was told."""

    def __init__(self, site: Site, ask: Drain, wait: Wait) -> None:
        self._site, self._ask, self._wait = site, ask, wait
        self.record: RemovalRecord | None = None
        self.wished = Wishes(ask.inherited)
        self.pods: list[Pod] = []
        self.watch_is_live = False
        """It has shown one of our own evictions, so it is past the cordon."""
        self.result = Draining(came_back=dict(ask.came_back))
        self.queue: deque[tuple[Pod, Sequence[Budget]]] = deque()
        """What the latest look would send, and has not yet found a free lane."""
        self._tried: dict[str, Tried] = {}
        self._in_flight: set[str] = set()
        self._daemon_sets: dict[str, bool] = {}
        self._forced: list[str] = []
        self._power: Power | None = None
        self._ask_again_at = 0.0
        self._owned_at = time.monotonic()

    @property
    def came_back(self) -> dict[str, datetime]:
        """A pod that landed while somebody had lifted the cordon has not come back past it."""
        since = (self.record.cordoned_at if self.record else None) or LONG_AGO
        return {owner: born for owner, born in self.result.came_back.items() if born >= since}

    async def keep_cordoned(self, node: Node | None) -> None:
        assert self.record is not None
        if node and not node.cordoned and (fresh := await own_node(self._site, self._ask.victim)):
            self.record = await cordon(self._site, self._ask, self.record, fresh, self._wait)

    async def look(self, node: Node | None, pods: list[Pod], budgets: list[Budget]) -> Look:
        ask, kube = self._ask, self._site.kube
        new = [p for p in pods if p.owner and is_daemon(p) and p.owner.uid not in self._daemon_sets]
        gone = await pod_api.orphaned(kube, new)
        self._daemon_sets |= {p.owner.uid: p.owner.uid in gone for p in new if p.owner}
        around = Surroundings(
            kube.now(),
            orphaned={uid for uid, orphaned in self._daemon_sets.items() if orphaned},
            give_up=node is None or node.unreachable or ask.mode is Mode.FORCE,
            came_back=self.came_back,
            rules=self.wished.rules,
            namespaces=self.wished.namespaces,
        )
        return look_at(
            ask.victim.target, ask.mode, pods, budgets, around, self._tried, self._in_flight
        )

    def see(self, watched: list[Pod]) -> None:
        self.pods = watched
        self.watch_is_live |= any(pod.deadline and pod.uid in self._tried for pod in watched)

    async def finds_nothing(self, node: Node | None) -> bool:
        """From fresh lists. Budgets matter to that only once a pod has come back."""
        pods = await self._site.fresh(pods_on(self._ask.victim.name))
        budgets = await self._site.fresh(ALL_BUDGETS) if self.result.came_back else []
        return (await self.look(node, pods, budgets)).empty

    async def send(self, look: Look) -> None:
        if look.send and time.monotonic() - self._owned_at > _OWNERSHIP_SECONDS:
            await own_record(self._site, self._ask)
            self._owned_at = time.monotonic()
        self.queue.extend(look.send)
        for _ in look.send[: _MOST_AT_ONCE - len(self._in_flight)]:
            self._wait.fence()
            self._wait.spawn(self._lane())

    async def _lane(self) -> None:
        """Any refusal empties the queue, so that the rules hear of it before more is sent."""
        try:
            while self.queue:
                self._wait.fence()
                if not await self._remove(*self.queue.popleft()):
                    self.queue.clear()
        finally:
            self._note_forced()

    async def _remove(self, pod: Pod, budgets: Sequence[Budget]) -> bool:
        kube, forced = self._site.kube, self._ask.mode is Mode.FORCE
        self._in_flight.add(pod.uid)
        try:
            answer = await (pod_api.delete if forced else pod_api.evict)(kube, pod)
            self._tried[pod.uid] = Tried(answer, kube.now(), circumstances(pod, budgets))
        finally:
            self._in_flight.discard(pod.uid)
        if answer.meaning is not Meaning.LEAVING:
            return False
        assert self.record is not None
        if pod.owner and pod.created >= (self.record.cordoned_at or LONG_AGO):
            self.result.came_back[pod.owner.uid] = pod.created
        if not forced:
            self.result.evicted += 1
            return True
        self._forced.append(pod.key)
        activity.metric_meter().create_counter(
            "offramp_forced_pods", "Pods deleted past their budgets at a drain's limit"
        ).add(1, {"cluster": self._site.name})
        return True

    def _note_forced(self) -> None:
        if self._forced and not self._in_flight:
            pods = f"{count(len(self._forced), 'pod')} past any budget: {some(self._forced, 20)}"
            self._wait.notes.append(f"deleted {pods}")
            self._forced = []

    def machine(self) -> str:
        """What the provider last said. It is asked in the background, since it may hang."""
        provider = self._ask.victim.provider
        if not provider:
            return "there is no provider to ask about its machine"
        if time.monotonic() >= self._ask_again_at:
            self._ask_again_at = time.monotonic() + _ASK_PROVIDER_SECONDS
            self._wait.ask(self._ask_provider(provider))
        self._wait.again_in(self._ask_again_at - time.monotonic())
        if self._power is None:
            return f"provider {provider} has not yet said how its machine is"
        if self._power is Power.UNKNOWN:
            return f"provider {provider} cannot say how its machine is"
        return f"provider {provider} reports it {self._power}"

    async def _ask_provider(self, provider: str) -> None:
        commands, machine = self._site.commands(self._ask.operation_id), self._ask.victim.machine
        try:
            self._power, _ = await commands.power(provider, machine, _PROVIDER_ANSWERS_WITHIN)
        except Trouble:
            self._power = Power.UNKNOWN


@step("drain", long=True)
async def drain(site: Site, ask: Drain, wait: Wait) -> Draining:
    victim, drainer = ask.victim, wait.keep(_Drainer, lambda: _Drainer(site, ask, wait))
    drainer.queue.clear()
    result = drainer.result
    drainer.wished = wished = await _wishes(site, ask, wait)
    if wished.inherited != ask.inherited:
        result.inherited = wished.inherited
        return result
    if wished.no_drain:
        return Draining(skipped="its Machine is annotated exclude-node-draining")
    if drainer.record is None:
        site.watches.warm(ALL_NODES, pods_on(victim.name), ALL_BUDGETS)  # While we cordon.
        if (record := await own_record(site, ask)).drained:
            return Draining(skipped="it was drained before")
        node = await own_node(site, victim)
        drainer.record = await cordon(site, ask, record, node, wait) if node else record

    # Pods outlive a deleted Node for a while, and their budgets still count.
    node = await watch_own_node(site, victim, wait)
    await drainer.keep_cordoned(node)
    drainer.see(await wait.watch(pods_on(victim.name)))
    budgets = await wait.watch(ALL_BUDGETS, lambda budget: any(map(budget.covers, drainer.pods)))
    look = await drainer.look(node, drainer.pods, budgets)
    if look.empty and not drainer.watch_is_live:
        # Either way the last word is a fresh list's, in `end_draining`.
        drainer.pods = await site.fresh(pods_on(victim.name))
        look = await drainer.look(node, drainer.pods, budgets)
        wait.back_off(most=2)
    if look.empty:
        if look.returning:
            pods = some(pod.key for pod in look.returning)
            wait.notes.append(f"left {pods}, which {RETURNING} whenever it is evicted")
        result.done, result.blockers = True, []
        return result
    await drainer.send(look)
    if look.again_at:
        wait.again_in((look.again_at - site.kube.now()).total_seconds())
    result.blockers = look.blockers
    if look.blockers and node and node.unreachable:
        result.blockers.append(node_is_dead(victim.target, drainer.machine()))
    if ask.mode is Mode.HOLD:
        result.blockers.append(limit_reached(victim.target))
    return result


@step("detach-volumes", long=True)
async def detach_volumes(site: Site, ask: Limited, wait: Wait) -> Draining:
    victim = ask.victim
    if (wished := await _wishes(site, ask, wait)).inherited != ask.inherited:
        return Draining(inherited=wished.inherited)
    if wished.no_volumes:
        return Draining(done=True)
    node = await own_node(site, victim)
    everyones = await wait.watch(ALL_ATTACHMENTS, lambda each: each.node == victim.name)
    attachments = [each for each in everyones if each.node == victim.name]
    devices = node.volumes if node else ()
    if not devices and not any(attachment.attached for attachment in attachments):
        return Draining(done=True)
    if node and not node.cordoned and not wished.no_drain:
        await cordon(site, ask, await own_record(site, ask), node, wait)
    await wait.watch_node(victim.name)
    pods = await wait.watch(pods_on(victim.name))
    around = Surroundings(
        site.kube.now(), came_back=ask.came_back, rules=wished.rules, namespaces=wished.namespaces
    )
    staying = [
        claim
        for pod in pods
        if classify(pod, around).action is Action.SKIP and not pod.finished
        for claim in pod.claims
    ]
    volumes = await read_volumes(site.kube, [a.volume for a in attachments], staying)
    attached = still_attached(devices, attachments, volumes, staying)
    blockers = [
        Blocker(
            kind="volume",
            name=name,
            message=f"volume {name} is still attached, and could be destroyed with the machine",
            remedy=f"Check its CSI driver, or: offramp set {victim.target} --volume-timeout 1s",
        )
        for name in attached[:10]
    ]
    return Draining(done=not attached, blockers=blockers)


@step("end-draining")
async def end_draining(site: Site, ask: Drain, wait: Wait) -> Draining:
    """The last look for pods. After it nothing drains again, for the kubelet may be cut off."""
    victim = ask.victim
    if (record := await own_record(site, ask)).drained:
        return Draining(done=True)
    node, drainer = await own_node(site, victim), _Drainer(site, ask, wait)
    drainer.record = record
    if victim.node_uid:
        drainer.wished = await _wishes(site, ask, wait)
        if not drainer.wished.no_drain:
            await drainer.keep_cordoned(node)
            if not await drainer.finds_nothing(node):
                return Draining(again=True)
    volumes = list(node.volumes) if node else []
    await own_record(
        site, ask, drained=True, returning=sorted(drainer.came_back), volumes_left=volumes
    )
    return Draining(done=True)
