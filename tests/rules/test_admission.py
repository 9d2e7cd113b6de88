from dataclasses import replace

import pytest

from offramp.model.errors import BadInput, Refused, RetryableError
from offramp.model.etcd import EtcdView
from offramp.model.kubernetes import Pod, Role, StaticPod
from offramp.model.names import CLUSTER_API_MACHINE, Target
from offramp.model.node import Expected, RemovalRequest
from offramp.rules.node.admission import (
    identify,
    why_control_plane_needs,
    why_it_hosts_offramp,
    why_not_as_planned,
    why_not_ours,
    why_not_this_worker,
    why_refused_outright,
)
from offramp.rules.topology import Topology
from tests.rules.clusters import (
    DEAD,
    FACTS,
    control_node,
    etcd,
    member,
    stacked,
    static_pods,
    worker_node,
)

CLUSTER = stacked(workers=[worker_node(1)])
UNREACHABLE = replace(CLUSTER, etcd=None, etcd_error=RetryableError("etcd does not answer"))
EXTERNAL = replace(CLUSTER, etcd=None)
WITH_A_STRAY = replace(CLUSTER, etcd=etcd("hhhd"))
UNPROBED = EtcdView((member(2), member(3)), probed=False)


def victim(target, topology=CLUSTER):
    return identify(Target.parse(target), topology)


def cause(refusal):
    return refusal and refusal.cause


@pytest.mark.parametrize(
    ("target", "pinned"),
    [
        ("cp-1", ("cp-1", "uid-cp-1", "e1", Role.CONTROL_PLANE)),
        ("member/e2", ("cp-2", "uid-cp-2", "e2", Role.CONTROL_PLANE)),
        ("member/e4", ("member/e4", None, "e4", Role.CONTROL_PLANE)),
        ("w-1", ("w-1", "uid-w-1", None, Role.WORKER)),
    ],
)
def test_a_target_is_pinned_to_its_node_and_its_member(target, pinned):
    found = victim(target, WITH_A_STRAY)
    assert (found.target, found.node_uid, found.member_id, found.machine.role) == pinned


@pytest.mark.parametrize(
    "sign",
    [
        {"static_pods": [StaticPod("kube-apiserver", "api", "cp-1", True)]},
        {"controllers": ["cp-1"]},
        {"declared": {"cp-1": "e1"}},
        {"etcd": etcd("h")},
        {
            "static_pods": [
                StaticPod("kube-apiserver", "api", "x", True, flags={"etcd-servers": url})
                for url in ["https://10.0.0.1:2379"]
            ]
        },
    ],
)
def test_dropping_its_labels_does_not_make_a_control_plane_node_a_worker(sign):
    assert victim("cp-1", Topology([control_node(1, labels={})], **sign)).control_plane


@pytest.mark.parametrize(
    ("target", "topology", "error", "words"),
    [
        ("cp-7", CLUSTER, BadInput, "no Node named cp-7. The cluster has: cp-1, cp-2, cp-3, w-1."),
        ("cp-4", WITH_A_STRAY, BadInput, "An etcd member has that name: use member/e4."),
        ("member/ff", CLUSTER, BadInput, "no member ff. It has: e1 (cp-1), e2 (cp-2), e3 (cp-3)."),
        ("member/e1", EXTERNAL, BadInput, "etcd is external"),
        ("member/e1", UNREACHABLE, Refused, "etcd does not answer"),
        ("group/pool", CLUSTER, BadInput, "group/pool is a group"),
    ],
)
def test_a_target_that_cannot_be_pinned_is_told_why(target, topology, error, words):
    with pytest.raises(error) as raised:
        victim(target, topology)
    assert words in str(raised.value)


def only_api_server(topology):
    down = [("kube-apiserver", "cp-2"), ("kube-apiserver", "cp-3")]
    return replace(topology, static_pods=static_pods(topology.nodes[:3], down))


NO_API_SERVER = "no other working API server would remain without cp-1"


@pytest.mark.parametrize(
    ("target", "topology", "why"),
    [
        ("cp-1", CLUSTER, None),
        ("cp-1", stacked("dhh"), None),
        ("cp-1", EXTERNAL, None),
        ("w-1", UNREACHABLE, None),
        ("cp-1", UNREACHABLE, "etcd does not answer"),
        ("cp-1", stacked("h"), "cp-1 is the last etcd voter"),
        (
            "cp-1",
            stacked("hhd"),
            "etcd would have no quorum without cp-1: 1 of 2 voters healthy, 2 needed "
            "(cp-3 does not answer)",
        ),
        ("cp-1", stacked(etcd=etcd("hhh").without("e1")), None),
        # Cluster API allows this. A Node with no member does not count, but 1 of 2 is no quorum.
        (
            "cp-1",
            stacked(etcd=etcd("dhh").without("e2")),
            "etcd has no quorum now: 1 of 2 voters healthy, 2 needed (cp-1 does not answer)",
        ),
        (
            "cp-1",
            stacked(etcd=EtcdView((member(2), member(3, **DEAD)), confirmed=False)),
            "etcd has no quorum now",
        ),
        (
            "cp-1",
            stacked(etcd=UNPROBED, distribution=FACTS["k0s"]),
            "k0s lists no etcd member for cp-1, which proves nothing",
        ),
        ("cp-1", stacked(etcd=UNPROBED, declared={"cp-1": "none"}), None),
        ("cp-1", only_api_server(CLUSTER), NO_API_SERVER),
        ("cp-1", only_api_server(EXTERNAL), NO_API_SERVER),
        ("cp-1", Topology([control_node(1), control_node(2, ready=False)]), NO_API_SERVER),
        # k0s controllers need not be Nodes, so its members stand for its API servers.
        (
            "cp-1",
            Topology([control_node(1)], distribution=FACTS["k0s"], etcd=etcd("hhh")),
            None,
        ),
    ],
)
def test_a_control_plane_node_is_admitted_only_if_the_cluster_can_spare_it(target, topology, why):
    assert cause(why_control_plane_needs(victim(target, topology), topology)) == why


