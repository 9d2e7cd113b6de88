"""kubeadm init and kubeadm join, with the settings that a machine in namespaces needs."""

import json

from tests.real.bed import programs
from tests.real.bed.network import GATEWAY
from tests.real.bed.processes import write

_CLUSTER = {
    "kind": "ClusterConfiguration",
    "kubernetesVersion": f"v{programs.VERSIONS[0]}",
    "controlPlaneEndpoint": f"{GATEWAY}:6443",
    "imageRepository": programs.REPOSITORY,
    "encryptionAlgorithm": "ECDSA-P256",
    "dns": {"disabled": True},
    "proxy": {"disabled": True},
    "etcd": {"local": {"dataDir": "/var/lib/etcd", "imageTag": f"{programs.ETCD}-0"}},
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    # The disk is the host's, and an image that is collected cannot be pulled again.
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {
        "nodefs.available": "0%",
        "imagefs.available": "0%",
        "nodefs.inodesFree": "0%",
    },
}


def init(machine):
    _kubeadm(machine, "init", {"kind": "InitConfiguration"}, _CLUSTER, _KUBELET)


def join(machine, through):
    words = through.run("kubeadm", "token", "create", "--print-join-command").split()
    token = {"apiServerEndpoint": words[2], "token": words[4], "caCertHashes": [words[6]]}
    configuration = {"kind": "JoinConfiguration", "discovery": {"bootstrapToken": token}}
    if machine.is_control_plane:
        upload = ("kubeadm", "init", "phase", "upload-certs", "--upload-certs")
        # Without a file, kubeadm would look up the latest release on the internet.
        _write_configuration(through, _CLUSTER)
        key = through.run(*upload, "--config", "/etc/kubeadm.yaml").split()[-1]
        configuration["controlPlane"] = {"certificateKey": key}
    _kubeadm(machine, "join", configuration)


def _kubeadm(machine, verb, first, *others):
    local = {
        "nodeRegistration": {"imagePullPolicy": "Never"},
        "patches": {"directory": "/etc/patches"},
    }
    _write_configuration(machine, local | first, *others)
    printed = machine.run(
        "sh", "-c", f"kubeadm {verb} --config /etc/kubeadm.yaml 2>&1", timeout=600
    )
    write(machine.root / "var/log/kubeadm.log", printed)


def _write_configuration(machine, *documents):
    versioned = [{"apiVersion": "kubeadm.k8s.io/v1beta4"} | document for document in documents]
    write(machine.root / "etc/kubeadm.yaml", "\n---\n".join(map(json.dumps, versioned)))
