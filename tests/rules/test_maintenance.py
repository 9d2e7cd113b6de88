"""When a member may stop, when a node is proved back, and when its reboot is repeated."""

from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest

from offramp.model.claim import Claim
from offramp.model.errors import BadInput
from offramp.model.kubernetes import Owner, Pod
from offramp.model.maintenance import HostWork, MaintenanceState, Work
from offramp.model.names import Target
from offramp.model.selector import parse_selector
from offramp.rules.node.admission import identify
from offramp.rules.node.host_work import NextStep, after_reboot
from offramp.rules.node.node_pods import as_they_are, pod_starts
from offramp.rules.node.proof import Evidence, is_registered_again, why_node_is_not_back
from offramp.rules.node.turn import why_another_is_out, why_it_must_not_stop
from tests.rules.clusters import NOW, ago, control_node, stacked, worker_node

BEFORE = worker_node(1, boot_id="old", system_uuid="u", provider_id="p")
AFTER = replace(BEFORE, boot_id="new")
VICTIM = identify(Target("node", "w-1"), stacked(workers=[BEFORE]))
AGENT = Pod("kube-system", "cni", "uid", owner=Owner("DaemonSet", "cni", "ds"), start="first")
STATE = MaintenanceState(
    work=Work(action="reboot"),
    boot_id="old",
    pod_starts=pod_starts([AGENT]),
    host_work={"reboot": HostWork(started_at=NOW)},
    heartbeat=ago(2),
)


def victim(name, topology):
    return identify(Target("node", name), topology)


@pytest.mark.parametrize("size", range(1, 8))
@pytest.mark.parametrize("accepted", [False, True])
def test_a_member_stops_only_if_the_others_are_a_majority_of_all(size, accepted):
    for states in product("hd", repeat=size):
        topology = stacked("".join(states))
        is_majority = 2 * states[1:].count("h") > size
        is_accepted_outage = accepted and size <= 2 and "d" not in states
        refusal = why_it_must_not_stop(victim("cp-1", topology), topology, accepted)
        assert (refusal is None) == (is_majority or is_accepted_outage), states


@pytest.mark.parametrize(
    ("node", "heartbeat", "pod", "why"),
    [
        (AFTER, 1, {"start": "second"}, None),
        (BEFORE, 1, {}, "it has not rebooted"),
        (BEFORE, 40, {}, "it is down"),
        (replace(AFTER, boot_id=""), 1, {}, "it has not rebooted"),
        (None, 1, {}, "its Node was deleted"),
        (replace(AFTER, system_uuid="other"), 1, {}, "another machine"),
        (replace(AFTER, uid="other"), 1, {}, "another machine"),
        (AFTER, 40, {}, "its kubelet is silent"),
        (replace(AFTER, ready=False), 1, {}, "its Node is not Ready"),
        (replace(AFTER, unusable="has the condition DiskPressure"), 1, {}, "its Node has the"),
        (AFTER, 1, {}, "these pods have not started since the reboot"),
        (AFTER, 1, {"start": "second", "ready": False}, "these pods are not Ready"),
    ],
)
def test_what_proves_a_reboot(node, heartbeat, pod, why):
    found = why_node_is_not_back(
        VICTIM, STATE, Evidence(NOW, node, ago(heartbeat), [replace(AGENT, **pod)])
    )
    assert found is None if why is None else found.startswith(why)


@pytest.mark.parametrize(
    ("before", "after", "why"),
    [
        ({}, {"phase": "Failed", "ready": False}, "these pods are not Ready: kube-system/cni"),
        ({}, None, "these have no running pod on it: DaemonSet kube-system/cni"),
        ({}, {"deletion_timestamp": NOW}, "these have no running pod on it"),
        ({}, {"name": "cni-2", "uid": "new"}, None),
        ({"ready": False}, {"ready": False}, None),
        ({"ready": False}, None, None),
    ],
)
def test_each_daemon_set_must_be_as_well_as_it_was(before, after, why):
    state = STATE.but(node_pods=as_they_are(BEFORE, [replace(AGENT, **before)]))
    pods = [] if after is None else [replace(AGENT, start="second", **after)]
    found = why_node_is_not_back(VICTIM, state, Evidence(NOW, AFTER, ago(1), pods))
    assert found is None if why is None else found.startswith(why)


