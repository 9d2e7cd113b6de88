import pytest

from offramp.model.blocker import Blocker
from offramp.model.config import Config
from offramp.model.errors import RetryableError
from offramp.model.group import NodeGroup
from offramp.model.kubernetes import Role
from offramp.model.names import CLUSTER_API_MACHINE, FINALIZER
from offramp.model.node import Machine, Victim
from offramp.model.rollout import GroupRecord, Joining
from offramp.rules.group.conditions import group_status
from offramp.rules.group.inventory import confirmation, group_of, take_inventory
from offramp.rules.group.validation import why_group_is_invalid
from offramp.rules.topology import Topology
from tests.rules.clusters import (
    FACTS,
    NEW,
    NOW,
    OLD,
    ago,
    control_node,
    control_spec,
    etcd,
    stacked,
    static_pods,
    worker_node,
    worker_spec,
)
from tests.rules.test_joining import REQUEST

CLUSTER = stacked(workers=[worker_node(1)])
GUARDED = {"deletion": {"onNodeDelete": True}}


def group(spec, name="g"):
    return NodeGroup(name=name, spec=spec, uid="uid-g", generation=7)


def pool(size, *more):
    return Topology([*(worker_node(n) for n in range(1, size + 1)), *more])


def inventory(spec, topology, record=None, removals=()):
    return take_inventory(
        group(spec), record or GroupRecord(name="g"), topology, removals, True, NOW
    )


def resumed(spec, topology, record=None):
    seen = confirmation(spec, topology.nodes)
    return (record or GroupRecord(name="g")).but(confirmation=seen, stopped="")


def hold(taken):
    return taken.blocker and (taken.blocker.name, taken.blocker.message)


def awaits(cause, size, replicas, outdated=0):
    return "AwaitingConfirmation", (
        f"{cause}; meeting the spec would take it from {size} to {replicas} machines, "
        f"and {outdated} outdated would go"
    )


THREE = inventory(worker_spec(), pool(3)).record
CONTROL = inventory(control_spec(), stacked()).record


def test_nodes_are_adopted_as_they_are_and_outdated_only_by_a_later_template():
    adopted = inventory(worker_spec(template={"cpus": 2}), pool(3))
    assert adopted.state.at_rest and adopted.blocker is None
    edited = inventory(worker_spec(template={"cpus": 4}), pool(3), adopted.record)
    assert [machine.outdated for machine in edited.state.machines] == [
        "made from an older template"
    ] * 3
    assert edited.blocker is None


@pytest.mark.parametrize(
    "edit",
    [
        {"deletion": {"drainTimeout": "1m"}},
        {"rollout": {"maxSurge": 2}},
        {"zones": ["a"]},
        {"provider": "cloud"},
        {"version": f"{OLD}+k3s1"},
    ],
)
def test_other_edits_outdate_nothing(edit):
    assert inventory(worker_spec(**edit), pool(3), THREE).state.at_rest


@pytest.mark.parametrize(
    ("spec", "topology", "record", "expected"),
    [
        (worker_spec(), pool(5), None, awaits("the group has just adopted 5 Nodes", 5, 3)),
        (
            worker_spec(version=NEW),
            pool(3),
            None,
            awaits("the group has just adopted 3 Nodes", 3, 3, outdated=3),
        ),
        (worker_spec(), pool(0), None, awaits("the selector pool=general matches no Node", 0, 3)),
        (
            worker_spec(2),
            pool(3),
            THREE.but(object_uid="an-earlier-group"),
            awaits("the group has just adopted 3 Nodes", 3, 2),
        ),
        (
            worker_spec(selector={"matchExpressions": [{"key": "pool", "operator": "Exists"}]}),
            pool(3, worker_node(4, labels={"pool": "gpu"})),
            THREE,
            awaits("the selector was edited, and now matches 4 Nodes", 4, 3),
        ),
        (worker_spec(), pool(4), THREE, awaits("w-4 joined from outside", 4, 3)),
        (
            worker_spec(),
            pool(2, worker_node(3, labels={})),
            THREE,
            awaits("w-3 no longer matches the selector", 2, 3),
        ),
        (worker_spec(5), pool(3), THREE, None),
        (worker_spec(4), pool(4), THREE, None),
        (worker_spec(), pool(2), THREE, None),
    ],
)
def test_a_change_that_nobody_asked_for_waits_for_resume(spec, topology, record, expected):
    first = inventory(spec, topology, record)
    assert hold(first) == expected
    assert hold(inventory(spec, topology, first.record)) == expected
    assert inventory(spec, topology, resumed(spec, topology, first.record)).blocker is None


