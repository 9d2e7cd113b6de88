from datetime import UTC, datetime, timedelta

import pytest

from offramp.model.cluster_api import (
    ABORTED,
    PAUSED,
    PRE_DRAIN_HOOK,
    PRE_TERMINATE_HOOK,
    ClusterApiCluster,
    ClusterApiObject,
    ClusterApiOptions,
    DrainRule,
)
from offramp.model.errors import Refused
from offramp.model.kubernetes import Node, Owner, Pod
from offramp.model.limits import InheritedLimits, Limits
from offramp.model.selector import Selector
from offramp.model.status import Status
from offramp.rules.cluster_api import (
    awaits_our_removal,
    hook_changes,
    inherit,
    is_obsolete,
    machine_of,
    rules_for,
)
from offramp.rules.drain.pods import DrainContext, classify

NOW = datetime(2026, 1, 1, tzinfo=UTC)
NODE = Node("a", "uid", provider_id="cloud://a")
BOTH = {PRE_DRAIN_HOOK: "offramp", PRE_TERMINATE_HOOK: "offramp"}
CONTROL_PLANE = {"cluster.x-k8s.io/control-plane": ""}


def machine(**facts):
    return ClusterApiObject(
        "Machine", "m", "uid", **{"node": "a", "provider_id": "cloud://a"} | facts
    )


@pytest.mark.parametrize(
    "machines", [[machine(node="b")], [machine(provider_id="cloud://b")], [machine(), machine()]]
)
def test_half_a_match_or_two_are_refused(machines):
    with pytest.raises(Refused):
        machine_of(NODE, machines)


def test_a_machine_that_shares_nothing_is_not_the_nodes():
    assert machine_of(NODE, [machine(node="b", provider_id="")]) is None


@pytest.mark.parametrize(
    ("facts", "cluster", "changes"),
    [
        ({}, {}, {PRE_DRAIN_HOOK: "offramp"}),
        ({"labels": CONTROL_PLANE}, {}, BOTH),
        (
            {"labels": CONTROL_PLANE, "owner": Owner("KubeadmControlPlane", "cp", "")},
            {},
            {PRE_DRAIN_HOOK: "offramp"},
        ),
        # Two hooks that each wait to be last would deadlock, so ours comes off.
        (
            {
                "labels": CONTROL_PLANE,
                "annotations": BOTH | {PRE_TERMINATE_HOOK.replace("offramp", "x-cleanup"): ""},
            },
            {},
            {PRE_TERMINATE_HOOK: None},
        ),
        ({"deletion_timestamp": NOW}, {}, {}),
        ({"node": ""}, {}, {}),
        ({}, {"paused": True}, {}),
        ({"annotations": BOTH}, {"paused": True, "deleting": True}, dict.fromkeys(BOTH)),
    ],
)
def test_which_hooks_a_machine_carries(facts, cluster, changes):
    provider = ClusterApiOptions(
        type="cluster-api", cluster="prod", hold_deletions=True, remove_etcd_members=True
    )
    assert hook_changes(machine(**facts), ClusterApiCluster(**cluster), provider) == changes


def test_the_latest_edit_to_a_machine_or_any_owner_wins():
    inherited = InheritedLimits()
    for minutes, applies, source in [
        ((5, 5, 10), 10, "MachineDeployment x"),
        ((1, 5, 10), 1, "Machine x"),
        ((1, 30, 10), 30, "MachineSet x"),
        ((30, 30, 10), 30, "MachineSet x"),  # Cluster API copying it down is no new edit.
        ((30, 30, 0), 0, "MachineDeployment x"),
    ]:
        kinds = ("Machine", "MachineSet", "MachineDeployment")
        owner_chain = [
            ClusterApiObject(k, "x", k, limits=Limits(drain_timeout=f"{m}m"))
            for k, m in zip(kinds, minutes, strict=True)
        ]
        inherited = inherit(inherited, owner_chain)
        assert (inherited.limits.drain_timeout, inherited.source) == (
            timedelta(minutes=applies),
            source,
        )


def rule(name, behavior, order=0, machines=()):
    pods = ((Selector(match_labels={"app": name[0]}), Selector(match_labels={"team": "x"})),)
    return DrainRule(name, behavior, order, machines, pods)


@pytest.mark.parametrize(
    ("app", "namespace", "action", "order"),
    [
        ("a", "team", "evict", 11),  # The first rule by name decides.
        ("b", "team", "skip", 0),
        ("d", "team", "wait", 0),
        ("e", "team", "evict", 0),  # Its rule is for other Machines.
        ("b", "elsewhere", "evict", 0),
        # Cluster API fails the whole pass on these two. We judge the one pod and go on.
        ("c", "team", "wait", 0),
        ("b", "missing", "evict", 0),
    ],
)
def test_machine_drain_rules(app, namespace, action, order):
    others = ((Selector(match_labels={"gpu": "yes"}), Selector()),)
    rules = [rule("a2", "Skip"), rule("a1", "Drain", 11), rule("b", "Skip"), rule("c", "Unknown")]
    rules += [rule("d", "WaitCompleted"), rule("e", "Skip", machines=others)]
    namespaces = {"team": {"team": "x"}, "elsewhere": {}}
    around = DrainContext(NOW, rules=rules_for(machine(), {}, rules), namespaces=namespaces)
    verdict = classify(Pod(namespace, "p", "uid", labels={"app": app}), around)
    assert (verdict.action, verdict.wave[0]) == (action, order)


@pytest.mark.parametrize(
    ("facts", "cluster", "awaits"),
    [
        ({}, ClusterApiCluster(), True),
        ({"annotations": {PRE_TERMINATE_HOOK: "offramp"}}, ClusterApiCluster(), True),
        ({"deletion_timestamp": None}, ClusterApiCluster(), False),
        ({"annotations": {}}, ClusterApiCluster(), False),
        ({"annotations": BOTH | {ABORTED: "true"}}, ClusterApiCluster(), False),
        ({"annotations": BOTH | {PAUSED: ""}}, ClusterApiCluster(), False),
        ({}, ClusterApiCluster(paused=True), False),
        ({}, ClusterApiCluster(deleting=True), False),
        ({}, None, False),
    ],
)
def test_a_removal_starts_for_a_dying_machine_that_we_hold(facts, cluster, awaits):
    dying = machine(**{"deletion_timestamp": NOW, "annotations": BOTH} | facts)
    assert awaits_our_removal(dying, cluster) is awaits


@pytest.mark.parametrize(
    ("kind", "machines", "cluster", "moot"),
    [
        ("removal", [machine()], ClusterApiCluster(), False),
        ("removal", [machine()], ClusterApiCluster(deleting=True), True),
        ("removal", [], ClusterApiCluster(deleting=True), True),
        ("rollout", [machine()], ClusterApiCluster(deleting=True), False),
        ("removal", [machine()], None, True),
        ("removal", [machine(node="b")], None, False),
    ],
)
def test_a_teardown_ends_the_clusters_removals(kind, machines, cluster, moot):
    operation = Status(
        workflow_id="w", kind=kind, cluster="c", target="a", summary="", started_at=NOW
    )
    assert is_obsolete(operation, machines, cluster) is moot
