"""Keeps each MaintenancePolicy: asks its hosts, starts its batches, and reports on it."""

import time
from dataclasses import replace

from temporalio.client import Client
from temporalio.common import MetricMeter

from activities.maintenance.closing import give_up_lost_claim
from offramp.cluster.cluster import Cluster
from offramp.cluster.due import ask_nodes
from offramp.kube.events import publish_event
from offramp.kube.nodes import ALL_NODES
from offramp.kube.policies import ALL_POLICIES, write_policy_status
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS, POLICY_RECORDS, Stored
from offramp.model.claim import Claim
from offramp.model.control_plane import BACKUP
from offramp.model.kinds import BATCH, MAINTENANCE
from offramp.model.kubernetes import Node
from offramp.model.maintenance_policy import MaintenancePolicy, PolicyRun, PolicySpec
from offramp.model.status import InvolvedObject
from offramp.rules.objects.due import (
    built_in_work,
    covered,
    forget_others,
    next_check,
    next_nodes,
    note_answers,
    note_results,
    note_schedule,
    record_for,
    why_policy_is_invalid,
)
from offramp.rules.objects.policy_status import Standing, policy_status
from offramp.rules.objects.requests import STARTS_WITHIN
from offramp.rules.objects.sharing import in_order_of_lead
from offramp.rules.policy.windows import why_closed
from offramp.rules.topology import Topology
from worker.controller import Controller
from worker.objects.backup_policy import keep_backups
from worker.objects.policy_runs import Tracked, start_run
from worker.objects.starting import Starter

_RUNNING_SECONDS, _IDLE_SECONDS, _REFUSED_SECONDS = 2, 10, 60


