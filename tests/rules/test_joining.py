from dataclasses import replace

import pytest

from offramp.model.errors import Refused
from offramp.model.removal import Machine
from offramp.model.rollout import AdditionRequest
from offramp.rules.joining import member_added, why_join_failed, why_not_joined
from tests.rules.clusters import NEW, OLD, control_node, etcd, stacked, static_pods

BEFORE = ["e1", "e2"]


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
    request = AdditionRequest(
        cluster="c",
        group="g",
        operation_id="o",
        machine=Machine(node="cp-3", version=NEW),
        provider="cloud",
        exact_version=exact,
        min_ready=0,
        join_timeout=0,
    )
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
