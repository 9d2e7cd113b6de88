"""Batches and groups, which choose nodes and start their operations."""

from offramp.model.batch import BatchRecord, BatchSpec
from offramp.model.group import NodeGroup
from offramp.model.kinds import BATCH, MAINTENANCE, ROLLOUT
from offramp.model.limits import Limits
from offramp.model.maintenance import Work
from offramp.model.provider import REBOOT
from offramp.model.rollout import GroupRecord
from offramp.model.status import State
from offramp.rules.batch import children as batch_rules
from offramp.rules.batch.order import Choice, choose
from offramp.rules.batch.progress import progress as batch_progress
from offramp.rules.batch.repeating import done_before, filled, is_worth_keeping
from offramp.rules.batch.state import BatchObservation, batch_state
from offramp.rules.group.children import Children, child_blocker
from offramp.rules.group.decision import GroupObservation, decide
from offramp.rules.group.inventory import resume
from tests.simulation.cluster import SimulatedRun
from tests.simulation.nodes import AdditionRun, NodeRun
from tests.simulation.referee import Owner


class BatchRun(SimulatedRun):
    def __init__(self, cluster, name, nodes, limit):
        super().__init__(cluster, BATCH, name, f"batch/{name}", Owner(f"batch/{name}", limit))
        self.name, self.limit, work = name, limit, Work(action=REBOOT, reboot="Always")
        uids, earlier = {f"uid-{node}": node for node in nodes}, cluster.batch_records.get(name)
        ago = cluster.now - earlier.ended_at if earlier else None
        left_out = done_before(earlier, work, uids, ago, insists=False) if earlier else None
        spec = BatchSpec(work=work, by="first")
        record = BatchRecord(name=name, run=self.first, spec=spec, started_at=cluster.now)
        cluster.batch_records[name] = filled(record, uids, earlier, left_out)
        cluster.referee.batches.append(self.owner)
        self.planned, self.owner.terms = nodes, limit

    def advance(self):
        cluster, owner, record = self.cluster, self.owner, self.cluster.batch_records[self.name]
        topology, is_let = cluster.topology(), not (owner.is_paused or owner.is_aborted)
        runs = {uid: self._latest(entry.name) for uid, entry in record.running.items()}
        present, goes_on = {node.uid for node in topology.nodes}, is_let and not record.stopped
        batch_rules.settle(record, runs, present, cluster.claims, goes_on, cluster.now)
        maintained = [run.target for run in cluster.open_runs(NodeRun) if run.work]
        about = cluster.now, topology, list(cluster.claims.values()), [], [], (), maintained
        seen = BatchObservation(*about, groups=cluster.groups.values())
        state = batch_state(record, seen, self.limit, has_drain_limit=False)
        may_start = is_let and batch_rules.may_start_more(record)
        choice = choose(state) if may_start else Choice()
        earlier = {node.name: self._latest(node.name) for node, _ in choice.start}
        batch_rules.record_choice(record, state, choice, earlier, cluster.now)
        owner.limit = owner.terms = self.limit
        self.blockers = choice.blockers
        for uid, entry in record.running.items():
            run = self._latest(entry.name)
            if own := batch_rules.own_run(entry, run):
                self.blockers += filter(None, [child_blocker(own)])
                cluster.runs[own.status.workflow_id].owner.is_aborted |= owner.is_aborted
            elif may_start and not (run and run.open):
                NodeRun(cluster, batch_rules.child_request("c", record, uid, Limits(), ""), owner)
        if batch_rules.is_over(record, owner.is_aborted):
            self._close(record)
        yield from ()

    def _latest(self, name):
        return self.cluster.latest_run(MAINTENANCE.workflow_id("c", name), self)

    def _close(self, record):
        progress = batch_progress(record, (), self.limit)
        record.run, record.ended_at = "", self.cluster.now
        if not is_worth_keeping(record):
            del self.cluster.batch_records[self.name]
        if not (progress.to_come or progress.not_done):
            self.cluster.referee.batch_succeeds(self.owner, self.planned)
            self.end(State.SUCCEEDED)
        else:
            self.end(State.FAILED if progress.to_come else State.INCOMPLETE)


class GroupRun(SimulatedRun):
    """With its controller, so it never ends."""

    def __init__(self, cluster, name, spec):
        super().__init__(cluster, ROLLOUT, name, f"group/{name}", Owner(f"group/{name}"))
        self.name, self.is_at_rest = name, False
        cluster.group_records[name] = GroupRecord(name=name)
        self.edit(spec)

    @property
    def spec(self):
        return self.cluster.groups[self.name].spec

    def edit(self, spec):
        self.cluster.groups[self.name] = NodeGroup(name=self.name, uid=self.name, spec=spec)
        self.owner.must_keep = spec.replicas - spec.rollout.max_unavailable
        self.owner.terms = spec.model_dump_json()

    def pause(self):
        self.cluster.group_records[self.name].paused = self.owner.is_paused = True

    def resume(self):
        cluster, nodes = self.cluster, self.cluster.topology().nodes
        record = self._children().settle(cluster.group_records[self.name], nodes)
        cluster.group_records[self.name] = resume(record, self.spec, nodes, cluster.now)
        self.owner.is_paused = False

    def advance(self):
        cluster, children, name = self.cluster, self._children(), self.name
        topology = cluster.topology()
        seen = GroupObservation(
            *("c", "uid", cluster.config, cluster.now, cluster.groups[name]),
            *(cluster.groups.values(), cluster.group_records[name], children),
            topology if name == "cp" else topology.seeing(None),
            watched_since=cluster.watched_since,
        )
        decision = decide(seen, cluster.new_id)
        for entry in decision.new_children:
            earlier = cluster.latest_run(entry.request.workflow_id, self)
            entry.earlier_run = earlier.first if earlier else ""
        record = cluster.group_records[name] = decision.record
        self.blockers, self.is_at_rest = decision.blockers, decision.done
        for workflow_id in decision.called_off:
            cluster.runs[workflow_id].owner.is_aborted = True
        if decision.inventory and not record.stopped:
            removals, additions, reboots = children.to_start(record, 50)
            for request in (*removals, *reboots):
                if not ((run := cluster.runs.get(request.workflow_id)) and run.is_open):
                    NodeRun(cluster, request, self.owner)
            for request in additions:
                AdditionRun(cluster, request)
        yield from ()

    def _children(self):
        cluster, claims = self.cluster, self.cluster.claims.values()
        removals = [each for each in claims if not each.is_maintenance]
        ours = [each.workflow_id("c") for each in removals if each.victim.group == self.name]
        ids = [*cluster.group_records[self.name].children(), *ours]
        return Children(
            {each: cluster.latest_run(each, self) for each in ids},
            [each.victim for each in removals],
            maintenances=[each for each in claims if each.is_maintenance],
            waiting=[each.victim.target for each in removals if each.is_waiting],
        )