@pytest.mark.parametrize(
    ("expected", "what"),
    [
        (Expected(), None),
        (Expected(node_uid="uid-cp-1", member_id="e1"), None),
        (Expected(node_uid="an-earlier-uid", member_id="e1"), "Node"),
        (Expected(node_uid="uid-cp-1", member_id="e9"), "etcd member"),
    ],
)
def test_a_name_reused_since_the_plan_is_refused(expected, what):
    why = what and f"cp-1 no longer has the {what} that the plan showed"
    assert cause(why_not_as_planned(victim("cp-1"), expected)) == why


@pytest.mark.parametrize(
    ("facts", "provider", "why"),
    [
        ({}, "cloud", None),
        ({"provider_id": "vm://1"}, None, None),
        ({"provider_id": "vm://1"}, "cloud", "w-1, w-2 claim the same machine, vm://1"),
        ({"system_uuid": "cloned"}, "cloud", "w-1, w-2 claim the same machine, cloned"),
        (
            {"annotations": {CLUSTER_API_MACHINE: "m"}},
            None,
            "Cluster API owns w-1, and would not know that it had gone",
        ),
    ],
)
def test_a_machine_that_may_be_someone_elses_is_refused(facts, provider, why):
    topology = Topology([worker_node(1, **facts), worker_node(2, **facts)])
    assert cause(why_not_ours(victim("w-1", topology).but(provider=provider), topology)) == why


def temporal(component, node, ready=True):
    labels = {"app.kubernetes.io/component": component}
    return Pod("temporal", component, f"{component}-{node}", node, labels=labels, ready=ready)


TEMPORAL = "w-1 carries the Temporal server that would run its removal"


@pytest.mark.parametrize(
    ("boot", "workers", "server", "pods", "why"),
    [
        ("b1", ["b1"], "", [], "w-1 carries Offramp's only worker"),
        ("b1", ["b1", "b2"], "b2", [], None),
        ("", [""], "", [], None),
        ("b1", [], "b1", [], TEMPORAL),
        ("b1", [], "", [temporal("history", "w-1"), temporal("history", "w-2")], None),
        ("b1", [], "", [temporal("history", "w-1"), temporal("frontend", "w-2")], TEMPORAL),
        ("b1", [], "", [temporal("history", "w-1"), temporal("history", "w-2", False)], TEMPORAL),
    ],
)
def test_a_node_that_its_own_removal_depends_on_is_refused(boot, workers, server, pods, why):
    assert cause(why_it_hosts_offramp(worker_node(1, boot_id=boot), workers, server, pods)) == why


@pytest.mark.parametrize(
    ("expected", "why"),
    [
        ({}, None),
        ({"cluster_uid": "ours", "hooks": ["backup", "vip"]}, None),
        (
            {"cluster_uid": "another"},
            "the worker for c is connected to another cluster than the plan was",
        ),
        ({"hooks": ["page"]}, "the plan showed hook page, which the worker's configuration lacks"),
    ],
)
def test_a_worker_takes_only_a_plan_that_it_can_follow(expected, why):
    request = RemovalRequest(cluster="c", target="w-1", expected=Expected(**expected))
    assert (
        cause(why_not_this_worker(request.expected, request.cluster, "ours", [["backup"], ["vip"]]))
        == why
    )


@pytest.mark.parametrize(
    ("asked", "troubled", "why"),
    [
        ({}, False, None),
        ({"target": "member/e1"}, False, "member/e1 runs on Node cp-1"),
        (
            {"expected": Expected(member_id="e9")},
            False,
            "cp-1 no longer has the etcd member that the plan showed",
        ),
        ({}, True, "etcd is silent"),
        ({"group": "g", "expected": Expected(member_id="e1")}, True, None),
    ],
)
def test_a_group_waits_for_etcd_where_a_person_is_refused(asked, troubled, why):
    topology = (
        stacked(etcd=None, etcd_error=RetryableError("etcd is silent")) if troubled else CLUSTER
    )
    request = RemovalRequest(**{"cluster": "c", "target": "cp-1"} | asked)
    assert cause(why_refused_outright(victim("cp-1", topology), request, topology)) == why
