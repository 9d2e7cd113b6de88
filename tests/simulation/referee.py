"""Judges every effect by the promises' words. It shares no code with the rules."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tests.simulation.machines import WINDOW_MINUTES


class BrokenPromise(AssertionError):
    pass


@dataclass(eq=False)
class Owner:
    """What people have said to one batch or group, or to one node's own operation."""

    name: str
    limit: int = 0
    """A batch's maxUnavailable."""
    must_keep: int = 0
    """A group's replicas, less its maxUnavailable."""
    is_open: bool = True
    is_paused: bool = False
    is_aborted: bool = False
    terms: object = None
    approved: list = field(default_factory=list)
    """The terms that a second person has approved."""


@dataclass(eq=False)
class Job:
    """One operation on one node."""

    node: str
    work: str
    own: Owner
    parent: Owner | None = None
    is_repair: bool = False
    admitted: datetime | None = None


class Referee:
    def __init__(self, truth):
        self.truth = truth
        self.batches = []
        self.out = {}
        """The job that has each node out of service."""
        self.reboots = {}
        """The jobs that have asked for a reboot, and how often the host had booted by then."""

    def cordons(self, job):
        other = self.out.get(job.node)
        is_takeover = job.work == "remove" and (job.parent is None or job.is_repair)
        self._require(12, job, other in (None, job) or not other.own.is_open or is_takeover)
        self._require(17, job, not (job.parent and job.parent.is_paused), "its parent is paused")
        self._judge(job, is_out_already=other is not None)
        self.out[job.node] = job

    def acts(self, job, was_out_already):
        """It reboots or destroys the machine."""
        self._require(12, job, self.out.get(job.node) is job, "it has not cordoned the node")
        self._judge(job, was_out_already)
        host = self.truth.hosts[job.node]
        if host.has_member:
            voters = [each for each in self.truth.hosts.values() if each.has_member]
            others = sum(each.is_up for each in voters if each is not host)
            self._require(1, job, 2 * (others + host.is_up) > len(voters), "there is no quorum")
            remaining = len(voters) - (job.work == "remove")
            self._require(1, job, 2 * others > remaining, "it costs quorum")
        if job.work == "reboot":
            self.reboots[job] = host.boots

    def goes_on_with(self, job):
        """It has taken up a node that an earlier operation left out."""
        if earlier := self.out.get(job.node):
            self.out[job.node], boots = job, self.reboots.get(earlier)
            if boots is not None and self.truth.hosts[job.node].boots > boots:
                self.reboots[job] = boots  # Its plan has said that it only goes on.

    def returns(self, job):
        self.out.pop(job.node, None)

    def batch_succeeds(self, batch, planned):
        done = {job.node for job in self.reboots if job.parent and job.parent.name == batch.name}
        if missed := set(planned) - done:
            raise BrokenPromise(f"promise 18: {batch.name} succeeded without {sorted(missed)}")

    def _judge(self, job, is_out_already):
        truth, host, parent = self.truth, self.truth.hosts[job.node], job.parent
        self._require(17, job, not (job.own.is_paused or job.own.is_aborted), "it was stopped")
        self._require(17, job, not (parent and parent.is_aborted), "its parent was aborted")
        self._require(17, job, not (job.is_repair and host.is_up), "the node is well again")
        if truth.approval:
            owner = parent if parent and truth.approval == "Operation" else job.own
            self._require(15, job, owner.terms in owner.approved, "nobody has approved it")
        must_last = timedelta(seconds=15 if host.since <= job.admitted else 300)
        is_dead = not host.is_up and truth.now - host.since >= must_last
        if not (job.is_repair or (job.work == "remove" and is_dead)):
            is_open = not truth.has_window or truth.now.minute < WINDOW_MINUTES
            self._require(15, job, is_open and not truth.is_frozen, "no window is open")
            self._require(15, job, truth.gate_is_open, "the gate is closed")
        if host.is_up and not is_out_already:
            self._judge_availability(job, host)

    def _judge_availability(self, job, host):
        hosts = [each for each in self.truth.hosts.values() if each is not host]
        lacking = [each for each in hosts if not each.is_up or each.is_cordoned]
        if job.parent and job.parent.name == f"group/{host.pool}":
            own = [h for h in hosts if h.pool == host.pool and not h.is_joining]
            left = [h for h in own if h not in lacking]
            self._require(8, job, len(left) >= job.parent.must_keep, "its group lacks machines")
        if host.pool == "cp":
            live = [h for h in lacking if h.pool == "cp" and h.is_up and h.name in self.out]
            self._require(12, job, not live or host.is_cordoned, "another is out")
            return
        have_one_out = [
            each.parent for each in self.out.values() if each is not job and each.own.is_open
        ]
        is_in_batch = job.parent in self.batches
        for batch in self.batches:
            is_rival = is_in_batch and not batch.is_paused
            if batch.is_open and (batch is job.parent or batch in have_one_out or is_rival):
                out = [each.name for each in lacking if each.pool != "cp"]
                self._require(17, job, len(out) < batch.limit, f"{batch.name} has {out} out")

    def _require(self, promise, job, holds, why="another operation has the node"):
        if not holds:
            raise BrokenPromise(f"promise {promise}: {job.work} of {job.node}, although {why}")
