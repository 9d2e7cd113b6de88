import json

import pytest

from offramp.distributions.kubeadm.hand_edits import lost_kubelet_settings, will_accept_cgroup_v1
from offramp.distributions.kubeadm.host_checks import HostChecks
from offramp.hosts.script import Answer
from offramp.model.batch import BatchRecord, BatchSpec
from offramp.model.kubernetes import LONG_AGO, Node, StaticPod
from offramp.model.maintenance import Work
from offramp.model.node import Machine
from offramp.model.plan import Plan
from offramp.model.upgrade import DeprecatedApi, HostFacts, UpgradeCheck
from offramp.model.version import Version, is_same_version
from offramp.providers.ssh.host import why_another_host
from offramp.rules.batch.children import follow_versions
from offramp.rules.batch.order import BatchState, choose
from offramp.rules.topology import Topology
from offramp.work.upgrade.checks import UpgradeChecks
from offramp.work.upgrade.versions import goes_first, why_not_upgraded, why_path_is_unsafe


def cluster(**versions):
    """Each value is a kubelet's minor, or a pair of that and its API server's."""
    nodes, pods = [], []
    for name, minors in versions.items():
        kubelet, server = minors if isinstance(minors, tuple) else (minors, None)
        nodes.append(Node(name, name, version=f"v1.{kubelet}.0"))
        if server:
            pods.append(StaticPod("kube-apiserver", name, name, True, image=f"r:5/k:v1.{server}.0"))
    return Topology(nodes, pods)


def checks(minor=34, ignored=()):
    plan = Plan(cluster="c", cluster_uid="u", distribution="kubeadm", summary="")
    return UpgradeChecks(plan, Version(1, minor, 0), ignored)


def check_hosts(checks, hosts, control_plane):
    checks.hosts(hosts)
    HostChecks(checks).hosts(hosts, control_plane)


def names(findings):
    return [finding.name for finding in findings]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("v1.33.4+k3s1", "v1.33.4+k3s2", False),
        ("v1.33.4+k3s1", "v1.33.4+k3s10", False),
        ("v1.33.4+k3s1", "v1.33.4", True),
        ("v1.33.4+k0s", "v1.33.4+k0s.0", True),
        ("v1.33.4-eks-1", "v1.33.4", True),
        ("v1.33.4", "v1.33.5", False),
    ],
)
def test_builds_differ_only_if_both_name_one(one, other, same):
    assert is_same_version(one, other) == is_same_version(other, one) == same


@pytest.mark.parametrize(
    ("minors", "why"), [((34, 34), None), ((33, 34), "its kubelet"), ((34, 33), "its API server")]
)
def test_a_node_is_upgraded_when_its_kubelet_and_its_api_server_are(minors, why):
    topology = cluster(a=minors)
    found = why_not_upgraded(topology.nodes[0], topology, "v1.34.0")
    assert found is None if why is None else found.startswith(why)


@pytest.mark.parametrize(
    ("other", "configured", "first"),
    [
        ((33, 33), "v1.33.0", True),
        ((34, 34), "v1.34.0", False),
        ((33, 34), "v1.33.0", True),  # An apply has failed half way.
        ((33, 33), "v1.34.0", True),  # Only the ConfigMap was edited.
        ((34, 34), None, False),
    ],
)
def test_apply_runs_until_one_node_and_the_config_map_have_the_version(other, configured, first):
    assert goes_first("a", cluster(a=(33, 33), b=other), "v1.34.0", configured) == first


