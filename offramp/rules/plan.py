"""Builds a plan: what each removal, addition or maintenance would do to pods, volumes and etcd."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from offramp.model.config import Config, Phase, RebootPolicy
from offramp.model.etcd import EtcdView, Member
from offramp.model.limits import AppliedLimits
from offramp.model.maintenance import Work
from offramp.model.node import Step, Victim
from offramp.model.plan import (
    EtcdPlan,
    Finding,
    Plan,
    PlannedAddition,
    PlannedCommand,
    PlannedDrain,
    PlannedRemoval,
)
from offramp.model.provider import REBOOT, UPGRADE
from offramp.rules.drain.planning import Workloads, plan_drain, plan_local_data, plan_room, warn
from offramp.rules.drain.pods import DrainContext
from offramp.rules.etcd.alarms import DISARM, describe_alarm
from offramp.rules.etcd.leadership import successors
from offramp.rules.etcd.quorum import count_voters
from offramp.rules.node.control_plane import unknowns
from offramp.rules.node.hooks import holding_annotations
from offramp.rules.node.node_pods import as_they_are
from offramp.rules.node.protections import configured_protections
from offramp.rules.node.shutdown import (
    SHUTDOWN,
    is_stopped_by_a_pod,
    may_rejoin,
    planned_shutdown,
    without_provider,
)
from offramp.rules.topology import Topology
from offramp.work.kinds import kind_of


class Planner:
    """Takes removals and additions in order, and tracks etcd's expected membership after each."""

    def __init__(
        self, plan: Plan, topology: Topology, workloads: Workloads, config: Config
    ) -> None:
        self._plan = plan
        self._topology = topology
        self._workloads = workloads
        self._config = config
        self._protections = configured_protections(config)
        self.etcd = topology.etcd
        self._views = [topology.etcd] if topology.etcd else []

    def remove(
        self,
        victim: Victim,
        reason: str,
        limits: AppliedLimits,
        leaving: Collection[str] = (),
        preferred: Sequence[str] = (),
        context: DrainContext | None = None,
        drains: bool = True,
    ) -> PlannedRemoval:
        removal = PlannedRemoval(
            victim=victim,
            reason=reason,
            limits=limits,
            commands=[
                *self._hooks(victim, Phase.PRE_DRAIN, Phase.PRE_TERMINATE),
                *self._provider_commands(victim, ["destroy"]),
            ],
            point_of_no_return=Step.DESTROY_MACHINE if victim.provider else Step.DELETE_NODE,
        )
        if victim.node_uid and drains:
            self._drain(removal, context or DrainContext(self._workloads.now))
        plan_local_data(removal, self._workloads, self._protections.holds_local_data)
        distribution = self._topology.distribution
        has_member = self._config.etcd.access != "external" and victim.control_plane
        topology, await_shutdown = self._topology.seeing(self.etcd), self._plan.await_shutdown
        has_pod = await_shutdown is not False and is_stopped_by_a_pod(victim, topology)
        if has_member and not victim.provider:
            message = planned_shutdown(victim, topology, await_shutdown)
            removal.warnings.insert(0, Finding(kind="machine", name=victim.name, message=message))
        elif has_pod:
            how = "in a privileged pod, if Offramp may create one"
            removal.commands.insert(-1, PlannedCommand(phase=SHUTDOWN, name="API server", how=how))
        elif not victim.provider:
            message = without_provider(victim, self._topology.node_of(victim))
            warn(removal, "machine", victim.name, message)
        for resource in self._topology.separate_etcd if has_member else ():
            message = (
                f"its member of the separate etcd for {resource} is removed too, if Offramp has "
                "a certificate that reaches it. Otherwise the removal waits until you have done it"
            )
            warn(removal, "separate-etcd", resource, message)
        if has_member and distribution.rejoins and not (victim.owner or has_pod):
            warn(removal, "rejoin", victim.name, may_rejoin(victim, distribution))
        for name, message in unknowns(victim, self._topology).items():
            if all(finding.name != name for finding in self._plan.unknown):
                self._plan.unknown.append(Finding(kind="control-plane", name=name, message=message))
        ours = victim.owner is None or victim.owner.member_is_ours
        if ours and (victim.member_id or (victim.control_plane and self._topology.etcd_error)):
            removal.point_of_no_return = Step.REMOVE_ETCD_MEMBER
        if self.etcd and (member := self.etcd.member(victim.member_id)):
            self._remove_member(removal, self.etcd, member, leaving, preferred)
        self._plan.removals.append(removal)
        self._plan.order.append(f"remove {victim.target}")
        return removal

    def maintain(
        self, victim: Victim, reason: str, limits: AppliedLimits, work: Work
    ) -> PlannedDrain:
        planned = PlannedDrain(victim=victim, reason=reason, limits=limits)
        self._plan.maintenances.append(planned)
        if kind_of(work).only_returns:
            return planned
        if work.drains or work.reboot is not RebootPolicy.NEVER:
            self._drain(planned, DrainContext(self._workloads.now))
            planned.commands += self._hooks(victim, Phase.PRE_DRAIN)
        node, pods = self._topology.node(victim.name), self._workloads.pods.get(victim.name, ())
        for each in as_they_are(node, pods) if node else ():
            if not each.was_ready:
                name = f"{each.namespace}/{each.name}"
                message = (
                    f"the pod of DaemonSet {name} is not Ready now, and need not be afterwards"
                )
                warn(planned, "not-ready-before", name, message)
        if not kind_of(work).stays_out:
            planned.commands += self._hooks(victim, Phase.PRE_ACTION)
            if action := kind_of(work).action(self._config):
                planned.commands += [
                    PlannedCommand(
                        phase="action",
                        name=work.action,
                        command=action.command or action.on_host or [],
                        how="on the host" if action.on_host else "",
                    )
                ]
            shown = [each for each in kind_of(work).provider_actions if each in (REBOOT, UPGRADE)]
            planned.commands += self._provider_commands(victim, shown)
            planned.commands += self._hooks(victim, Phase.POST_ACTION)
        if (view := self.etcd) and (member := view.member(victim.member_id)):
            if view.leader == member.id and (candidates := successors(view, member.id)):
                planned.successor, view = (
                    candidates[0].label,
                    replace(view, leader=candidates[0].id),
                )
            self._record_view(view.with_health(member.id, answers=False))
            self._record_view(view.with_health(member.id, answers=True))
        return planned

    def add(self, name: str, zone: str, version: str, provider: str | None) -> None:
        commands = [self._provider_command(provider or "", "create")]
        self._plan.additions.append(PlannedAddition(zone=zone, version=version, commands=commands))
        self._plan.order.append(f"add {name}" + (f" in zone {zone}" if zone else ""))
        if self.etcd:
            self._record_view(self.etcd.plus(Member(name, name)))

    def finish(self) -> Plan:
        plan = self._plan
        plan.unknown += self._workloads.unknown
        plan_room(plan, self._topology.nodes, self._workloads)
        if len(self._views) > 1 or (self._views and plan.refusals):
            tallies = [count_voters(view.voters) for view in self._views]
            first = self._views[0]
            leader = first.member(first.leader)
            plan.etcd = EtcdPlan(
                access=self._topology.etcd_access,
                before=tallies[0],
                weakest=min(tallies, key=lambda each: each.tolerated),
                after=tallies[-1],
                counts=[each.voters for each in (tallies[:1] if plan.work else tallies)],
                leader=leader.label if leader else None,
            )
            plan.warnings += _etcd_warnings(plan.etcd, first, removes=plan.work is None)
        return plan

    def _record_view(self, view: EtcdView) -> None:
        self.etcd = view
        self._views.append(view)

    def _remove_member(
        self,
        removal: PlannedRemoval,
        view: EtcdView,
        member: Member,
        leaving: Collection[str],
        preferred: Sequence[str],
    ) -> None:
        after = view.without(member.id)
        leader_candidates = successors(view, member.id, leaving, preferred)
        removal.successor_ids = [candidate.id for candidate in leader_candidates]
        if view.leader == member.id and leader_candidates:
            after = replace(after, leader=leader_candidates[0].id)
            if member.answers:
                removal.successor = leader_candidates[0].label
            else:
                message = "leads etcd and cannot be reached, so removing it will cost an election"
                warn(removal, "election", member.label, f"{member.label} {message}")
        removal.voters_after = len(after.voters)
        self._record_view(after)

    def _drain(self, planned: PlannedDrain, context: DrainContext) -> None:
        heeds = self._protections.heeds_annotations
        node = self._topology.node(planned.victim.name)
        plan_drain(planned, node, self._workloads, replace(context, heeds_annotations=heeds))

    def _hooks(self, victim: Victim, *phases: Phase) -> Iterator[PlannedCommand]:
        node = self._topology.node_of(victim)
        for phase in phases:
            for hook in self._config.hooks_in(phase):
                yield PlannedCommand(phase=phase, name=hook.name, command=hook.command)
            for name in holding_annotations(node.annotations if node else {}, phase).values():
                yield PlannedCommand(phase=phase, name=name)

    def _provider_commands(
        self, victim: Victim, actions: Sequence[str]
    ) -> Iterator[PlannedCommand]:
        if victim.provider in self._config.providers:
            yield from (self._provider_command(victim.provider or "", each) for each in actions)

    def _provider_command(self, name: str, action: str) -> PlannedCommand:
        planned = PlannedCommand(phase=action, name=name)
        if (provider := self._config.providers.get(name)) is None:
            return planned
        return planned.but(command=provider.commands.get(action, []), how=provider.describe(action))


