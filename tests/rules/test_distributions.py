"""Which distribution a cluster runs, which provider fits it, and what its hosts are told."""

from dataclasses import replace
from datetime import timedelta

import pytest

from offramp.distributions.detection import DISTRIBUTIONS, detect
from offramp.distributions.distribution import Signs
from offramp.distributions.k0s.host_steps import controller_configuration
from offramp.distributions.kubeadm.distribution import Kubeadm
from offramp.hosts.script import Answer
from offramp.model.config import Config
from offramp.model.host_provider import HostProviderConfig
from offramp.model.kubernetes import Node
from offramp.model.upgrade import HostFacts
from offramp.work.upgrade.versions import why_path_is_unsafe
from tests.rules.clusters import control_node
from tests.rules.test_upgrade import checks, cluster

BY_NAME = {each.facts.name: each(None) for each in DISTRIBUTIONS}
AZURE = Node("a", "a", labels={"kubernetes.azure.com/cluster": "MC_shop"})


def steps(name, **options):
    return BY_NAME[name].host_steps(HostProviderConfig.model_validate(options))


@pytest.mark.parametrize(
    ("version", "control_plane", "workers", "name"),
    [
        ("v1.33.5-eks-3025e55", [], [], "eks"),
        ("v1.33.5-gke.1080000", [], [], "gke"),
        ("v1.33.5", [], [AZURE], "aks"),
        ("v1.33.5", [], [], "unknown"),
        ("v1.33.5-eks-3025e55", [control_node(1)], [], "unknown"),
        ("v1.33.5", [control_node(1)], [AZURE], "unknown"),
        ("v1.33.5+k0s", [], [AZURE], "k0s"),
    ],
)
def test_a_cloud_is_detected_only_where_nothing_shows_a_control_plane(
    version, control_plane, workers, name
):
    signs = Signs(control_plane, [], version, (), workers)
    assert detect(BY_NAME.values(), signs).facts.name == name


@pytest.mark.parametrize(
    ("name", "options", "action", "why"),
    [
        *((name, {}, "upgrade", None) for name in ("kubeadm", "k0s", "k3s", "rke2", "unknown")),
        ("eks", {}, "reboot", None),
        ("eks", {}, "upgrade", "node group"),
        ("gke", {}, "destroy", "node pool"),
        ("talos", {}, "reboot", "no shell"),
        ("k0s", {"kubeadmArgs": {"join": ["-v=5"]}}, "upgrade", "has kubeadmArgs"),
        ("k0s", {"kubeadmArgs": {"join": ["-v=5"]}}, "reboot", None),
        ("kubeadm", {"mirror": "https://m.example"}, "create", "has mirror"),
    ],
)
def test_a_provider_that_does_not_fit_is_refused(name, options, action, why):
    refusal = steps(name, **options).why_it_cannot([action])
    assert why in str(refusal) if why else refusal is None


@pytest.mark.parametrize("name", ["ssh", "ssh-kubeadm"])
def test_both_names_of_the_ssh_provider_are_valid(name):
    provider = Config.model_validate({"providers": {"p": {"type": name, "user": "ops"}}}).provider(
        "p"
    )
    assert (provider.type, provider.user) == (name, "ops")


@pytest.mark.parametrize(
    ("name", "version", "folder"),
    [
        ("k0s", "v1.34.3", "k0sproject/k0s/releases/download/v1.34.3%2Bk0s.0"),
        ("k0s", "v1.34.3+k0s", "k0sproject/k0s/releases/download/v1.34.3%2Bk0s.0"),
        ("k3s", "v1.34.3+k3s2", "k3s-io/k3s/releases/download/v1.34.3%2Bk3s2"),
        ("rke2", "v1.34.3", "rancher/rke2/releases/download/v1.34.3%2Brke2r1"),
    ],
)
def test_a_program_comes_from_its_projects_release(name, version, folder):
    assert f"RELEASE=https://github.com/{folder}\n" in steps(name).upgrade("fetch", version, False)


def test_a_new_k0s_controller_keeps_the_clusters_settings_and_gets_its_own_addresses():
    theirs = "spec: {api: {address: 10.0.0.1, externalAddress: lb}, storage: {etcd: null}}"
    own = {"peerAddress": "@OWN_ADDRESS@", "extraArgs": {"name": "cp-x"}}
    assert controller_configuration(theirs, "cp-x")["spec"] == {
        "api": {"address": "@OWN_ADDRESS@", "externalAddress": "lb"},
        "storage": {"etcd": own},
    }
    assert controller_configuration("", "cp-x")["spec"]["storage"] == {"etcd": own}
    kine = controller_configuration("spec: {storage: {type: kine}}", "cp-x")
    assert kine["spec"]["storage"] == {"type": "kine"}


@pytest.mark.parametrize(
    ("path", "skipped"), [([34], 32), ([32, 34], 33), ([33, 34], 32), ([32, 33, 34], None)]
)
def test_kubeadm_takes_a_worker_through_each_minor(path, skipped):
    topology = replace(cluster(cp=(34, 34), w=31), distribution=Kubeadm.facts)
    why = why_path_is_unsafe([f"v1.{minor}.0" for minor in path], ["w"], topology)
    assert f"a version of 1.{skipped} with --via" in why if skipped else why is None


@pytest.mark.parametrize(("accepts", "ignores"), [(True, False), (False, True), (True, True)])
async def test_cgroup_v1_needs_both_the_kubelets_and_kubeadms_consent(
    monkeypatch, accepts, ignores
):
    async def settings(_):
        return {"failCgroupV1": not accepts}

    async def run(_):
        return Answer.read("offramp cgroup v1\n")

    monkeypatch.setattr("offramp.distributions.kubeadm.host_steps.kubelet_settings", settings)
    arguments = ["--ignore-preflight-errors", "Swap,SystemVerification"] * ignores
    facts = await steps("kubeadm", kubeadmArgs={"upgrade": arguments}).inspect(run, "v1.35.0", "")
    assert facts.needs_cgroup_v1 is not (accepts and ignores)


def test_hosts_with_one_reason_share_a_refusal_and_a_wrong_clock_is_named():
    broken = HostFacts(cannot_install="apt says: E: no.")
    late = HostFacts(clock_ahead=timedelta(minutes=-5))
    (each := checks()).hosts({"a": broken, "b": broken, "c": late})
    (refusal,), (warning,) = each.plan.refusals, each.plan.warnings
    assert refusal.message.startswith("a, b cannot install v1.34.0: apt says: E: no. To go on")
    assert "the clock of c " in warning.message


@pytest.mark.parametrize(
    "text",
    [
        "https://ops:hunter2@m.example/deb failed",
        "https://ops:p@ss-hunter2@m.example/deb failed",
        "https://m.example/deb?auth=hunter2&b=hunter2 failed",
        "the token K10abc::server:hunter2 failed",
    ],
)
def test_a_hosts_reason_loses_its_passwords(text):
    reason = Answer.read(f"offramp reason {text}\n").reason
    assert "hunter2" not in reason and reason.endswith(" failed")