@pytest.mark.parametrize(
    ("path", "moving", "why"),
    [
        ([34], "abw", None),
        ([35], "abw", "--via"),
        ([34, 35], "abw", None),
        ([35, 34], "abw", "must rise"),
        ([32], "abw", "cannot go back"),
        ([34], "w", "upgrade the whole control plane first"),
        ([34], "aw", "upgrade the whole control plane first"),
        ([34], "a", None),
        ([34, 35], "a", "skips a minor"),
        ([34, 35, 36], "ab", "too old"),
        ([34, 35, 36], "abw", None),
        ([33], "w", None),
    ],
)
def test_a_path_keeps_the_skew_at_each_version(path, moving, why):
    topology = cluster(a=(33, 33), b=(33, 33), w=32)
    found = why_path_is_unsafe([f"v1.{minor}.0" for minor in path], moving, topology)
    assert found is None if why is None else why in found


def test_a_batch_goes_to_the_next_version_once_every_node_has_this_one():
    spec = BatchSpec(work=Work(action="upgrade", version="v1.34.0"), later_versions=["v1.35.0"])
    record = BatchRecord(name="u", spec=spec, started_at=LONG_AGO, pending={"a": "a", "w": "w"})
    follow_versions(record, cluster(a=(34, 34), w=33), ())
    assert (record.skipped, record.spec) == (["a"], spec)
    record.finish("w", was_done=True)
    follow_versions(record, cluster(a=(34, 34), w=34), ())
    assert record.pending.keys() == {"a", "w"} and record.spec.work.version == "v1.35.0"


def test_no_worker_overtakes_a_blocked_control_plane():
    state = BatchState(
        "u",
        cluster(a=33, w=33).nodes,
        control_plane={"a"},
        demands={"a": {"db": 1}},
        allowed={"db": 0},
        blocked_at_start={"a"},
        is_upgrade=True,
    )
    assert choose(state).start == [] and names(choose(state).blockers) == ["db"]


def test_only_apis_that_the_target_lacks_refuse_and_a_check_can_be_ignored():
    used = [DeprecatedApi("gone", "1.34"), DeprecatedApi("later", "1.100"), DeprecatedApi("x", "")]
    (each := checks()).removed_apis(used)
    assert "serves: gone." in each.plan.refusals[0].message
    (each := checks(ignored=[UpgradeCheck.REMOVED_APIS])).removed_apis(used)
    assert (each.plan.refusals, names(each.plan.warnings)) == ([], ["removed-apis"])


def certificates(seconds):
    entry = {"name": "ca", "residualTime": seconds, "missing": False}
    return json.dumps({"certificates": [], "certificateAuthorities": [entry]})


DIFF = (
    "--- a.yaml\n+++ new manifest\n@@ -1 +1 @@\n-    - --oidc=SECRET\n-    - --v=1\n+    - --v=1\n"
)
WELL = {"certificates": certificates(10**9), "diff": ""}


@pytest.mark.parametrize(
    ("facts", "minor", "refused", "unknown"),
    [
        ({}, 35, [], []),
        ({"cannot_install": "apt says: E: no"}, 34, ["packages"], []),
        ({"needs_cgroup_v1": True}, 34, [], []),
        ({"needs_cgroup_v1": True}, 35, ["cgroups"], []),
        ({"diff": DIFF}, 34, ["hand-edits"], []),
        ({"diff": DIFF, "patched_flags": ["--oidc"]}, 34, [], []),
        ({"diff": None, "certificates": ""}, 34, [], ["hand-edits", "certificates"]),
        ({"certificates": certificates(-1)}, 34, ["certificates"], []),
        ({"kubelet_edits": None}, 34, [], ["hand-edits"]),
        ({"unreachable": "no"}, 34, ["a"], []),
    ],
)
def test_what_a_host_shows_refuses_or_is_unknown(facts, minor, refused, unknown):
    check_hosts(each := checks(minor), {"a": HostFacts(**WELL | facts)}, {"a"})
    assert (names(each.plan.refusals), names(each.plan.unknown)) == (refused, unknown)
    assert "SECRET" not in each.plan.model_dump_json()


