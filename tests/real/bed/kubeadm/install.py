"""kubeadm init and kubeadm join, with the settings that a machine in namespaces needs."""

import json

from tests.real.bed import images, programs
from tests.real.bed.machine import KUBELET_SETTINGS
from tests.real.bed.network import CONTROL_PLANE, GATEWAY, address_of
from tests.real.bed.processes import write

# As in kubeadm's guide to high availability, a server that fails its checks gets no new
# connections and keeps those that it has.
BALANCER = f"""\
listen api
  mode tcp
  bind {GATEWAY}:6443
  timeout connect 5s
  timeout client 20s
  timeout server 20s
  retries 1
  option redispatch
  option httpchk GET /healthz
  balance roundrobin
""" + "".join(
    f"  server {name} {address_of(name)}:6443 check check-ssl verify none\n"
    for name in CONTROL_PLANE
)
_CLUSTER = {
    "kind": "ClusterConfiguration",
    "kubernetesVersion": f"v{programs.VERSIONS[0]}",
    "controlPlaneEndpoint": f"{GATEWAY}:6443",
    "imageRepository": images.REPOSITORY,
    "encryptionAlgorithm": "ECDSA-P256",
    "dns": {"disabled": True},
    "etcd": {"local": {"dataDir": "/var/lib/etcd", "imageTag": f"{programs.ETCD}-0"}},
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    **KUBELET_SETTINGS,
}
_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "conntrack": {"maxPerCore": 0},  # That limit is the host's.
    "oomScoreAdj": 0,
}


def init(machine):
    _kubeadm(machine, "init", {"kind": "InitConfiguration"}, _CLUSTER, _KUBELET, _PROXY)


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
    local = {"patches": {"directory": "/etc/patches"}}
    _write_configuration(machine, local | first, *others)
    printed = machine.run(
        "sh", "-c", f"kubeadm {verb} --config /etc/kubeadm.yaml 2>&1", timeout=600
    )
    write(machine.root / "var/log/kubeadm.log", printed)


def _write_configuration(machine, *documents):
    versioned = [{"apiVersion": "kubeadm.k8s.io/v1beta4"} | document for document in documents]
    write(machine.root / "etc/kubeadm.yaml", "\n---\n".join(map(json.dumps, versioned)))