def test_a_node_that_was_down_excuses_no_pod_and_a_deleted_daemon_set_is_not_missed():
    pods = as_they_are(replace(BEFORE, ready=False), [replace(AGENT, ready=False)])
    state, seen = STATE.but(node_pods=pods), Evidence(NOW, AFTER, ago(1), [])
    assert "no running pod" in why_node_is_not_back(VICTIM, state, seen)
    assert why_node_is_not_back(VICTIM, state, replace(seen, unwanted=pods)) is None


@pytest.mark.parametrize(("heartbeat", "is_back"), [(2, False), (1, True)])
def test_without_a_reboot_ready_counts_only_with_a_new_heartbeat(heartbeat, is_back):
    seen = Evidence(NOW, BEFORE, ago(heartbeat), [AGENT])
    assert (why_node_is_not_back(VICTIM, STATE.but(host_work={}), seen) is None) == is_back


@pytest.mark.parametrize(
    ("provider_id", "system_uuid", "is_followed"),
    [("p", "u", True), ("", "u", True), ("p", "other", False), ("", "", False)],
)
def test_a_new_node_is_followed_by_its_machine_and_never_by_name(
    provider_id, system_uuid, is_followed
):
    node = replace(AFTER, uid="new", provider_id=provider_id, system_uuid=system_uuid)
    assert is_registered_again(VICTIM, node) == is_followed


@pytest.mark.parametrize(
    ("outcome", "ended", "heartbeat", "step"),
    [
        ("done", 600, 1, NextStep.GO_ON),
        ("cut-short", 600, 1, NextStep.GO_ON),
        ("failed", 1, 2, NextStep.WAIT),
        ("failed", 20, 21, NextStep.GO_ON),
        ("failed", 40, 1, NextStep.START_AGAIN),
        ("not-yet", 3, 1, NextStep.START_AGAIN),
    ],
)
def test_a_reboot_is_repeated_only_if_it_surely_did_not_happen(outcome, ended, heartbeat, step):
    assert after_reboot(outcome, ago(ended), ago(heartbeat), NOW) is step


def maintenance(name, topology, cordoned=0, **more):
    cordoned_at = NOW + timedelta(seconds=cordoned)
    fields = {
        "purpose": "maintenance",
        "maintenance": STATE,
        "cordoned_at": cordoned_at,
        "run": "r",
    }
    return Claim(operation_id=name, victim=victim(name, topology), **fields | more)


@pytest.mark.parametrize(("first", "second"), [(False, False), (True, False), (False, True)])
def test_two_cordoned_control_plane_nodes_never_wait_for_each_other(first, second):
    topology = stacked()
    claims = [
        maintenance("cp-1", topology, committed=first),
        maintenance("cp-2", topology, 1, committed=second),
    ]
    waits = [why_another_is_out(each.victim, topology, claims, True) is not None for each in claims]
    assert waits == [second, not second]


@pytest.mark.parametrize(
    "mark", [{"cordoned": True}, {"annotations": {"weave.works/kured-reboot-in-progress": ""}}]
)
def test_another_tools_mark_on_a_control_plane_node_counts_as_out(mark):
    topology = stacked(nodes=[control_node(1), control_node(2, **mark), control_node(3)])
    assert "cp-2" in why_another_is_out(victim("cp-1", topology), topology, [], True).message
    assert why_another_is_out(victim("cp-1", topology), topology, [], False) is None


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("pool=web", True),
        (" pool == web , zone!=b", True),
        ("zone in (a, b),!gpu", True),
        ("zone notin (a)", False),
        ("gpu", False),
        ("role=", True),
    ],
)
def test_selectors_are_read_as_kubectl_reads_them(text, matches):
    assert parse_selector(text).matches({"pool": "web", "zone": "a", "role": ""}) == matches


@pytest.mark.parametrize("text", ["", "a=b,", "a in b", "!a=b", "a=b c", "a=b;c", "a=1,a=2"])
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(BadInput):
        parse_selector(text)
