"""The operations on one node. Their order is the runbooks', and every decision is a rule's."""

from offramp.model.base import digest
from offramp.model.batch import Missed
from offramp.model.blocker import OUT_OF_SERVICE, Blocker
from offramp.model.claim import Claim
from offramp.model.kinds import BATCH
from offramp.model.maintenance import DRAIN, RETURN, HostWork, MaintenanceState
from offramp.model.names import Target
from offramp.model.provider import REBOOT
from offramp.model.rollout import RecordedNode
from offramp.model.status import State
from offramp.rules.disruption import places as place_rules
from offramp.rules.disruption import verdict as verdicts
from offramp.rules.disruption.exemptions import with_member_seen
from offramp.rules.disruption.parents import why_it_must_end
from offramp.rules.disruption.places import must_look_at_others, without_place
from offramp.rules.disruption.situation import Others, ParentWord, Situation
from offramp.rules.node.admission import identify, why_control_plane_needs
from offramp.rules.node.claims import (
    as_removal,
    back_to_maintenance,
    may_take_over,
    taken_by,
    why_not_maintained,
)
from offramp.rules.node.last_checks import may_overtake, quorum_blocker, why_it_must_wait
from offramp.rules.node.outcome import why_work_was_not_done
from offramp.rules.node.proof import has_rebooted
from offramp.rules.node.repeating import taken_up
from offramp.rules.node.turn import why_another_is_out, why_it_must_not_stop
from tests.simulation.cluster import SimulatedRun
from tests.simulation.machines import Host
from tests.simulation.referee import Job, Owner