def test_a_confirmation_covers_only_what_could_be_seen_when_it_was_given():
    record = resumed(worker_spec(), pool(4))
    assert hold(inventory(worker_spec(), pool(5), record)) == awaits(
        "w-5 joined from outside", 5, 3
    )
    elsewhere = worker_spec(selector={"matchLabels": {"pool": "gpu"}})
    assert inventory(elsewhere, pool(4), record).blocker.name == "AwaitingConfirmation"


def deleting(size, deleted, seconds_ago=60):
    gone = {"deletion_timestamp": ago(seconds_ago), "finalizers": (FINALIZER,)}
    return Topology([worker_node(n, **gone if n <= deleted else {}) for n in range(1, size + 1)])


@pytest.mark.parametrize(
    ("size", "deleted", "seconds_ago", "name"),
    [
        (1, 1, 60, None),
        (6, 2, 60, None),
        (6, 1, 1, "Settling"),
        (5, 2, 60, "MassDeletion"),
        (3, 3, 1, "MassDeletion"),
    ],
)
def test_deleting_over_a_third_of_a_group_waits_for_resume(size, deleted, seconds_ago, name):
    spec, topology = worker_spec(size, **GUARDED), deleting(size, deleted, seconds_ago)
    taken = inventory(spec, topology, inventory(spec, pool(size)).record)
    assert (taken.blocker and taken.blocker.name) == name
    assert sum(machine.node_deleted for machine in taken.state.machines) == deleted
    assert inventory(spec, topology, resumed(spec, topology, taken.record)).blocker is None


def test_a_deletion_after_the_confirmed_ones_needs_its_own_resume():
    spec = worker_spec(**GUARDED)
    record = inventory(spec, deleting(3, 2), resumed(spec, deleting(3, 2), THREE)).record
    assert hold(inventory(spec, deleting(3, 3), record)) == (
        "MassDeletion",
        "3 of 3 Nodes were deleted at once (w-1, w-2, w-3)",
    )


def test_a_dead_member_whose_node_has_vanished_is_remembered_until_it_leaves_etcd():
    taken = inventory(control_spec(), stacked("hh", etcd=etcd("hhd")), CONTROL)
    assert ([machine.member_id for machine in taken.state.lost], taken.blocker) == (["e3"], None)
    assert taken.record.nodes["uid-cp-3"].machine.node == "cp-3"
    assert "uid-cp-3" not in inventory(control_spec(), stacked("hh"), taken.record).record.nodes


def test_a_live_member_whose_node_has_vanished_is_neither_removed_nor_replaced():
    taken = inventory(control_spec(), stacked("hh", etcd=etcd("hhh")), CONTROL)
    assert hold(taken) == ("member/e3", "member/e3 is alive, but its Node is gone")
    assert not taken.state.lost


def test_a_member_is_not_forgotten_while_etcd_cannot_be_reached():
    blind = stacked("hh", etcd=None, etcd_error=RetryableError("etcd does not answer"))
    taken = inventory(control_spec(), blind, CONTROL)
    assert taken.blocker.message == "etcd does not answer"
    assert taken.record.nodes["uid-cp-3"].member_id == "e3"


def test_a_node_that_registers_again_is_the_same_machine():
    nodes = [control_node(1), control_node(2), control_node(3, uid="again")]
    taken = inventory(control_spec(), stacked("hhd", nodes=nodes), CONTROL)
    assert taken.state.at_rest and "uid-cp-3" not in taken.record.nodes


def test_a_node_that_registers_again_keeps_the_template_it_was_made_from():
    nodes = [control_node(1), control_node(2), control_node(3, uid="again")]
    taken = inventory(control_spec(template={"cpus": 8}), stacked(nodes=nodes), CONTROL)
    assert all(machine.outdated for machine in taken.state.machines)