@pytest.mark.parametrize(
    ("uuid", "is_recorded", "proved"),
    [
        ("AB", False, True),
        ("id", False, True),
        ("cd", True, False),
        ("", False, False),
        ("", True, True),
    ],
)
def test_a_host_is_proved_by_either_uuid_or_by_offramps_own_record(uuid, is_recorded, proved):
    facts = Answer.read("Welcome!\nofframp uuid ab\nofframp uuid id\n")
    assert (
        why_another_host(Machine(node="a", system_uuid=uuid), facts, is_recorded) is None
    ) == proved


def test_kubeadms_reason_is_shown_without_a_token_or_a_key():
    reason = f"token abcdef.0123456789abcdef and key {'a' * 64} were refused"
    reply = Answer.read(f"offramp job 1\nofframp reason {reason}\n").job_reply("join")
    assert "token <secret> and key <secret> were refused" in reply.message


QUOTA = {"quota-backend-bytes": "8"}


@pytest.mark.parametrize(
    ("flags", "local", "patched", "lost"),
    [
        ({}, {}, [], ""),
        (QUOTA, {}, [], "--quota-backend-bytes"),
        (QUOTA, {}, ["--quota-backend-bytes"], ""),
        (QUOTA, {"extraArgs": QUOTA}, [], ""),
        (QUOTA, {"extraArgs": [{"name": "quota-backend-bytes", "value": "8"}]}, [], ""),
        (QUOTA, {"extraArgs": {"quota-backend-bytes": "2"}}, [], "--quota-backend-bytes"),
        ({"data-dir": "/var/lib/restored"}, {}, [], "--data-dir"),
        ({"data-dir": "/ssd"}, {"dataDir": "/ssd"}, [], ""),
        ({"listen-metrics-urls": "http://0.0.0.0:2381"}, {}, [], "--listen-metrics-urls"),
    ],
)
def test_a_flag_of_etcd_that_kubeadm_would_not_write_again_refuses(flags, local, patched, lost):
    usual = {"name": "a", "peer-key-file": "k", "snapshot-count": "10000"}
    pods, kubeadm = (
        [StaticPod("etcd", "a", "a", True, flags=usual | flags)],
        {"etcd": {"local": local}},
    )
    HostChecks(each := checks()).etcd_edits(pods, kubeadm, {"a": HostFacts(patched_flags=patched)})
    assert [f"on a: {lost}." in found.message for found in each.plan.refusals] == [True] * bool(
        lost
    )


def test_etcds_flags_only_warn_where_the_patches_cannot_be_seen():
    pods = [StaticPod("etcd", "a", "a", True, flags=QUOTA)]
    HostChecks(each := checks()).etcd_edits(pods, {"etcd": {}}, {"a": None})
    assert (each.plan.refusals, names(each.plan.warnings)) == ([], ["a"])


def test_a_kubelets_settings_are_lost_unless_the_cluster_or_a_patch_has_them():
    shared = {"cgroupDriver": "systemd", "authorization": {"mode": "Webhook"}}
    edits = {"failSwapOn": False, "maxPods": 250, "authorization": {"mode": "AlwaysAllow"}}
    on_host = shared | edits | {"syncFrequency": "0s", "resolvConf": "/run/resolv.conf"}
    lost = lost_kubelet_settings(on_host, shared, patches="maxPods: 250")
    assert lost == {"failSwapOn", "authorization.mode"}
    check_hosts(each := checks(), {"a": HostFacts(**WELL, kubelet_edits=lost)}, set())
    assert "on a: authorization.mode, failSwapOn." in each.plan.warnings[0].message


@pytest.mark.parametrize(
    ("in_cluster", "patches", "accepts"),
    [
        ({}, "", False),
        ({"failCgroupV1": False}, "", True),
        ({}, "failCgroupV1: false", True),
        ({}, '[{"op": "add", "path": "/failCgroupV1", "value": false}]', True),
        ({}, "failCgroupV1: true", False),
    ],
)
def test_only_what_outlasts_the_upgrade_allows_cgroup_v1(in_cluster, patches, accepts):
    assert will_accept_cgroup_v1(in_cluster, patches) is accepts
