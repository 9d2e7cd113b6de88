"""Thousands of seeded sequences of failures, repaired by the real rules.

The world does whatever is decided, and judges it by its own facts.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import pytest

from offramp.model.etcd import EtcdView
from offramp.model.group import Repair, RepairStep
from offramp.model.kubernetes import Node
from offramp.model.repair import Attempt, RepairMemory
from offramp.rules.repair.decision import RepairFacts, decide_repair
from offramp.rules.topology import Topology
from tests.rules.clusters import DEAD, NOW, control_node, member, worker_node
from tests.rules.test_repair import claim_on

REBOOT, REPLACE = RepairStep
TICK, TROUBLED_TICKS, CALM_TICKS = timedelta(minutes=1), 20, 90
CURES = ("time", "time", "reboot", "replacement")


@dataclass
class Host:
    number: int
    node: Node
    fault: str = ""
    """`kubelet`, `member` or `both`."""
    cure: str = ""
    since: datetime = NOW
    step: RepairStep | None = None
    is_touched: bool = False

    @property
    def votes(self):
        return self.fault not in ("member", "both")


class World:
    def __init__(self, seed, is_control_plane):
        self.random = chance = random.Random(seed)
        self.is_control_plane, self.now, self.watched_since = is_control_plane, NOW, NOW
        self.most = chance.choice([1, 2, 3])
        spec = {"after": "2m", "rebootTimeout": "3m", "maxUnhealthy": self.most}
        self.repair, self.memory = Repair.model_validate(spec), RepairMemory()
        self.has_bad_image, self.joining = chance.random() < 0.2, 0
        self.hosts, self.made, self.done, self.blockers = [], 0, Counter(), []
        self.size = chance.choice([1, 2, 3, 3, 5] if is_control_plane else [1, 4, 6])
        for _ in range(self.size):
            self.make(NOW - 60 * TICK)

    def make(self, created):
        self.made += 1
        node = (control_node if self.is_control_plane else worker_node)(self.made, created=created)
        self.hosts.append(Host(self.made, node))
        return self.hosts[-1]

    def fail(self, host, cure):
        faults = ["kubelet", "member", "both"] if self.is_control_plane else ["kubelet"]
        if not host.fault:
            host.fault, host.cure, host.since = self.random.choice(faults), cure, self.now

    def go_wrong(self):
        roll, host = self.random.random(), self.random.choice(self.hosts or [None])
        if host and roll < 0.15:
            self.fail(host, self.random.choice(CURES))
        elif roll < 0.18:
            for each in self.hosts:
                self.fail(each, "time")
        elif roll < 0.22:
            self.watched_since = self.now
        elif host and roll < 0.23 and not host.step:
            host.node = replace(host.node, cordoned=True)

    def tick(self):
        self.now += TICK
        if self.joining and self.random.random() < 0.6:
            self.joining -= 1
            host = self.make(self.now)
            if self.has_bad_image:
                self.fail(host, "replacement")
        for host in list(self.hosts):
            if host.step is REPLACE:
                self.hosts.remove(host)
                self.joining += 1
            elif (
                host.cure in ("time", "reboot" if host.step else "time")
                and self.random.random() < 0.6
            ):
                host.fault = host.cure = ""
            host.is_touched = bool(host.step)
            if not host.fault:
                host.step, host.is_touched = None, False

    def facts(self):
        nodes = [
            replace(h.node, ready=h.fault in ("", "member"), ready_since=h.since)
            for h in self.hosts
        ]
        voters = [member(h.number, **({} if h.votes else DEAD)) for h in self.hosts]
        members = {each.name: each for each in voters} if self.is_control_plane else {}
        return RepairFacts(
            "g",
            self.repair,
            nodes,
            Topology(nodes, etcd=EtcdView(tuple(voters)) if members else None),
            self.now,
            self.watched_since,
            members,
            {h.node.name: claim_on(h.node, True, self.began) for h in self.hosts if h.is_touched},
            running={h.node.uid: h.step for h in self.hosts if h.step},
            is_busy=bool(self.joining),
        )

    def decide(self):
        decision = decide_repair(self.facts(), self.memory)
        self.memory, self.blockers = decision.memory, decision.blockers
        if decision.start:
            step, node, _ = decision.start
            (host,) = [each for each in self.hosts if each.node.uid == node.uid]
            self.judge(step, host)
            host.step, self.began = step, self.now
            self.done[step] += 1
            attempt = Attempt(step=step, node=node.name, node_uid=node.uid, at=self.now)
            self.memory.attempts.append(attempt)

    def judge(self, step, host):
        others = [each for each in self.hosts if each is not host]
        assert host.fault and not host.node.cordoned
        assert sum(bool(each.fault) for each in self.hosts) <= self.most, "it acted in a storm"
        assert not self.joining and not any(e.step and e.since > self.began for e in others)
        if self.is_control_plane:
            left = sum(each.votes for each in others)
            assert 2 * (left + host.votes) > len(self.hosts), "it acted without quorum"
            assert 2 * left > len(others) + (step is REBOOT), "it cost quorum"

    def is_settled(self):
        return not self.joining and not any(host.fault or host.step for host in self.hosts)


@pytest.mark.parametrize("is_control_plane", [False, True])
def test_repair_keeps_quorum_waits_out_storms_and_ends(is_control_plane):
    seen = Counter()
    for seed in range(1000):
        world = World(seed, is_control_plane)
        for _ in range(TROUBLED_TICKS):
            world.go_wrong()
            world.decide()
            world.tick()
        quiet = 0
        for _ in range(CALM_TICKS):
            before = world.done.total()
            world.decide()
            world.tick()
            quiet = quiet + 1 if world.done.total() == before else 0
            if world.is_settled() or (quiet > 10 and all(h.cure != "time" for h in world.hosts)):
                break
        else:
            pytest.fail(f"repair did not end with seed {seed}")
        ailing = [host for host in world.hosts if host.fault and not host.node.cordoned]
        assert not ailing or world.blockers, f"it is silent with seed {seed}"
        assert world.done[REPLACE] <= world.size, f"it used up machines with seed {seed}"
        seen.update([*world.done, *(blocker.name for blocker in world.blockers)])
    wanted = {REBOOT, REPLACE, "RepairStopped", "TooManyUnhealthy"}
    assert wanted | ({"NoQuorum"} if is_control_plane else set()) <= seen.keys()