class NodeRun(SimulatedRun):
    def __init__(self, cluster, request, parent=None):
        name = request.target
        super().__init__(cluster, request.kind, name, name, Owner(name))
        self.request, self.parent, self.approvals = request, parent, set()
        self.work = getattr(request, "work", None)
        action = self.work.action if self.work else "remove"
        self.job = Job(name, action, self.owner, parent, request.is_repair)
        self.then, self.has_had_turn, self.is_returned = "", False, False

    @property
    def claim(self):
        return self.cluster.claims.get(self.target)

    @property
    def host(self):
        return self.cluster.truth.hosts.get(self.target)

    def change(self, **changes):
        self.cluster.claims[self.target] = self.claim.but(**changes)

    def advance(self):
        self.blockers = []
        if self.step != "admit" and (self.claim is None or self.claim.run != self.first):
            self.end(State.ABORTED)  # A removal has taken over.
        elif self.owner.is_aborted and (self.is_reversible or self.work):
            self.undo()
        elif not self.owner.is_paused:
            yield from getattr(self, self.step)() or ()

    # The steps.

    def admit(self):
        cluster, request, claim = self.cluster, self.request, self.claim
        if self.host is None:
            return self.end(State.REFUSED)
        victim = identify(Target("node", self.target), topology := cluster.topology())
        group = self.host.pool if self.host.pool in cluster.groups else None
        victim = victim.but(provider="p", group=group)
        new = Claim(operation_id=cluster.new_id(), victim=victim, is_repair=request.is_repair)
        if self.work:
            node = topology.node(self.target)
            if why_not_maintained(victim, node, claim, self.work):
                return self.end(State.REFUSED)
            if claim is None and self.work.action == RETURN:
                return self.end(State.SUCCEEDED)
            state = MaintenanceState(work=self.work, batch=request.batch)
            new = new.but(purpose="maintenance", maintenance=state)
            claim = taken_up(claim, request, node) if claim else new
        elif claim and not may_take_over(request, claim):
            return self.wait("availability", f"{self.target} is in maintenance")
        elif refusal := why_control_plane_needs(victim, topology):
            return self.wait("quorum", refusal.cause) if self.parent else self.end(State.REFUSED)
        else:
            new.max_unavailable = request.max_unavailable
            claim = as_removal(claim, new) if claim else new
        claim = taken_by(claim, self.first, request.by, cluster.config, cluster.now)
        cluster.claims[self.target], self.is_reversible = claim, not claim.committed
        if self.work and place_rules.has_limit(claim) and not claim.is_waiting:
            taken = place_rules.with_place(cluster.places, claim)
            cluster.swap_places(cluster.places_revision, taken)
        if claim.cordoned_at or claim.committed:
            cluster.referee.goes_on_with(self.job)
        self.was_out, self.job.admitted = claim.is_unproved, cluster.now
        is_back_next = self.job.work == RETURN or (claim.maintenance and self._has_rebooted())
        self.step = "verify" if is_back_next and self.work else "act" if claim.committed else "ask"
        self.then = "cordon"
        return None

    def ask(self):
        seen = self._situation()
        if why_it_must_end(seen):
            if seen.batch and (entry := seen.batch.running.get(f"uid-{self.target}")):
                entry.stood_back = True
            self.undo()
            return
        proposal, parent = verdicts.needed_approval(seen) or (None, None)
        if proposal and proposal.plan in self.approvals:
            seen.permit.approved = proposal.plan
            if parent:
                parent.approved[proposal.plan] = "second"
        verdict = yield from self._judge(seen)
        if verdict and not verdict.blockers:
            self.step = self.then
        elif verdict and verdict.gives_back and self.claim.cordoned_at and self._may_go_back():
            self._give_back()

    def cordon(self):
        if not self._has_turn():
            return
        if self.claim.cordoned_at:
            self.cluster.referee.goes_on_with(self.job)
        elif (yield from self._is_permitted()) and self._has_turn():
            self.cluster.tell(f"{self} cordons")
            self.cluster.referee.cordons(self.job)
            self.change(cordoned=True, cordoned_at=self.cluster.now)
            self.host.is_cordoned = True
        else:
            return
        self.step = "drain"

    def drain(self):
        if self.cluster.dice.random() < 0.3:
            self.change(drained=True)
            self.step = "act"

    def act(self):
        cluster, truth = self.cluster, self.cluster.truth
        if not ((yield from self._is_permitted()) and self._has_turn()):
            return
        cluster.tell(f"{self} acts")
        cluster.referee.acts(self.job, self.was_out)
        self.is_reversible, host = False, self.host
        if not self.work:
            del truth.hosts[self.target]
            cluster.referee.returns(self.job)
            self._close(State.SUCCEEDED)
            return
        state = self.claim.maintenance.but(boot_id=f"boot-{host.boots}", out_since=cluster.now)
        if self.work.action == REBOOT:
            state.host_work = {REBOOT: HostWork(started_at=cluster.now, done=True)}
            if cluster.dice.random() < 0.9:  # Otherwise the host ignores it.
                host.boots += 1
                truth.set_up(host, False, "person" if host.cure == "person" else "time")
        self.change(committed=True, maintenance=state)
        self.step, self.was_out = "verify", True

    def verify(self):
        state, host = self.claim.maintenance, self.host
        if self.job.work == DRAIN and not self.is_returned:
            return self.wait(OUT_OF_SERVICE, "it is drained")
        if not host.is_up or (state.must_reboot and not self._has_rebooted()):
            return self.wait("overdue", "it is not back")
        host.is_cordoned = False
        self.cluster.referee.returns(self.job)
        why = why_work_was_not_done(state, self.cluster.node(self.target), needs_no_reboot=False)
        record = self.cluster.batch_records.get(state.batch.name) if state.batch else None
        if record and state.batch.node_uid in record.running:
            missed = Missed(name=self.target, why=why) if why else None
            record.finish(state.batch.node_uid, was_done=not why, missed=missed)
        return self._close(State.INCOMPLETE if why else State.SUCCEEDED)

    def undo(self):
        claim = self.claim
        if claim is None or claim.run != self.first:
            return self.end(State.ABORTED)
        is_out = claim.is_maintenance and claim.committed
        if left := claim if is_out else back_to_maintenance(claim):
            self._give_up_place()
            self.cluster.claims[self.target] = left.but(run="", awaits_permission=False)
            return self.end(State.ABORTED)
        if claim.cordoned:
            self.host.is_cordoned = False
            self.cluster.referee.returns(self.job)
        return self._close(State.ABORTED)

    # The check before a disruption.

    def _is_permitted(self):
        seen, verdict = self._situation(), verdicts.Verdict(gives_back=True)
        if not why_it_must_end(seen):
            if (verdict := (yield from self._judge(seen))) is None:
                return False
            if not verdict.blockers:
                return True
        if self._may_go_back() and (verdict.gives_back or not seen.claim.has_begun):
            self._give_back()
        else:
            self.step, self.then = "ask", self.step
        return False

    def _judge(self, seen):
        """Returns None if another operation has changed the places first."""
        cluster, claim = self.cluster, seen.claim
        revision, places, others = cluster.places_revision, cluster.places, None
        if must_look_at_others(claim, places):
            groups = {n: (g.spec, cluster.group_records[n]) for n, g in cluster.groups.items()}
            batches = (run for run in cluster.open_runs() if run.kind is BATCH)
            active = [run.name for run in batches if not run.owner.is_paused]
            about = list(cluster.claims.values()), cluster.batch_records, active, groups
            others = Others(cluster.topology(), places, *about)
        gate = verdicts.GateReading(None if cluster.truth.gate_is_open else "it is closed")
        verdict = verdicts.judge(seen, {"g": gate}, others)
        self.blockers, permit = verdict.blockers, seen.permit
        if not verdict.blockers:
            yield
            if self.claim is None or self.claim.run != self.first or self.owner.is_aborted:
                return None
            if not cluster.swap_places(revision, place_rules.with_place(places, claim)):
                return None
            self.change(permit=permit.but(is_given=True), awaits_permission=False)
        elif claim.cordoned_at:
            self.change(permit=permit)
        else:
            self._give_up_place()
            self.change(permit=permit.but(is_given=False), awaits_permission=True)
        return verdict

    def _situation(self):
        cluster, claim, word = self.cluster, self.claim, ParentWord.GO
        batch = cluster.batch_records.get(claim.batch.name) if claim.batch else None
        parent = cluster.runs[BATCH.workflow_id("c", batch.name)] if batch else None
        if parent and parent.is_open and (parent.owner.is_aborted or parent.owner.is_paused):
            word = ParentWord.ABORTING if parent.owner.is_aborted else ParentWord.PAUSED
        member_id = claim.victim.member_id
        member = cluster.topology().member(member_id) if member_id else None
        claim = claim.but(permit=with_member_seen(claim.permit, member, cluster.now))
        name, node = claim.victim.group, cluster.node(self.target)
        group = cluster.groups.get(name), cluster.group_records.get(name)
        return Situation(cluster.now, cluster.config, claim, node, member, batch, *group, word)

    def _may_go_back(self):
        return not (self.claim.committed or self.claim.is_unproved)

    def _give_back(self):
        self.cluster.tell(f"{self} waits in service")
        if self.claim.cordoned:
            self.host.is_cordoned = False
            self.cluster.referee.returns(self.job)
        self._give_up_place()
        permit = self.claim.permit.but(is_given=False)
        self.change(permit=permit, awaits_permission=True, cordoned=False, cordoned_at=None)
        self.step, self.then = "ask", "cordon"

    # The control plane's turn.

    def _has_turn(self):
        cluster, claim = self.cluster, self.claim
        if not claim.victim.control_plane:
            return True
        victim, topology, blocker = claim.victim, cluster.topology(), None
        if not (overtakes := may_overtake(victim, topology)):
            if any(run.has_had_turn for run in cluster.open_runs(NodeRun) if run is not self):
                return self.wait("turn", "another has the turn")
            blocker = why_another_is_out(victim, topology, list(cluster.claims.values()), True)
        if not self.work:
            blocker = blocker or why_it_must_wait(victim, claim, topology)
        elif refusal := why_it_must_not_stop(victim, topology, accept_outage=False):
            blocker = blocker or quorum_blocker(victim, refusal)
        self.blockers = [blocker] if blocker else []
        self.has_had_turn = not (blocker or overtakes)
        return not blocker

    def _has_rebooted(self):
        return has_rebooted(self.claim.maintenance, self.cluster.node(self.target))

    def _give_up_place(self):
        cluster, self.has_had_turn = self.cluster, False
        places = without_place(cluster.places, self.claim.operation_id)
        cluster.swap_places(cluster.places_revision, places)

    def _close(self, state):
        self._give_up_place()
        del self.cluster.claims[self.target]
        self.end(state)

    def wait(self, kind, message):
        self.blockers = [Blocker(kind=kind, name=self.target, message=message)]


class AdditionRun(SimulatedRun):
    def __init__(self, cluster, request):
        name = request.machine.node
        super().__init__(cluster, request.kind, name, name, Owner(name))
        self.request = request

    def advance(self):
        cluster, name, request = self.cluster, self.target, self.request
        record, host = cluster.group_records[request.group], cluster.truth.hosts.get(name)
        if not record.joining[name].created:
            cluster.add(Host(name, request.group, cluster.now, since=cluster.now, is_joining=True))
            record.joining[name] = record.joining[name].but(created=True)
        elif host and not host.is_up:
            self.blockers = [Blocker(kind="join", name=name, message="it is not Ready")]
        else:
            del record.joining[name]
            if host:
                host.is_joining, stamp = False, digest(request.template)
                known = RecordedNode(name=name, template_hash=stamp, newcomer=True)
                record.nodes = record.nodes | {f"uid-{name}": known}
            self.end(State.SUCCEEDED)
        yield from ()
