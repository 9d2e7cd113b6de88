"""What Offramp reads from other distributions' Nodes and static pods."""

from pathlib import Path

import pytest

from offramp.distributions.detection import DISTRIBUTIONS, detect
from offramp.distributions.distribution import Signs
from offramp.etcd.access import access_method
from offramp.etcd.credentials import TlsCredentials
from offramp.files.settings import Settings
from offramp.model.config import Config
from offramp.model.etcd_config import Access
from offramp.model.kubernetes import StaticPod
from offramp.rules.node.shutdown import how_to_stop
from offramp.rules.topology import Topology
from tests.rules.clusters import FACTS, control_node, static_pods


def detected(*signs):
    return detect([each(None) for each in DISTRIBUTIONS], Signs(*signs)).facts.name


@pytest.mark.parametrize(
    ("annotations", "flags", "server", "controllers", "name"),
    [
        ({}, None, "v1.34.3-eks-1", (), "unknown"),
        ({}, {}, "v1.34.3", (), "kubeadm"),
        ({}, {"etcd-cafile": "/etc/ssl/etcd/ssl/ca.pem"}, "v1.34.3", (), "kubespray"),
        ({}, None, "v1.34.3+k0s", (), "k0s"),
        ({}, None, "v1.34.3", ["k0s"], "k0s"),
        ({}, None, "v1.34.3+k3s1", ["k0s"], "k3s"),
        ({"etcd.rke2.cattle.io/node-name": "a"}, {}, "v1.34.3", (), "rke2"),
    ],
)
def test_each_distribution_is_told_by_its_signs(annotations, flags, server, controllers, name):
    pods = [] if flags is None else [StaticPod("kube-apiserver", "a", "cp-1", True, flags=flags)]
    assert detected([control_node(1, annotations=annotations)], pods, server, controllers) == name


def test_only_its_own_folder_knows_of_kubeadm():
    root = Path(__file__).parents[2]
    folders = ("offramp/rules", "offramp/work", "activities", "workflows")
    files = [path for folder in folders for path in (root / folder).rglob("*.py")]
    assert files and [path.name for path in files if "kubeadm" in path.read_text().lower()] == []


def test_talos_is_not_taken_for_kubeadm():
    nodes = [control_node(1, os_image="Talos (v1.11.2)")]
    assert detected(nodes, static_pods(nodes), "v1.34.3") == "talos"
    assert "talosctl reset" in how_to_stop("cp-1", FACTS["talos"])


def test_rke2_is_asked_on_the_loopback_and_in_the_folder_that_it_uses():
    flags = {
        "etcd": {"config-file": "/data/rke2/server/db/etcd/config"},
        "kube-apiserver": {"etcd-servers": "https://[::1]:2379"},
    }
    pods = [StaticPod(name, name, "cp-1", True, flags=each) for name, each in flags.items()]
    topology = Topology([control_node(1)], pods)
    (route,) = access_method(
        Access.EXEC, None, Settings(Config()), topology, TlsCredentials(""), ""
    ).seeds
    assert route.url == "https://[::1]:2379"
    assert route.snapshot_path("a.db") == "/data/rke2/server/db/etcd/a.db"
