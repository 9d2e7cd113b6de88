"""The plan for a drain, a return, a reboot or an action, of one node or of a batch."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from offramp.cluster.cluster import Cluster
from offramp.cluster.control_plane_plan import check_control_plane_work, choose_work, compare_hosts
from offramp.cluster.hosting import hosts_of_offramp
from offramp.cluster.owners import inherited_from
from offramp.cluster.planning import (
    PlanOptions,
    check_node,
    check_provider,
    if_allowed,
    new_plan,
    note_check,
    read_workloads,
    refuse,
    wait_warning,
)
from offramp.cluster.upgrade_plan import check_upgrade
from offramp.cluster.victims import with_etcd_if_needed
from offramp.cluster.without_nodes import machines_left_out
from offramp.kube.groups import read_groups
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS
from offramp.local.concurrency import gather_some
from offramp.model.batch import BatchRecord, BatchSpec
from offramp.model.claim import Claim
from offramp.model.duration import format_duration
from offramp.model.errors import Refused
from offramp.model.maintenance import GOES_ON_WITHIN, Work
from offramp.model.maintenance_input import MaintenanceInput
from offramp.model.names import Target
from offramp.model.node import Victim
from offramp.model.plan import Finding, Plan, PlannedBatch
from offramp.model.provider import NEEDS_REBOOT
from offramp.model.wording import count, join_some
from offramp.providers.provider import PLAN
from offramp.rules.batch.order import forecast
from offramp.rules.batch.repeating import done_before, filled
from offramp.rules.batch.selection import select_names
from offramp.rules.batch.state import BatchObservation, batch_state
from offramp.rules.drain.workloads import with_downtime
from offramp.rules.node.admission import why_provider_cannot
from offramp.rules.node.claims import what_is_left, why_not_maintained
from offramp.rules.node.limits import applied_limits
from offramp.rules.node.maintenance_findings import control_plane_findings
from offramp.rules.node.providers import identify_for_maintenance
from offramp.rules.node.repeating import is_new_work
from offramp.rules.plan import Planner
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of, why_service_cannot
from offramp.work.upgrade.versions import has_reached, why_not_upgraded


async def plan_maintenance(cluster: Cluster, given: MaintenanceInput, options: PlanOptions) -> Plan:
    work, kube, unknown = given.work(cluster.config), cluster.kube, list[Finding]()
    topology = await cluster.topology()
    listed = await if_allowed(NODE_CLAIMS.readable(kube), "other operations", unknown) or []
    claims = {claim.victim.name: claim for claim in listed}
    names = select_names(given, topology, claims)
    versions, left_out = given.versions, await machines_left_out(cluster, given, names, topology)
    stored = None
    if work.is_built_in:
        work, names, stored = await choose_work(cluster, given, work, names, topology)
    if kind_of(work).changes_version:
        names, versions = _still_to_upgrade(names, versions, topology, claims)
        work = work.but(version=versions[0])
    if not kind_of(work).only_returns:
        topology = await with_etcd_if_needed(cluster, [Target("node", n) for n in names], topology)
    plan = await new_plan(cluster, topology, work.describe(join_some(names, 5)), options)
    plan.kind, plan.work, plan.unknown = "maintenance", work, plan.unknown + unknown
    plan.left_out = left_out
    plan.excluded = sorted({Target.parse(each).name for each in given.exclude})
    if refusal := why_service_cannot(work, cluster.config, options.is_shared):
        refuse(plan, work.action, refusal)
    groups = await if_allowed(read_groups(kube), "NodeGroups", plan.unknown) or {}
    planning = _Planning(cluster, given, work, options, plan, topology, claims)

    victims = {}
    for name in names:
        try:
            victim = (
                identify_for_maintenance(
                    cluster.config, name, topology, given.provider, groups.values()
                )
                if topology.node(name)
                else claims[name].victim
            )
        except Refused as refusal:
            refuse(plan, name, refusal)
            continue
        if planning.admits(victim):
            victims[name] = victim
    await planning.check_commands(victims.values())
    changes = await compare_hosts(cluster, plan, list(victims.values()), stored) if stored else {}
    victims = {name: each for name, each in victims.items() if name in changes or not stored}
    record = await planning.batch_record(victims)
    victims = await planning.without_needless_reboots(victims, record)
    workloads = await read_workloads(cluster, topology, victims.values(), options, everywhere=True)
    pods = [pod for each in workloads.pods.values() for pod in each]
    nodes = [node for name in victims if (node := topology.node(name))]
    hosts = await hosts_of_offramp(cluster, nodes, options.temporal_address, ())
    seen = BatchObservation(
        kube.now(),
        topology,
        listed,
        pods,
        workloads.budgets,
        hosts,
        surges=options.surge or cluster.config.drain.surge,
        groups=groups.values(),
    )

    planner, reasons = (
        Planner(plan, topology, workloads, cluster.config),
        await asyncio.to_thread(planning.order, victims, record, seen),
    )
    for name, reason in reasons.items():
        victim, claim = victims[name], claims.get(name)
        goes_on = claim and not is_new_work(claim, work, kube.now())
        earlier = claim.drain.limits if claim and claim.drain and goes_on else None
        limits = applied_limits(
            given.only_limits(), inherited_from(groups.get(victim.group or "")), earlier
        )
        planned = planner.maintain(victim, reason, limits, work)
        planned.resumes, planned.changes = claim is not None, changes.get(name, [])
        await asyncio.sleep(0)  # The service has other work too.
    if not kind_of(work).only_returns:
        for victim in (victims[name] for name in reasons if name not in claims):
            if not plan.refusals:
                candidate = options.candidate(
                    victim, topology, is_forecast=kind_of(work).changes_version
                )
                await check_node(cluster, plan, replace(candidate, work=work))
        control_plane_findings(
            plan, [victims[name] for name in reasons], topology, listed, cluster.config
        )
        surged = {key for each in plan.maintenances for key in each.surged}
        planning.warn_of_side_effects(
            replace(seen, pods=[p for p in pods if p.key not in surged]), list(victims)
        )
    if kind_of(work).changes_version and plan.batch:
        plan.batch.later_versions = versions[1:]
        plan.summary = plan.summary.replace(versions[0], ", then to ".join(versions), 1)
        if ordered := [victims[name] for name in reasons]:
            await check_upgrade(cluster, plan, given, ordered, topology, options)
    if work.is_built_in:
        await check_control_plane_work(cluster, plan, topology, options)
    return planner.finish()


def _still_to_upgrade(
    names: Sequence[str], versions: Sequence[str], topology: Topology, claims: dict[str, Claim]
) -> tuple[list[str], list[str]]:
    """Returns the nodes and the versions that are left, whoever has done the others."""
    begun = {n: c.maintenance.work.version for n, c in claims.items() if c.maintenance}
    nodes = [
        node
        for name in names
        if (node := topology.node(name))
        and (begun.get(name) or why_not_upgraded(node, topology, versions[-1]))
    ]
    on_the_way = [
        version
        for version in versions[:-1]
        if any(begun.get(n.name) == version or not has_reached(n, topology, version) for n in nodes)
    ]
    return [node.name for node in nodes], [*on_the_way, versions[-1]]


@dataclass
class _Planning:
    cluster: Cluster
    given: MaintenanceInput
    work: Work
    options: PlanOptions
    plan: Plan
    topology: Topology
    claims: dict[str, Claim]
    done_before: list[str] | None = None

    def admits(self, victim: Victim) -> bool:
        name, claim = victim.name, self.claims.get(victim.name)
        if refusal := why_not_maintained(victim, self.topology.node(name), claim, self.work):
            if self.given.batch_name and claim:
                return True  # The batch waits for that operation to end, and its plan says so.
            if kind_of(self.work).only_returns and not self.given.nodes:
                self._warn("skipped", name, f"{refusal.cause}")
            else:
                refuse(self.plan, name, refusal)
            return False
        if claim is None and kind_of(self.work).only_returns:
            if self.given.nodes:
                self._warn("skipped", name, f"{name} is not out of service. See: offramp status")
            return False
        if claim is None and (node := self.topology.node(name)) and (left := what_is_left(node)):
            self._warn("left-over", name, f"the record of an earlier operation is gone. {left}")
        begun = claim.maintenance.work if claim and claim.maintenance else self.work
        if self.work.duration not in (None, begun.duration):
            self._warn("for", name, f"the drain of {name} has begun, so the new --for is ignored")
        return True

    async def check_commands(self, victims: Iterable[Victim]) -> None:
        cluster, plan, actions = self.cluster, self.plan, kind_of(self.work).provider_actions
        # One machine stands for its like. An upgrade looks at every host later.
        samples = {(each.provider, self._has_kubelet(each)): each for each in victims}
        for (name, has_kubelet), victim in samples.items():
            if problem := why_provider_cannot(cluster.config, name, actions):
                raise problem
            if name and actions:
                is_left = kind_of(self.work).changes_version and has_kubelet
                sample = None if is_left else victim
                await check_provider(cluster, plan, name, sample, actions, self.options)
        if self.work.has_command and not self.work.on_host:
            runner = cluster.runner(self.work, self.work.action, None, PLAN)
            checked = await runner.check(None, ())
            note_check(plan, self.work.action, checked, self.options)

    def _has_kubelet(self, victim: Victim) -> bool:
        return (node := self.topology.node(victim.name)) is None or node.has_kubelet

    async def batch_record(self, victims: dict[str, Victim]) -> BatchRecord | None:
        """Returns the record that the batch would start with."""
        if (name := self.given.batch_name) is None:
            return None
        kube, goal = self.cluster.kube, self.work.but(version=self.given.version or "")
        stored = await if_allowed(BATCH_RECORDS.read(kube, name), "its record", self.plan.unknown)
        earlier = stored.value if stored else None
        nodes = {victim.node_uid or name: name for name, victim in victims.items()}
        if earlier:
            ended = (
                earlier.ended_at or await self.options.batch_ended(earlier) or earlier.started_at
            )
            ago = kube.now() - ended
            self.done_before = done_before(earlier, goal, nodes.keys(), ago, self.given.go_on)
            would_be = done_before(earlier, goal, nodes.keys(), timedelta(0), False)
            began = f"batch/{name} began on {earlier.started_at:%F at %H:%M} UTC"
            if done := [nodes[uid] for uid in self.done_before or ()]:
                left_out = f"{count(len(done), 'node')} that it has done are left out"
                again = "To do them again, pass --restart"
                self._warn(
                    "continues", name, f"{began}, and {left_out} ({join_some(done, 8)}). {again}"
                )
            elif would_be:
                over = f"ended unfinished over {format_duration(GOES_ON_WITHIN)} ago"
                go_on = "To leave out the nodes that it has done, pass --continue"
                self._warn("new-run", name, f"{began} and {over}, so this is a new run. {go_on}")
        if self.given.go_on and self.done_before is None:
            self._warn("new-run", name, "no unfinished run has this work, so this is a new run")
        new = BatchRecord(name=name, spec=BatchSpec(work=self.work), started_at=kube.now())
        return filled(new, nodes, earlier, self.done_before)

    async def without_needless_reboots(
        self, victims: dict[str, Victim], record: BatchRecord | None
    ) -> dict[str, Victim]:
        """Each maintenance asks again, so an unknown answer keeps its node in the plan."""
        if record:
            victims = {name: victims[name] for name in record.pending.values()}
        if not kind_of(self.work).only_reboots_if_needed:
            return victims
        asked = [victim for victim in victims.values() if victim.name not in self.claims]
        asked = asked if self.options.service_runs_here else []
        providers = [self.cluster.provider(victim.provider or "", PLAN) for victim in asked]
        replies = await gather_some(
            p.needs_reboot(v.machine) for p, v in zip(providers, asked, strict=True)
        )
        needless = []
        for victim, reply in zip(asked, replies, strict=True):
            if not reply.done:
                then = (
                    "which its turn will show" if reply.outcome == "not-yet" else "so it will wait"
                )
                message = f"whether {victim.name} needs a reboot, {then}: {reply.message}"
                self.plan.unknown.append(
                    Finding(kind=NEEDS_REBOOT, name=victim.name, message=message)
                )
            elif not reply.fields["needed"]:
                needless.append(victim.name)
        if needless:
            self._warn(
                "skipped",
                NEEDS_REBOOT,
                f"left out, as they need no reboot: {join_some(needless, 8)}",
            )
        if record:
            record.pending = {
                uid: name for uid, name in record.pending.items() if name not in needless
            }
        return {name: victim for name, victim in victims.items() if name not in needless}

    def order(
        self, victims: dict[str, Victim], record: BatchRecord | None, seen: BatchObservation
    ) -> dict[str, str]:
        """Returns the reason for each node's place, in the order in which they are to start."""
        plan, given = self.plan, self.given
        if record is None:
            plan.max_unavailable = given.max_unavailable or 1
            begun = (
                "is put back once it is proved well"
                if kind_of(self.work).only_returns
                else "began earlier and goes on"
            )
            now = self.cluster.kube.now()
            going_on = [n for n, c in self.claims.items() if not is_new_work(c, self.work, now)]
            return {
                name: begun
                if name in going_on
                else "you named it"
                if given.nodes
                else "it is selected"
                for name in victims
            }
        uids, reasons = {name: uid for uid, name in record.pending.items()}, dict[str, str]()
        plan.batch = batch = PlannedBatch(
            name=record.name,
            max_unavailable=given.max_unavailable or 1,
            provider=given.provider,
            restart=given.restart,
            max_failures=given.max_failures or 0,
            done_before=self.done_before,
        )
        state = batch_state(record, seen, batch.max_unavailable, bool(given.drain_timeout))
        for choice in forecast(state):
            reasons |= {node.name: why for node, why in choice.start}
            batch.together.append([node.name for node, _ in choice.start])
            waits = map(wait_warning, choice.blockers)
            plan.warnings += [w for w in waits if all(w.name != old.name for old in plan.warnings)]
        batch.nodes = {uids[name]: name for name in reasons}
        plan.order = [" + ".join(names) for names in batch.together]
        plan.summary = f"{self.work.describe(count(len(reasons), 'node'))}, as batch/{batch.name}"
        return reasons

    def warn_of_side_effects(self, seen: BatchObservation, names: Sequence[str]) -> None:
        if self.work.drains and (down := with_downtime(seen.pods, names)):
            message = (
                f"these run on one node only, and are down while they move: {join_some(down, 8)}"
            )
            self._warn("downtime", "workloads", message)
        for name in seen.hosts_offramp:
            message = f"Offramp runs on {name}. If nothing restarts it, repeat this command"
            if kind_of(self.work).stays_out:
                message = f"Offramp runs on {name}, and can do nothing while that machine is off"
            self._warn("hosting", name, message)

    def _warn(self, kind: str, name: str, message: str) -> None:
        self.plan.warnings.append(Finding(kind=kind, name=name, message=message))