class PolicyController(Controller):
    def __init__(self, cluster: Cluster, client: Client, meter: MetricMeter) -> None:
        super().__init__(cluster, client)
        self._starter = Starter(cluster, client)
        self._refused: dict[str, tuple[float, object, str]] = {}
        """A plan looks at every host, so one that was refused is not made again at once."""
        self._refused_nodes: dict[str, list[str]] = {}
        self._may_have_records = True
        self._stalled = meter.create_gauge("offramp_policy_stalled", "Whether it needs a person")
        self._due = meter.create_gauge("offramp_policy_nodes_due", "Nodes that a policy has due")

    async def reconcile(self) -> None:
        cluster, kube = self.cluster, self.cluster.kube
        if not (await self.reader(cluster.watches)(ALL_POLICIES) or self._may_have_records):
            return
        policies = in_order_of_lead(await ALL_POLICIES.fetch(kube))
        self._may_have_records = await self._clear_up(policies)
        if not policies:
            return
        self.again_soon(_IDLE_SECONDS)
        watched = await self._subscriber.read(cluster.watches, ALL_NODES, lambda _: False)
        topology, claims = await cluster.topology(watched), await NODE_CLAIMS.readable(kube)
        tracked = [await self._track(each, topology, claims) for each in policies]
        if not all([await each.save(kube) for each in tracked]):
            self.again_soon()
            return
        await self._choose_nodes(tracked, topology, claims)
        for at, lead in enumerate(tracked):
            if lead.ready:
                await self._start(lead, [each for each in tracked[at + 1 :] if each.ready])
        for each in tracked:
            await self._report(each)

    async def _clear_up(self, policies: list[MaintenancePolicy]) -> bool:
        """Deletes the records that nothing needs any more. Returns whether any are left."""
        kube, names = self.cluster.kube, {each.name for each in policies}
        records = [s for s in await POLICY_RECORDS.scope.fetch(kube) if isinstance(s, Stored)]
        for stored in records:
            if stored.value.name not in names:
                await POLICY_RECORDS.delete(kube, stored.value.name, stored)
                self._measure(stored.value.name, stalled=False, due=0)
        awaited = {s.value.run.batch for s in records if s.value.run and s.value.name in names}
        batches = [
            s
            for s in await BATCH_RECORDS.scope.fetch(kube)
            if isinstance(s, Stored) and s.value.spec.policy
        ]
        for batch in batches:
            if not batch.value.run and batch.value.name not in awaited:
                await BATCH_RECORDS.delete(kube, batch.value.name, batch)
        if batches:
            self.again_soon(_RUNNING_SECONDS if not policies else _IDLE_SECONDS)
        return bool(records or batches or policies)

    async def _track(
        self, policy: MaintenancePolicy, topology: Topology, claims: list[Claim]
    ) -> Tracked:
        cluster, spec = self.cluster, policy.spec
        stored = await POLICY_RECORDS.read(cluster.kube, policy.name)
        record = record_for(policy, stored.value if stored else None)
        nodes = covered(spec, cluster.config, topology) if spec else []
        invalid = why_policy_is_invalid(policy, cluster.config) or ""
        tracked = Tracked(policy, stored, record, Standing(len(nodes), invalid))
        if spec and not invalid and built_in_work(spec, cluster.config) == BACKUP:
            self.again_soon(await keep_backups(cluster, self._starter, tracked, spec))
        elif record.run:
            tracked.was_running = True
            await self._follow(tracked, record.run, topology)
        elif spec and not invalid:
            await self._check(tracked, spec, nodes, topology, claims)
        return tracked

    async def _follow(self, tracked: Tracked, started: PolicyRun, topology: Topology) -> None:
        cluster, kube = self.cluster, self.cluster.kube
        run = await self._starter.run(BATCH.workflow_id(cluster.name, started.batch))
        run = run if run and run.first != started.earlier_run else None
        self.again_soon(_RUNNING_SECONDS)
        if run.open if run else kube.now() - started.started_at < STARTS_WITHIN:
            tracked.standing = replace(tracked.standing, running=run.status if run else None)
            return
        stored = await BATCH_RECORDS.read(kube, started.batch)
        batch = stored.value if stored and stored.value.started_at >= started.started_at else None
        left_out = [
            c.victim.name
            for c in await NODE_CLAIMS.readable(kube)
            if not c.run and c.batch and c.batch.name == started.batch
        ]
        names = {node.uid: node.name for node in topology.nodes}
        note_results(
            tracked.record, batch, run.status if run else None, names, left_out, kube.now()
        )
        self.wake()

    async def _check(
        self,
        tracked: Tracked,
        spec: PolicySpec,
        nodes: list[Node],
        topology: Topology,
        claims: list[Claim],
    ) -> None:
        kube, record = self.cluster.kube, tracked.record
        at, now = next_check(spec, record, kube.now()), kube.now()
        claimed = {each.victim.name for each in claims}
        if spec.when.schedule:
            record.just_done = []
            note_schedule(spec, record, nodes, now)
        elif at is None or at <= now:
            if at:  # Whichever replica writes this first asks the hosts.
                record.checked_at = now
                if not await tracked.save(kube):
                    return
            asked = [node for node in nodes if node.name not in claimed]
            note_answers(
                record,
                await ask_nodes(self.cluster, spec, record, asked, topology, True),
                kube.now(),
            )
        forget_others(spec, record, nodes, kube.now())
        if at := next_check(spec, record, kube.now()):
            self.again_soon(max((at - kube.now()).total_seconds(), 0.1))

    async def _choose_nodes(
        self, tracked: list[Tracked], topology: Topology, claims: list[Claim]
    ) -> None:
        config, now = self.cluster.config, self.cluster.kube.now()
        window = why_closed(config.windows, config.freezes, now, "")
        running = {each.record.run.batch for each in tracked if each.record.run}
        batches = await BATCH_RECORDS.readable(self.cluster.kube) if running else []
        busy = {each.victim.name for each in claims}
        busy |= {
            n
            for b in batches
            if b.name in running
            for n in (*b.pending.values(), *(e.name for e in b.running.values()))
        }
        # A node that is not Ready would only use up the run's maxUnavailable.
        busy |= {node.name for node in topology.nodes if not node.ready}
        for each in tracked:
            spec, record = each.policy.spec, each.record
            each.standing = replace(each.standing, window=window)
            if spec is None or each.standing.invalid or each.was_running or record.stopped:
                continue
            own = [
                c for c in claims if c.run and c.batch and c.batch.name == each.policy.batch_name
            ]
            if lost := [c.victim.name for c in own if await self._must_be_finished(c)]:
                each.ready, each.only_finishes = lost, True
            elif not (spec.paused or window):
                refused = self._refused_nodes.get(each.policy.uid, ())
                each.ready = next_nodes(spec, record, topology.control_plane, busy, now, refused)

    async def _must_be_finished(self, seen: Claim) -> bool:
        """A node whose run is lost, and that had not begun, is let go and stays due."""
        node = seen.victim.name
        run = await self._starter.run(MAINTENANCE.workflow_id(self.cluster.name, node))
        if (run and run.open) or not (stored := await NODE_CLAIMS.read(self.cluster.kube, node)):
            return False
        if stored.value.run != seen.run:  # Another operation has taken it since.
            return False
        if stored.value.is_waiting and not stored.value.committed:
            await give_up_lost_claim(self.cluster, stored)
            self.again_soon()
            return False
        return True

    async def _start(self, lead: Tracked, others: list[Tracked]) -> None:
        asked = lead.policy.generation, lead.record.resumed, lead.ready
        at, before, why = self._refused.get(lead.policy.uid, (0.0, None, ""))
        if not why or asked != before or time.monotonic() - at > _REFUSED_SECONDS:
            why = await start_run(self.cluster, self._starter, lead, others)
            self._refused[lead.policy.uid] = time.monotonic(), asked, why
            self._refused_nodes[lead.policy.uid] = lead.refused
        lead.standing = replace(lead.standing, refused=why)
        self.again_soon(_RUNNING_SECONDS if lead.record.run else _IDLE_SECONDS)

    async def _report(self, tracked: Tracked) -> None:
        policy, kube = tracked.policy, self.cluster.kube
        status = policy_status(policy, tracked.record, tracked.standing, kube.now())
        await write_policy_status(kube, policy, status)
        stalled = next(each for each in status.conditions if each.type == "Stalled")
        self._measure(policy.name, stalled.status == "True", status.due)
        subject = InvolvedObject(kind="MaintenancePolicy", name=policy.name, uid=policy.uid)
        known = {(each.type, each.status, each.message) for each in policy.status.conditions}
        if stalled.status == "True" and (stalled.type, "True", stalled.message) not in known:
            await publish_event(kube, subject, stalled.reason, stalled.message, warning=True)
        if status.last_run != policy.status.last_run:
            await publish_event(kube, subject, "RunEnded", status.last_run, warning=False)

    def _measure(self, name: str, stalled: bool, due: int) -> None:
        labels = {"cluster": self.cluster.name, "policy": name}
        self._stalled.set(int(stalled), labels)
        self._due.set(due, labels)