@pytest.mark.parametrize(
    ("topology", "unhealthy", "dead"),
    [
        (stacked(), "", False),
        (stacked("dhh"), "its etcd member does not answer", True),
        (stacked(etcd=etcd("hhh").without("e1")), "its etcd member is gone", True),
        (stacked(nodes=[control_node(n, ready=False) for n in (1, 2, 3)]), "not Ready", False),
        (
            stacked(static_pods=static_pods([control_node(1)], [("kube-apiserver", "cp-1")])),
            "its kube-apiserver is not Ready",
            False,
        ),
    ],
)
def test_a_sick_machine_is_unavailable_but_not_replaced_for_that(topology, unhealthy, dead):
    state = inventory(control_spec(), topology, CONTROL).state
    first = state.machines[0]
    assert (first.unhealthy, first.member_is_dead, first.available) == (
        unhealthy,
        dead,
        not unhealthy,
    )
    assert state.at_rest


def test_a_removal_that_somebody_else_started_counts_towards_the_surplus():
    removals = [
        Victim(target="w-2", machine=Machine(node="w-2"), node_uid="uid-w-2"),
        Victim(target="stranger", machine=Machine(node="stranger"), node_uid="uid-stranger"),
    ]
    state = inventory(worker_spec(2), pool(3), THREE, removals).state
    assert (state.leaving, state.wants_change, state.at_rest) == (["w-2"], False, False)


@pytest.mark.parametrize(
    ("spec", "record", "expected"),
    [
        (worker_spec(2, paused=True), {}, ("Paused", "the group is paused")),
        (worker_spec(2), {"paused": True}, ("Paused", "the group is paused")),
        (worker_spec(2), {"stopped": "w-9 failed to join"}, ("Stopped", "w-9 failed to join")),
        (
            worker_spec(version=NEW),
            {},
            (
                "AwaitingControlPlane",
                "a v1.34.3 kubelet may not be newer than the v1.33.5 API server",
            ),
        ),
    ],
)
def test_a_group_that_may_not_act_says_why(spec, record, expected):
    assert hold(inventory(spec, pool(3, control_node(1)), THREE.but(**record))) == expected


OWNED = worker_node(1, annotations={CLUSTER_API_MACHINE: "m-1"})


@pytest.mark.parametrize(
    ("spec", "topology", "reason", "words"),
    [
        (None, CLUSTER, "InvalidSpec", ""),
        (worker_spec(provider="typo"), CLUSTER, "UnknownProvider", "which has: cloud"),
        (worker_spec(), stacked(workers=[OWNED]), "OwnedByClusterAPI", "change Machine m-1"),
        (control_spec(role="Worker"), CLUSTER, "WrongRole", "takes cp-1, cp-2, cp-3, not of role"),
        (worker_spec(role="ControlPlane"), CLUSTER, "WrongRole", "takes w-1, not of role"),
        (
            worker_spec(),
            pool(1, worker_node(2, labels={"pool": "general", "gpu": "yes"})),
            "Overlapping",
            "group gpus also selects w-2",
        ),
        (control_spec(0), CLUSTER, "InvalidReplicas", "at least one machine"),
        (control_spec(4), CLUSTER, "InvalidReplicas", "choose an odd number"),
        (control_spec(), pool(1), "NoNodesSelected", "matches no Node"),
        (control_spec(1, rollout={"maxSurge": 0}), CLUSTER, "InvalidRollout", "at least 3"),
        (
            control_spec(**GUARDED),
            stacked(distribution=FACTS["k3s"]),
            "InvalidDeletion",
            "switch onNodeDelete off",
        ),
        (control_spec(version="v1.35.0"), CLUSTER, "VersionSkew", "skips a minor version"),
        (worker_spec(version="v1.29.0"), CLUSTER, "VersionSkew", "too old"),
    ],
)
def test_an_invalid_group_is_given_its_reason(spec, topology, reason, words):
    others = [group(spec), group(worker_spec(selector={"matchLabels": {"gpu": "yes"}}), "gpus")]
    config = Config(providers={"cloud": {"type": "manual"}})
    finding = why_group_is_invalid(group(spec), others, topology, config)
    assert finding.name == reason and words in finding.message


