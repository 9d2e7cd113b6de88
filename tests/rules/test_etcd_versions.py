"""Which etcd a version of Kubernetes brings, and what every member needs before it."""

from dataclasses import replace

import pytest

from offramp.distributions.kubeadm.distribution import Kubeadm
from offramp.distributions.kubeadm.kubelet_binding import needs_kubelet_binding
from offramp.model.etcd import EtcdView
from offramp.model.version import Version
from offramp.rules.etcd.versions import doubt_about_etcd, why_etcd_cannot_follow
from tests.rules.clusters import FACTS, member, stacked


def cluster(kubernetes, *members, kubeadm=(), distribution="kubeadm", probed=True):
    found = stacked(distribution=FACTS[distribution])
    return replace(
        found,
        nodes=[replace(node, version=kubernetes) for node in found.nodes],
        static_pods=[replace(pod, image=f"r/k:{kubernetes}") for pod in found.static_pods],
        etcd=EtcdView(tuple(member(n, version=v) for n, v in enumerate(members, 1)), probed=probed),
        installation=Kubeadm.installation(dict(kubeadm) if distribution == "kubeadm" else None),
    )


def pinned(tag):
    return {"kubeadm": {"etcd": {"local": {"imageTag": tag}}}}


@pytest.mark.parametrize(
    ("now", "members", "more", "target", "refusal"),
    [
        ("v1.33.4", "3.5.32 3.5.24", {}, "v1.34.3", "gcr.io/etcd-development/etcd:v3.5.26"),
        ("v1.33.4", "3.5.26 3.5.26", {}, "v1.34.3", None),
        ("v1.33.4", "3.5.24 3.5.24", {}, "v1.33.9", None),
        ("v1.33.4", "3.5.24 3.5.24", {"distribution": "k3s"}, "v1.34.3", "a release of k3s"),
        ("v1.33.4", "3.5.24 3.5.24", {"distribution": "rke2"}, "v1.34.3", "a release of rke2"),
        ("v1.33.4", "", {"distribution": "k0s", "probed": False}, "v1.34.3", "no way to ask"),
        ("v1.33.4", "3.5.21 3.5.21", pinned("3.5.21-0"), "v1.34.3", None),
        ("v1.33.4", "3.5.21 3.5.21", pinned("3.6.4-0"), "v1.33.5", "on v3.5.26 or later"),
        ("v1.33.4", "3.5.21", {"kubeadm": {"etcd": {"external": {}}}}, "v1.34.3", None),
        ("v1.33.4", "3.6.4 3.5.24", {}, "v1.34.3", None),  # It has begun, and must go on.
        ("v1.36.2", "3.6.10 3.6.11", {}, "v1.37.0", "on v3.6.11 or later"),
        ("v1.36.2", "3.6.11 3.6.11", {}, "v1.37.0", None),
    ],
)
def test_every_member_must_be_fit_for_the_next_etcd(now, members, more, target, refusal):
    why = why_etcd_cannot_follow(cluster(now, *members.split(), **more), Version.read(target))
    assert why is None if refusal is None else refusal in why


def test_where_the_installer_chooses_etcds_version_the_plan_can_only_warn():
    kubespray, target = cluster("v1.33.4", "3.5.24", distribution="kubespray"), Version(1, 34, 3)
    assert why_etcd_cannot_follow(kubespray, target) is None
    assert "cp-1 (v3.5.24)" in doubt_about_etcd(kubespray, target)
    assert doubt_about_etcd(cluster("v1.33.4", "3.5.32"), target) is None


@pytest.mark.parametrize(
    ("before", "first"),
    [("1.33.11", "1.33.12"), ("1.34.7", "1.34.8"), ("1.35.4", "1.35.5"), ("1.36.0", "1.37.0")],
)
def test_which_api_servers_need_a_binding_to_reach_the_kubelets(before, first):
    assert [needs_kubelet_binding(Version.read(each)) for each in (before, first)] == [False, True]