def _etcd_warnings(etcd: EtcdPlan, view: EtcdView, removes: bool) -> Iterator[Finding]:
    def warning(kind: str, message: str) -> Finding:
        return Finding(kind=kind, name="etcd", message=message)

    for alarm in view.alarms:
        if view.member(alarm.member_id):
            stays = "It stays if that member is removed"
            yield warning("alarm", f"{describe_alarm(view, alarm)}. {stays}. {DISARM}")
    if etcd.weakest.tolerated == 0 < etcd.before.tolerated:
        when = "afterwards" if etcd.after.tolerated == 0 else "part of the way through"
        yield warning("fault-tolerance", f"{when}, one more failure takes etcd and the API down")
    if (1, 2) in itertools.pairwise(etcd.counts):
        risk = "a second that fails as it joins takes etcd and the API down"
        yield warning("fault-tolerance", f"etcd has one voter, and {risk}")
    if not view.probed and not removes:
        unmoved = "leadership cannot be moved, and quorum is judged from heartbeats"
        yield warning("promise", f"without a way to etcd, {unmoved}")
    elif not view.probed:
        yield warning(
            "promise",
            f"leadership cannot be moved first: {etcd.access} removes the member as it is, so "
            "removing the leader costs an election. Set etcd.command or etcd.endpoints to avoid it",
        )
        yield warning(
            "promise",
            "quorum is judged from each member's heartbeat instead of a probe, "
            f"and {etcd.access} acts some time after it is asked",
        )
