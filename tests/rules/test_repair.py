"""Which unhealthy Node is repaired, when, and how."""

from dataclasses import replace
from datetime import timedelta

import pytest

from offramp.model.claim import Claim
from offramp.model.group import Repair, RepairStep
from offramp.model.kubernetes import LONG_AGO
from offramp.model.maintenance import MaintenanceState, Work
from offramp.model.names import CLUSTER_API_MACHINE, OUT_OF_SERVICE_TAINT
from offramp.model.node import Machine, Victim
from offramp.model.repair import Attempt, RepairMemory
from offramp.rules.repair.decision import RepairFacts, decide_repair, forecast_repair
from offramp.rules.topology import Topology
from tests.rules.clusters import NOW, ago, stacked, worker_node

REBOOT, REPLACE = RepairStep
DEADLOCK = {"conditions": [{"type": "KernelDeadlock"}]}


def down(number, seconds=600, **changes):
    return worker_node(number, ready=False, ready_since=ago(seconds), **changes)


def facts(*ailing, size=6, others=(), spec=None, **changes):
    nodes = [*ailing, *map(worker_node, range(50, 50 + size - len(ailing)))]
    repair = Repair.model_validate(spec or {})
    return replace(
        RepairFacts("pool", repair, nodes, Topology([*nodes, *others]), NOW, LONG_AGO), **changes
    )


def control_plane(states, **spec):
    topology = stacked(states)
    members = {member.name: member for member in topology.etcd.members}
    seen = RepairFacts(
        "cp", Repair.model_validate(spec), topology.nodes, topology, ago(600), LONG_AGO, members
    )
    return decide_repair(replace(seen, now=NOW), decide_repair(seen, RepairMemory()).memory)


def claim_on(node, is_repair, out_since=None, run="run"):
    return Claim(
        purpose="maintenance",
        operation_id="op",
        run=run,
        victim=Victim(
            name=node.name, target=node.name, node_uid=node.uid, machine=Machine(node=node.name)
        ),
        is_repair=is_repair,
        maintenance=MaintenanceState(work=Work(action="reboot"), out_since=out_since),
    )


def tried(*steps, node="w-1", seconds=900):
    return RepairMemory(
        attempts=[
            Attempt(step=s, node=node, node_uid=f"uid-{node}", at=ago(seconds)) for s in steps
        ]
    )


def outcome(decision):
    if decision.start:
        return f"{decision.start[0]} {decision.start[1].name}"
    return decision.blockers[0].name if decision.blockers else "nothing"


def deadlocked(number, seconds, status="True"):
    return worker_node(number, conditions=(("KernelDeadlock", status, ago(seconds)),))


@pytest.mark.parametrize(
    ("seen", "memory", "expected"),
    [
        (facts(), tried(), "nothing"),
        (facts(down(1, 299)), tried(), "Unhealthy"),
        (facts(down(1, 300)), tried(), "Reboot w-1"),
        (facts(down(1), watched_since=ago(10)), tried(), "Unhealthy"),
        (facts(deadlocked(1, 60)), tried(), "nothing"),
        (facts(deadlocked(1, 59), spec=DEADLOCK), tried(), "Unhealthy"),
        (facts(deadlocked(1, 60), spec=DEADLOCK), tried(), "Reboot w-1"),
        (facts(deadlocked(1, 60, "False"), spec=DEADLOCK), tried(), "nothing"),
        (facts(down(1)), tried(REBOOT, seconds=599), "nothing"),
        (facts(down(1)), tried(REBOOT), "Replace w-1"),
        (facts(down(1), spec={"steps": ["Reboot"]}), tried(REBOOT), "RepairStopped"),
        (facts(down(1), spec={"steps": ["Replace"]}), tried(), "Replace w-1"),
        (facts(down(1), possible=[REPLACE]), tried(), "Replace w-1"),
        (facts(down(1), possible=[]), tried(), "RepairStopped"),
        (facts(down(1), is_busy=True), tried(), "nothing"),
        (facts(down(1), size=1), tried(), "Reboot w-1"),
        (facts(down(1), spec={"maxUnhealthy": 0}), tried(), "TooManyUnhealthy"),
        (facts(down(1), down(2)), tried(), "TooManyUnhealthy"),
        (facts(down(1), down(2), size=7), tried(), "Reboot w-1"),
        (facts(down(1), others=[down(2), down(3)]), tried(), "TooManyUnhealthy"),
        (facts(down(1), others=[down(2), down(3)], expected_down=["w-2"]), tried(), "Reboot w-1"),
        # A machine that was made after a replacement may have the same bad image.
        (facts(down(2, created=ago(800))), tried(REPLACE), "Reboot w-2"),
        (
            facts(down(2, created=ago(800)), spec={"steps": ["Replace"]}),
            tried(REPLACE),
            "RepairStopped",
        ),
        (facts(down(2), spec={"steps": ["Replace"]}), tried(REPLACE), "Replace w-2"),
    ],
)
def test_what_is_repaired(seen, memory, expected):
    assert outcome(decide_repair(seen, memory)) == expected


