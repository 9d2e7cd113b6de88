from dataclasses import replace
from datetime import timedelta

import pytest

from offramp.model.errors import Refused
from offramp.model.node import Machine
from offramp.model.rollout import AdditionRequest, GroupRecord, Joining, RecordedNode
from offramp.rules.node.joining import (
    member_added,
    rollback_victim,
    why_join_failed,
    why_not_joined,
)
from tests.rules.clusters import (
    NEW,
    NOW,
    OLD,
    control_node,
    etcd,
    stacked,
    static_pods,
    worker_node,
)

BEFORE = ["e1", "e2"]
REQUEST = AdditionRequest(
    cluster="c",
    group="g",
    operation_id="o",
    machine=Machine(node="cp-3", version=NEW),
    provider="cloud",
    min_ready=0,
    join_timeout=0,
)


@pytest.mark.parametrize(
    ("facts", "exact", "why"),
    [
        ({"version": NEW, "provider_id": "vm://3"}, True, None),
        ({"version": f"{NEW}+k0s"}, True, None),
        ({"version": ""}, True, None),
        ({"version": OLD}, False, None),
        ({"version": OLD}, True, "cp-3 came up as v1.33.5, not v1.34.3"),
        ({"provider_id": "vm://9"}, False, "Node cp-3 is another machine, vm://9"),
    ],
)
def test_a_join_fails_if_the_node_is_not_what_was_asked_for(facts, exact, why):
    request = REQUEST.but(exact_version=exact)
    assert why_join_failed(request, "vm://3", control_node(3, **facts)) == why


@pytest.mark.parametrize(
    ("topology", "why"),
    [
        (stacked("hhh"), None),
        (stacked(etcd=etcd("hh")), "cp-3 has no etcd member yet"),
        (stacked("hhl"), "cp-3's etcd member is a learner"),
        (stacked("hhu"), "cp-3's etcd member has not started"),
        (stacked("hhd"), "cp-3's etcd member does not answer"),
        (
            stacked(static_pods=static_pods([control_node(3)], [("kube-apiserver", "cp-3")])),
            "cp-3's kube-apiserver is not Ready",
        ),
    ],
)
def test_a_ready_control_plane_node_has_joined_only_as_a_healthy_voter(topology, why):
    assert why_not_joined(control_node(3), topology, stacked=True) == why


def test_without_a_member_of_its_own_a_node_need_only_be_ready():
    node = control_node(3)
    assert why_not_joined(node, None, stacked=False) is None
    assert why_not_joined(node, stacked(etcd=None), stacked=False) is None
    assert why_not_joined(replace(node, ready=False), None, False) == "Node cp-3 is not Ready"


@pytest.mark.parametrize(
    ("name", "states", "found"),
    [
        ("cp-3", "hhl", "e3"),
        ("cp-3", "hhu", "e3"),
        ("cp-3", "hh", None),
        ("cp-3", "hu", None),
        ("cp-2", "hh", None),
        ("cp-9", "hhh", None),
    ],
)
def test_a_failed_join_answers_only_for_a_member_that_it_added(name, states, found):
    added = member_added(name, BEFORE, stacked("hh", etcd=etcd(states)))
    assert (added and added.id) == found


def test_two_members_that_could_be_the_joins_are_both_left_alone():
    with pytest.raises(Refused, match=r"several etcd members have appeared .*: e3, e4"):
        member_added("cp-3", BEFORE, stacked("hh", etcd=etcd("hhuu")))


@pytest.mark.parametrize(
    ("said", "age", "in_a_group", "left"),
    [
        ({"node": "w-1", "provider_id": "vm://w"}, 0, False, ("w-1", True, "vm://w")),
        ({"node": "w-1", "provider_id": "vm://w"}, 3600, False, ("cp-3", False, "")),
        ({"node": "w-1", "provider_id": "vm://w"}, 0, True, ("cp-3", False, "")),
        ({"node": "w-1", "provider_id": "vm://new"}, 0, False, ("cp-3", False, "vm://new")),
        ({"node": "w-9", "provider_id": "vm://w"}, 0, False, ("w-9", False, "")),
        ({"node": "w-9", "provider_id": "vm://new"}, 0, False, ("w-9", False, "vm://new")),
    ],
)
def test_a_rollback_takes_nothing_that_is_another_machines(said, age, in_a_group, left):
    node = replace(worker_node(1), provider_id="vm://w", created=NOW - timedelta(seconds=age))
    groups = [
        GroupRecord(name="other", nodes={node.uid: RecordedNode(name="w-1", template_hash="")})
    ] * in_a_group
    joining = Joining(request=REQUEST, decided_at=NOW, **said)
    victim = rollback_victim(joining, stacked("hh", workers=[node]), groups)
    assert (victim.target, victim.node_uid == node.uid, victim.machine.provider_id) == left


@pytest.mark.parametrize(
    ("operation", "asked_for", "claimed", "target"),
    [
        ("o", "w-1", True, "w-1"),
        ("another", "w-1", False, "cp-3"),
        ("another", "w-9", True, "cp-3"),
        ("another", "w-9", False, "w-1"),
    ],
)
def test_a_rollback_takes_no_node_of_another_join(operation, asked_for, claimed, target):
    node = replace(worker_node(1), created=NOW)
    request = REQUEST.but(operation_id=operation, machine=Machine(node=asked_for))
    other = Joining(request=request, node="w-1", node_uid=node.uid if claimed else None)
    groups = [GroupRecord(name="g", joining={asked_for: other})]
    joining = Joining(request=REQUEST, decided_at=NOW, node="w-1")
    assert rollback_victim(joining, stacked("hh", workers=[node]), groups).target == target


@pytest.mark.parametrize("template_bytes", [0, 10_000, 150_000])
def test_a_groups_record_never_outgrows_an_annotation_and_always_takes_one(template_bytes):
    request = REQUEST.but(template={"userData": "x" * template_bytes})
    record = GroupRecord(name="g")
    while room := record.room_for(request.template):
        for number in range(len(record.joining), len(record.joining) + room):
            record.joining[f"g-{number}"] = Joining(request=request, node=f"g-{number}")
    assert record.joining and len(record.model_dump_json(exclude_none=True)) < 256 * 1024
