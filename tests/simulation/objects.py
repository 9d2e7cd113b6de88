"""A MaintenancePolicy and NodeRequests, with what their controllers do."""

from collections import Counter

from offramp.model.maintenance import DRAIN, MaintenanceRequest, Work
from offramp.model.maintenance_policy import MaintenancePolicy, PolicyRun, PolicySpec
from offramp.model.node import Step
from offramp.model.node_request import RequestObject, RequestSpec
from offramp.model.provider import REBOOT
from offramp.rules.objects.due import (
    forget_others,
    next_check,
    next_nodes,
    note_answers,
    note_results,
    record_for,
    why_policies_call_off,
)
from offramp.rules.objects.requests import Move, RequestState, decide_request, request_conditions
from offramp.rules.policy.windows import why_closed
from tests.simulation.nodes import NodeRun
from tests.simulation.parents import BatchRun
from tests.simulation.referee import BrokenPromise


class Objects:
    def __init__(self, cluster):
        self.cluster, self.requests, self._started = cluster, {}, Counter()
        spec = PolicySpec(
            action=REBOOT, when={"rebootNeeded": True}, check_every="1m", min_interval="1h"
        )
        self.policy = MaintenancePolicy(name="p", uid="p", spec=spec)
        self.record, self._batch, self.asked_at_boot = record_for(self.policy, None), None, {}
        self._runs = {}

    def advance(self):
        self._keep_policy()
        for name in list(self.requests):
            self._keep_request(self.requests[name])

    @property
    def is_settled(self):
        return not self.record.run and all(each.is_finished for each in self.requests.values())

    def pause(self, paused):
        self.policy = self.policy.but(spec=self.policy.spec.but(paused=paused))
        self._call_off()

    def request(self, node, action):
        name, spec = self.cluster.new_id(), RequestSpec(node=node, action=action)
        self.requests[name] = RequestObject(
            name=name, uid=name, created=self.cluster.now, spec=spec
        )

    def _call_off(self):
        """The real check reads the policy afresh, so it takes effect at once."""
        cluster = self.cluster
        if self._batch and self._batch.is_open:
            batch = cluster.batch_records[self._batch.name]
            why = why_policies_call_off(batch.spec, [self.policy], cluster.config, cluster.now)
            if why and not batch.stopped:
                batch.stopped, batch.is_called_off = why, True

    def _keep_policy(self):
        cluster, record, spec, now = self.cluster, self.record, self.policy.spec, self.cluster.now
        topology, hosts = cluster.topology(), cluster.truth.hosts
        self._call_off()
        if record.run and not self._batch.is_open:
            batch, names = (
                cluster.batch_records.pop(record.run.batch),
                {n.uid: n.name for n in topology.nodes},
            )
            left = [
                n
                for n, c in cluster.claims.items()
                if not c.run and c.batch and c.batch.name == batch.name
            ]
            note_results(record, batch, self._batch.seen(self._batch).status, names, left, now)
        if record.run:
            return
        if next_check(spec, record, now) <= now:
            record.checked_at, record.just_done = now, []
            asked = [name for name in hosts if name not in cluster.claims]
            note_answers(
                record, {n: self.asked_at_boot.get(n) == hosts[n].boots for n in asked}, now
            )
        forget_others(spec, record, topology.nodes, now)
        busy = {*cluster.claims, *(node.name for node in topology.nodes if not node.ready)}
        is_open = not why_closed(cluster.config.windows, cluster.config.freezes, now, "")
        may_start = is_open and not (spec.paused or record.stopped)
        if may_start and (names := next_nodes(spec, record, topology.control_plane, busy, now)):
            for name in names:
                if now.timestamp() - record.tried.get(name, 0) < 3600:
                    raise BrokenPromise(f"the policy takes {name} again within its minInterval")
            record.run = PolicyRun(batch=self.policy.batch_name, started_at=now)
            self._batch = BatchRun(cluster, record.run.batch, names, 1)
            cluster.batch_records[record.run.batch].spec.policy = self.policy.ref

    def _keep_request(self, request):
        cluster, name = self.cluster, request.spec.node
        if request.is_finished:
            return
        others = [r for r in self.requests.values() if r is not request and not r.is_finished]
        latest = cluster.runs.get(request.kind.workflow_id("c", name))
        holders = [
            r for r in others if latest and r.status.run_id == latest.first and not r.deleting
        ]
        if holders and latest.is_open and {r.spec.action for r in (request, *holders)} == {DRAIN}:
            self._runs.setdefault(request.name, latest)
        own = self._runs.get(request.name)
        seen = own and own.seen(own)
        if (
            own
            and own.is_open
            and own.job.work == DRAIN
            and own.step == "verify"
            and not own.is_returned
        ):
            seen.status.step = Step.OUT_OF_SERVICE
        is_taken = bool(latest and latest.is_open and not own)
        state = RequestState(
            request, others, cluster.node(name), cluster.claims.get(name), seen, is_taken
        )
        verdict = decide_request(state, cluster.config, cluster.now)
        request.status.conditions = request_conditions(state, verdict, cluster.now)
        if verdict.move is Move.START:
            self._started[request.name] += 1
            if self._started[request.name] > 1:
                raise BrokenPromise(f"request {request.name} runs a second time")
            work = Work(
                action=request.spec.action,
                reboot="Always" if request.spec.action == REBOOT else "Never",
            )
            asked = MaintenanceRequest(
                cluster="c", target=name, by="first", work=work, request_uid=request.uid
            )
            own = self._runs[request.name] = NodeRun(cluster, asked)
        elif verdict.move is Move.ABORT or (verdict.move is Move.RETURN and own.is_reversible):
            own.owner.is_aborted = True
        elif verdict.move is Move.RETURN:
            own.is_returned = True
        if own:
            request.status.run_id, request.status.started_at = own.first, cluster.now
