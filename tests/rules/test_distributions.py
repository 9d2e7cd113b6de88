"""What Offramp reads from other distributions' Nodes and static pods."""

from offramp.etcd.access import access_method
from offramp.etcd.credentials import TlsCredentials
from offramp.files.settings import Settings
from offramp.model.config import Access, Config
from offramp.model.etcd import Distribution
from offramp.model.kubernetes import StaticPod
from offramp.rules.node.shutdown import how_to_stop
from offramp.rules.topology import Topology, detect
from tests.rules.clusters import control_node, static_pods


def test_talos_is_not_taken_for_kubeadm():
    nodes = [control_node(1, os_image="Talos (v1.11.2)")]
    assert detect(nodes, static_pods(nodes), "v1.34.3", k0s=False) is Distribution.TALOS
    assert "talosctl reset" in how_to_stop("cp-1", Distribution.TALOS)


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