@pytest.mark.parametrize(
    ("marks", "why"),
    [
        ({"cordoned": True}, "somebody has cordoned it"),
        ({"taints": (OUT_OF_SERVICE_TAINT,)}, f"it is marked {OUT_OF_SERVICE_TAINT}"),
        ({"annotations": {CLUSTER_API_MACHINE: "m"}}, f"it is marked {CLUSTER_API_MACHINE}"),
        ({"taints": ("medik8s.io/remediation",)}, "medik8s is working on it"),
        ({"taints": ("remediation.medik8s.io/self-node-remediation",)}, "medik8s is working on it"),
        (
            {"taints": ("remediation.medik8s.io/fence-agents-remediation",)},
            "medik8s is working on it",
        ),
    ],
)
def test_what_belongs_to_somebody_else_is_left_alone(marks, why):
    seen = facts(down(1, **marks))
    assert outcome(decide_repair(seen, tried())) == "nothing"
    assert list(forecast_repair(seen, tried())) == [f"repair leaves w-1 alone, as {why}"]


def test_nodes_in_maintenance_are_neither_repaired_nor_a_storm():
    out = [down(1, cordoned=True), down(2, cordoned=True)]
    seen = facts(*out, down(3), maintenances={n.name: claim_on(n, False) for n in out})
    assert outcome(decide_repair(seen, tried())) == "Reboot w-3"


def test_a_faulty_detector_that_marks_every_node_costs_none_of_them():
    nodes = [deadlocked(number, 600) for number in range(1, 7)]
    storm = decide_repair(facts(*nodes, spec=DEADLOCK, running={"uid-w-1": REBOOT}), tried())
    assert (outcome(storm), storm.unwanted) == ("TooManyUnhealthy", ["uid-w-1"])

    last = facts(nodes[0], spec=DEADLOCK)
    calm = decide_repair(last, storm.memory)
    later = [replace(last, now=NOW + timedelta(seconds=each)) for each in (299, 300)]
    outcomes = [outcome(decide_repair(each, calm.memory)) for each in later]
    assert outcomes == ["AfterStorm", "Reboot w-1"]


def test_one_node_is_repaired_at_a_time():
    seen = facts(down(1), down(2), size=9, running={"uid-w-2": REBOOT})
    assert outcome(decide_repair(seen, tried(REBOOT, node="w-2", seconds=1))) == "nothing"


def test_a_node_that_its_reboot_has_cured_is_not_replaced_however_late_it_returns():
    node = worker_node(1, cordoned=True)
    claims = {node.name: claim_on(node, True, out_since=ago(3600), run="")}
    decision = decide_repair(facts(node, maintenances=claims), tried(REBOOT, seconds=3600))
    assert (decision.start, decision.put_back) == (None, node)
    replacing = decide_repair(facts(node, running={node.uid: REPLACE}), tried(REBOOT, REPLACE))
    assert replacing.unwanted == [node.uid]


@pytest.mark.parametrize(("seconds_down", "repaired_at_flap"), [(240, 3), (60, 5), (1, 20)])
def test_a_node_that_flaps_is_repaired_only_when_that_has_added_up(seconds_down, repaired_at_flap):
    memory, now, flaps, decision = RepairMemory(), NOW, 0, None
    while not (decision and decision.start):
        flaps += 1
        node = worker_node(1, ready=False, ready_since=now)
        now += timedelta(seconds=seconds_down)
        decision = decide_repair(facts(node, now=now), memory)
        memory = decide_repair(facts(worker_node(1), now=now), decision.memory).memory
        now += timedelta(seconds=100)
    assert flaps == repaired_at_flap


@pytest.mark.parametrize(
    ("states", "spec", "expected"),
    [
        ("hhh", {}, "nothing"),
        ("hdh", {}, "Reboot cp-2"),
        ("aaa", {}, "nothing"),
        ("ddh", {"maxUnhealthy": "100%"}, "NoQuorum"),
        ("hdhdh", {}, "TooManyUnhealthy"),
        ("hdhdh", {"maxUnhealthy": 2}, "Reboot cp-2"),
    ],
)
def test_a_member_that_fails_under_a_ready_node(states, spec, expected):
    assert outcome(control_plane(states, **spec)) == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"after": "0s"}, "above zero"), ({"steps": ["Replace", "Reboot"]}, "steps can be")],
)
def test_a_spec_that_would_act_at_once_or_backwards_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        Repair.model_validate(spec)
