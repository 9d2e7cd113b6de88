"""Runs one seed: operations and trouble in a random order, and then calm until all has settled."""

import random
from datetime import timedelta

from offramp.model.blocker import APPROVAL, Need
from offramp.model.maintenance import DRAIN, RETURN, MaintenanceRequest, Work
from offramp.model.node import RemovalRequest
from offramp.model.provider import REBOOT
from tests.rules.clusters import control_spec, worker_spec
from tests.simulation.cluster import SimulatedCluster
from tests.simulation.nodes import NodeRun
from tests.simulation.objects import Objects
from tests.simulation.parents import BatchRun, GroupRun

TROUBLED_STEPS, CALM_ROUNDS = 250, 400
REPAIR = {"after": "2m", "rebootTimeout": "10m", "maxUnhealthy": 2}


class System:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.cluster = cluster = SimulatedCluster(dice)
        self.truth, self._under_way, self._quiet = cluster.truth, {}, 0
        size = sum(host.pool == "pool" for host in self.truth.hosts.values())
        rollout, repair = {"maxUnavailable": dice.choice([0, 0, 1])}, dice.choice([REPAIR, None])
        specs = {"pool": worker_spec(size, rollout=rollout, repair=repair), "cp": control_spec()}
        self.groups = [GroupRun(cluster, name, spec) for name, spec in specs.items()]
        for group in self.groups:
            list(group.advance())
        self.objects = Objects(cluster)
        # Each seed leaves some kinds of trouble out, so that the others meet more often.
        self._troubles = [each for each in TROUBLES if dice.random() < 0.6]

    def run(self):
        for _ in range(TROUBLED_STEPS):
            if not self._under_way:
                self._pass_time(self.dice.choice([1, 1, 2, 5, 20]))
                if self.dice.random() < 0.3:
                    self.objects.advance()
                if self.dice.random() < 0.25:
                    self.dice.choice([*self._troubles, System.start_batch, System.approve])(self)
            elif self.dice.random() < 0.02:
                self.kill_service()
            self._advance(self._choose())
        while self._under_way:
            self._advance(next(iter(self._under_way)))
        for _ in range(CALM_ROUNDS):
            if self._calm_round():
                return
        raise AssertionError("it has neither finished nor said why not")

    def _choose(self):
        """Mostly one that may get on, since a pass of one that waits changes nothing."""
        runs = self.cluster.open_runs(NodeRun if self._under_way else object)
        weights = [1 if run.blockers or getattr(run, "is_at_rest", False) else 4 for run in runs]
        return self.dice.choices(runs, weights)[0]

    def _advance(self, run):
        """Only other nodes' operations come between a check and its effect."""
        steps = self._under_way.pop(run, None) or run.advance()
        if next(steps, StopIteration) is not StopIteration:
            self._under_way[run] = steps

    def _pass_time(self, seconds):
        self.truth.now += timedelta(seconds=seconds)
        for host in self.truth.hosts.values():
            if host.cure == "time" and self.dice.random() < 0.2:
                self.truth.set_up(host, True)

    def _calm_round(self):
        """People mend what they are asked to. Returns True once nothing more will happen."""
        cluster, truth, before = self.cluster, self.truth, len(self.cluster.story)
        truth.is_frozen, truth.gate_is_open = False, True
        self._pass_time(30)
        for host in truth.hosts.values():
            truth.set_up(host, True)
        for run in cluster.open_runs():
            self._help(run)
        self.objects.pause(False)
        self.objects.advance()
        left = [
            name for name, claim in cluster.claims.items() if not (claim.run or claim.is_repair)
        ]
        for name in left:
            if self.dice.random() < 0.5:  # Not at once, since its batch must first see it end.
                truth.hosts[name].boots += 1
                self._start(name, Work(action=RETURN))
        is_quiet = not left and cluster.open_runs() == self.groups
        for run in cluster.open_runs():
            if is_quiet or not getattr(run, "is_at_rest", False) or self.dice.random() < 0.1:
                for _ in range(1 if run.blockers or not isinstance(run, NodeRun) else 5):
                    list(run.advance() if run.is_open else ())
        waits = [blocker for run in cluster.open_runs() for blocker in run.blockers]
        if (
            is_quiet
            and self.objects.is_settled
            and cluster.open_runs() == self.groups
            and all(each.is_at_rest for each in self.groups)
        ):
            assert not cluster.claims and not cluster.places.taken
            assert not any(host.is_cordoned for host in truth.hosts.values())
            return True
        # A wait that only needs time must end by itself, or it is a deadlock.
        is_stuck = any(each.needs is not Need.TIME for each in waits)
        self._quiet = self._quiet + 1 if len(cluster.story) == before else 0
        return is_stuck and self._quiet > 50

    def _help(self, run):
        if isinstance(run, GroupRun):
            if run.owner.is_paused or any(b.kind in ("resume", "repair") for b in run.blockers):
                run.resume()
            return
        run.owner.is_paused = False
        if isinstance(run, NodeRun):
            run.is_returned = True
            self._approve(run)
            if run.step == "verify" and run.blockers:
                run.host.boots += 1

    # What people do.

    def start_batch(self):
        name, names = self.dice.choice("ab"), list(self.truth.hosts)
        if all(run.name != name for run in self.cluster.open_runs(BatchRun)):
            nodes = self.dice.sample(names, self.dice.randint(2, len(names)))
            BatchRun(self.cluster, name, nodes, self.dice.choice([1, 1, 2, 3]))

    def start_one(self):
        reboot = Work(action=REBOOT, reboot="Always")
        host, work = self._a_host(), self.dice.choice([reboot, reboot, Work(action=DRAIN), None])
        if work or host.pool != "loose":
            self._start(host.name, work)

    def repeat(self):
        for name, claim in list(self.cluster.claims.items()):
            if not claim.run:
                self._start(name, claim.maintenance.work)

    def approve(self):
        for run in self.cluster.open_runs(NodeRun):
            self._approve(run)

    def pause(self):
        if isinstance(run := self.dice.choice(self.cluster.open_runs()), GroupRun):
            run.pause()
        run.owner.is_paused = True
        self.cluster.tell(f"{run} is paused")

    def resume(self):
        self._help(run := self.dice.choice(self.cluster.open_runs()))
        self.cluster.tell(f"{run} is resumed")

    def abort(self):
        if runs := self.cluster.open_runs((NodeRun, BatchRun)):
            (run := self.dice.choice(runs)).owner.is_aborted = True
            self.cluster.tell(f"{run} is aborted")

    def change_limit(self):
        for run in self.cluster.open_runs(BatchRun)[:1]:
            run.limit = self.dice.randint(1, 4)
            self.cluster.tell(f"{run} gets the limit {run.limit}")

    def edit_group(self):
        group = self.dice.choice([*self.groups, self.groups[0]])
        sizes = [3, 3, 3, 5] if group.name == "cp" else [1, 2, 3, 4]
        change = {"template": {"n": self.dice.random()}}, {"replicas": self.dice.choice(sizes)}
        group.edit(group.spec.but(**(change := self.dice.choice([*change, change[0]]))))
        self.cluster.tell(f"{group} gets {change}")

    def request(self):
        self.objects.request(self._a_host().name, self.dice.choice([DRAIN, DRAIN, REBOOT]))

    def withdraw(self):
        for request in self.dice.sample(
            found := list(self.objects.requests.values()), min(len(found), 1)
        ):
            request.deleting = True

    def pause_policy(self):
        self.objects.pause(not self.objects.policy.spec.paused)

    # What happens to them.

    def need_reboots(self):
        for host in (self._a_host(), self._a_host()):
            self.objects.asked_at_boot[host.name] = host.boots

    def fail(self):
        newest = list(self.truth.hosts.values())[-1]
        waiting = [run.host for run in self.cluster.open_runs(NodeRun) if run.blockers and run.host]
        host = self.dice.choice([newest, self._a_host(), self._a_host(), *waiting[:2]])
        is_spare = host.pool != "cp" or all(h.is_up for h in self.truth.hosts.values())
        if host.is_up and is_spare:  # Without quorum, Offramp could write nothing.
            self.truth.set_up(host, False, self.dice.choice(["time", "time", "reboot", "person"]))
            self.cluster.tell(f"{host.name} fails until cured by {host.cure}")

    def switch_gate(self):
        self.truth.gate_is_open ^= True
        self.cluster.tell(f"the gate is open: {self.truth.gate_is_open}")

    def switch_freeze(self):
        self.truth.is_frozen ^= True
        self.cluster.tell(f"a freeze is on: {self.truth.is_frozen}")

    def wait_long(self):
        self._pass_time(self.dice.choice([200, 1500, 50_000]))

    def kill_service(self):
        self._under_way, self.cluster.watched_since = {}, self.cluster.now

    def _a_host(self):
        return self.dice.choice([h for h in self.truth.hosts.values() if not h.is_joining])

    def _start(self, name, work):
        about = {"cluster": "c", "target": name, "by": "first"}
        request = MaintenanceRequest(**about, work=work) if work else RemovalRequest(**about)
        if not ((run := self.cluster.runs.get(request.workflow_id)) and run.is_open):
            NodeRun(self.cluster, request)

    def _approve(self, run):
        """A person approves what is shown, which its last pass has found."""
        if run.is_open and any(each.kind == APPROVAL for each in run.blockers):
            list(run.advance())
            for blocker in (each for each in run.blockers if each.kind == APPROVAL):
                run.approvals.add(blocker.name)
                for owner in filter(None, (run.owner, run.parent)):
                    owner.approved.append(owner.terms)


TROUBLES = (
    *(System.start_batch, System.start_one, System.repeat, System.edit_group, System.change_limit),
    *(System.pause, System.resume, System.resume, System.abort, System.kill_service),
    *(System.fail, System.fail, System.switch_gate, System.switch_freeze, System.wait_long),
    *(System.request, System.withdraw, System.need_reboots, System.pause_policy),
)
