"""The objects that the lab creates: each flavour's Node and mirror pods, and definitions."""

from offramp.kube.resources import DEFINITIONS, Resource
from offramp.lab.flavour import Flavour
from offramp.lab.machine import Machine
from offramp.model.base import Json
from offramp.model.kubernetes import Role
from offramp.model.names import ZONE_LABEL

_VERSION_SUFFIXES = {
    Flavour.K0S: "+k0s",
    Flavour.K3S: "+k3s1",
    Flavour.RKE2: "+rke2r1",
}
_KUBEADM_PKI = "/etc/kubernetes/pki/etcd"
_KUBESPRAY_CA_FLAG = "--etcd-cafile=/etc/ssl/etcd/ssl/ca.pem"
_RKE2_SERVER = "/data/rke2/server"  # This is not the default, so that nothing can assume it.
_RKE2_PKI = f"{_RKE2_SERVER}/tls/etcd"


def node(machine: Machine) -> Json:
    flavour = machine.infra.shape.flavour
    labels = {"kubernetes.io/hostname": machine.name, "kubernetes.io/os": "linux"}
    labels |= {ZONE_LABEL: machine.zone} if machine.zone else {}
    annotations, taints = {}, []
    if machine.role is Role.WORKER:
        labels["node-role.kubernetes.io/worker"] = ""
    else:
        labels["node-role.kubernetes.io/control-plane"] = ""
        taints.append({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"})
        if flavour.is_rancher:
            labels["node-role.kubernetes.io/etcd"] = "true"
            annotations[f"etcd.{flavour}.cattle.io/node-name"] = machine.member_name
            annotations[f"etcd.{flavour}.cattle.io/node-address"] = machine.address
    capacity = {"cpu": "64", "memory": "256Gi", "pods": "250"}
    return {
        "metadata": {"name": machine.name, "labels": labels, "annotations": annotations},
        "spec": {"providerID": machine.provider_id, "taints": taints},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "InternalIP", "address": machine.address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": machine.infra.kubelet_port}},
            "nodeInfo": {
                "kubeletVersion": machine.version + _VERSION_SUFFIXES.get(flavour, ""),
                "systemUUID": machine.uuid,
                "bootID": machine.boot_id,
            },
            **readiness(machine, "True"),
        },
    }


def readiness(machine: Machine, status: str) -> Json:
    now = machine.kube.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
    return {"conditions": [{"type": "Ready", "status": status, "reason": "Lab", **times}]}


def mirror_pods(machine: Machine, node_uid: str, etcd_servers: str) -> list[Json]:
    flavour, local = machine.infra.shape.flavour, "https://127.0.0.1:2379"
    port = f"--secure-port={machine.infra.api_port}"
    api_server = [f"--etcd-servers={local}", port]
    commands = {
        Flavour.KUBEADM: {
            "kube-apiserver": api_server,
            "etcd": [
                f"--name={machine.member_name}",
                f"--data-dir={machine.folder / 'etcd'}",
                f"--listen-client-urls={local},{machine.client_url}",
                f"--trusted-ca-file={_KUBEADM_PKI}/ca.crt",
                f"--cert-file={_KUBEADM_PKI}/server.crt",
                f"--key-file={_KUBEADM_PKI}/server.key",
                f"--peer-cert-file={_KUBEADM_PKI}/peer.crt",
                f"--peer-key-file={_KUBEADM_PKI}/peer.key",
            ],
        },
        Flavour.KUBESPRAY: {
            "kube-apiserver": [f"--etcd-servers={etcd_servers}", _KUBESPRAY_CA_FLAG, port]
        },
        Flavour.RKE2: {
            "kube-apiserver": api_server,
            "etcd": [f"--config-file={_RKE2_SERVER}/db/etcd/config"],
        },
    }.get(flavour, {})
    if commands:  # These pods have no process, since the lab runs one of each per cluster.
        commands |= {"kube-controller-manager": [], "kube-scheduler": []}
    return [_mirror_pod(machine, node_uid, name, flags) for name, flags in commands.items()]


def _mirror_pod(machine: Machine, node_uid: str, component: str, flags: list[str]) -> Json:
    owner = {"apiVersion": "v1", "kind": "Node", "name": machine.name, "uid": node_uid}
    image = f"{component}:{machine.server_version}"
    return {
        "metadata": {
            "name": f"{component}-{machine.name}",
            "namespace": "kube-system",
            "labels": {"component": component, "tier": "control-plane"},
            "annotations": {"kubernetes.io/config.mirror": machine.uuid},
            "ownerReferences": [{**owner, "controller": True}],
        },
        "spec": {
            "nodeName": machine.name,
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": component, "image": image, "command": [component, *flags]}],
        },
    }


def files_in_etcd_pod(machine: Machine) -> dict[str, str]:
    """Maps the certificate paths in this distribution's etcd pod to the lab's own files."""
    ca, pair = machine.infra.etcd_ca.cert, machine.etcd_pair
    folder, ca_name, names = _KUBEADM_PKI, "ca", ("server", "peer")
    if machine.infra.shape.flavour is Flavour.RKE2:
        folder, ca_name, names = _RKE2_PKI, "server-ca", ("server-client", "peer-server-client")
    files = {f"{folder}/{ca_name}.crt": str(ca)}
    for name in names:
        files |= {f"{folder}/{name}.crt": str(pair.cert), f"{folder}/{name}.key": str(pair.key)}
    return files


def open_definition(resource: Resource, kind: str, scope: str = "Cluster") -> Json:
    """Returns a CRD whose schema accepts any content."""
    group, _, version = resource.api.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": DEFINITIONS.api,
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": resource.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