@pytest.mark.parametrize(
    ("spec", "access"),
    [
        (control_spec(version=NEW, **GUARDED), "auto"),
        (control_spec(2), "external"),
        (worker_spec(0), "auto"),
        (worker_spec(version=NEW), "auto"),
    ],
)
def test_a_sound_group_is_valid(spec, access):
    config = Config(etcd={"access": access})
    assert why_group_is_invalid(group(spec), [group(spec)], CLUSTER, config) is None


def test_a_node_belongs_to_the_one_group_of_its_role_that_claims_it():
    node, ours = worker_node(1), group(worker_spec())
    assert group_of(node, Role.WORKER, [ours, group(control_spec(), "other")]) == ours
    assert group_of(node, Role.WORKER, [ours, group(worker_spec(), "other")]) is None
    assert group_of(node, Role.CONTROL_PLANE, [ours]) is None


@pytest.mark.parametrize(
    ("spec", "topology", "waits", "true", "reason", "message"),
    [
        (worker_spec(), pool(3), None, "Ready", "UpToDate", "3 machines, as the spec asks"),
        (worker_spec(5), pool(3), None, "Progressing", "RollingOut", "scale-up 3 → 5"),
        (
            worker_spec(),
            pool(2, worker_node(3, ready=False)),
            None,
            "",
            "NodesUnhealthy",
            "unhealthy: w-3",
        ),
        (
            worker_spec(5, paused=True),
            pool(3),
            None,
            "Blocked",
            "Paused",
            "the group is paused. Set spec.paused to false.",
        ),
        (worker_spec(2), pool(3), "child", "Progressing Blocked", "Waiting", "w-1 waits. Wait."),
    ],
)
def test_conditions_tell_kubectl_how_the_group_stands(spec, topology, waits, true, reason, message):
    taken = inventory(spec, topology, THREE)
    child = waits and Blocker(kind=waits, name="w-1", message="w-1 waits", remedy="Wait.")
    blockers = [blocker for blocker in (taken.blocker, child) if blocker]
    conditions = group_status(group(spec), topology.nodes, taken, blockers, NOW).conditions
    assert [each.type for each in conditions if each.status == "True"] == true.split()
    assert {(c.reason, c.message, c.observed_generation) for c in conditions} == {
        (reason, message, 7)
    }


def test_status_counts_only_the_groups_own_nodes():
    spec = worker_spec(version=NEW)
    topology = pool(2, worker_node(3, version=NEW, ready=False), control_node(1, version=NEW))
    status = group_status(group(spec), topology.nodes, inventory(spec, topology, THREE), [], NOW)
    assert (status.replicas, status.ready_replicas, status.updated_replicas) == (3, 2, 1)
    assert status.selector == "pool=general"


def test_an_invalid_spec_outranks_other_blockers_in_the_conditions():
    child = Blocker(kind="child", name="w-1", message="w-1 waits")
    invalid = Blocker(kind="spec", name="InvalidSpec", message="spec.role: is required")
    status = group_status(group(None), [], None, [child, invalid], NOW)
    assert [(c.status, c.reason) for c in status.conditions] == [
        ("False", "InvalidSpec"),
        ("False", "InvalidSpec"),
        ("True", "InvalidSpec"),
    ]


@pytest.mark.parametrize("being_removed", [False, True])
def test_a_node_stays_in_the_fleet_when_a_provider_claims_to_have_made_it(being_removed):
    spec, topology, node = worker_spec(replicas=2), pool(1), worker_node(1)
    before = inventory(spec, topology, resumed(spec, topology)).record
    claim = Joining(request=REQUEST, node=node.name, created=True)
    victim = Victim(target=node.name, machine=Machine(node=node.name), node_uid=node.uid)
    taken = inventory(spec, topology, before.but(joining={"new": claim}), [victim] * being_removed)
    assert (taken.record.nodes, taken.blocker) == (before.nodes, None)
    assert taken.state.leaving == [node.name] * being_removed
