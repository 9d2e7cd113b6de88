import pytest

from offramp.model.group import NodeGroup
from offramp.model.names import FINALIZER, OUTDATED_TAINT
from offramp.model.node import RemovalRequest
from offramp.model.rollout import GroupRecord, Leaving
from offramp.rules.group.inventory import confirmation, take_inventory
from offramp.rules.group.node_changes import node_changes
from offramp.rules.topology import Topology
from tests.rules.clusters import NEW, NOW, worker_node, worker_spec

GUARDED = {"deletion": {"onNodeDelete": True}}
BOTH = {"finalizers": (FINALIZER,), "taints": (OUTDATED_TAINT,)}
ON, OFF, AS_IT_IS = [True], [False], []


def changes(marks):
    return [on for _, on in marks.finalizers], [on for _, on in marks.taints]


def due(node, spec, uid="uid-g", confirmed=True, **recorded):
    group = NodeGroup(name="g", uid=uid, spec=worker_spec(1, **spec))
    seen = confirmation(group.spec, [node]) if confirmed else None
    record = GroupRecord(name="g", confirmation=seen, **recorded)
    inventory = take_inventory(group, record, Topology([node]), (), True, NOW)
    return changes(node_changes(group, inventory, inventory.record, [node], {node.uid}))


@pytest.mark.parametrize(
    ("facts", "spec", "finalizer", "taint"),
    [
        ({}, {}, AS_IT_IS, AS_IT_IS),
        ({}, GUARDED, ON, AS_IT_IS),
        ({"deletion_timestamp": NOW}, GUARDED, AS_IT_IS, AS_IT_IS),
        ({}, {"version": NEW}, AS_IT_IS, ON),
        (BOTH, GUARDED | {"version": NEW}, AS_IT_IS, AS_IT_IS),
        (BOTH, {}, OFF, OFF),
        (BOTH | {"labels": {}}, GUARDED | {"version": NEW}, OFF, OFF),
    ],
)
def test_marks_follow_the_spec(facts, spec, finalizer, taint):
    assert due(worker_node(1, **facts), spec) == (finalizer, taint)


def test_nothing_is_tainted_while_the_group_waits_for_a_person():
    assert due(worker_node(1), {"version": NEW}, confirmed=False) == (AS_IT_IS, AS_IT_IS)


def test_no_finalizer_goes_on_without_an_object_whose_controller_would_take_it_off():
    assert due(worker_node(1), GUARDED, uid="") == (AS_IT_IS, AS_IT_IS)


def test_a_victims_marks_are_left_to_its_removal():
    leaving = {"uid-w-1": Leaving(request=RemovalRequest(cluster="c", target="w-1"))}
    assert due(worker_node(1, **BOTH), {}, leaving=leaving) == (AS_IT_IS, AS_IT_IS)


@pytest.mark.parametrize(
    ("group", "were_ours", "both"),
    [
        (None, {"uid-w-1"}, OFF),
        (None, (), AS_IT_IS),
        (NodeGroup(name="g", uid="uid-g", fault="unreadable"), {"uid-w-1"}, AS_IT_IS),
        (NodeGroup(name="g", uid="uid-g", spec=worker_spec(**GUARDED)), {"uid-w-1"}, AS_IT_IS),
    ],
)
def test_a_deleted_group_frees_its_own_nodes_and_an_invalid_one_none(group, were_ours, both):
    marks = node_changes(group, None, GroupRecord(name="g"), [worker_node(1, **BOTH)], were_ours)
    assert changes(marks) == (both, both)
