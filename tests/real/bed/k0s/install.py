"""Installing and joining k0s, with the settings that a machine in namespaces needs."""

import shutil

import yaml

from tests.real.bed import images
from tests.real.bed.machine import KUBELET_SETTINGS
from tests.real.bed.network import CONTROL_PLANE, GATEWAY, address_of
from tests.real.bed.processes import until, write

# As in k0s's guide to high availability, the checks are plain TCP. Controllers join at 9443.
BALANCER = """\
defaults
  mode tcp
  timeout connect 3s
  timeout client 1h
  timeout server 1h
  retries 3
  option redispatch 1
  default-server check fall 2 rise 1
""" + "".join(
    f"listen port-{port}\n  bind {GATEWAY}:{port}\n"
    + "".join(f"  server {name} {address_of(name)}:{port}\n" for name in CONTROL_PLANE)
    for port in (6443, 9443)
)
# These need images or programs that the bed does not have.
_DISABLED = "konnectivity-server,metrics-server,coredns,helm,windows-node"


def configuration(machine, load_balancer):
    api = {"address": machine.address, "sans": [GATEWAY]}
    if load_balancer:
        api["externalAddress"] = GATEWAY
    spec = {
        "api": api,
        "storage": {"type": "etcd", "etcd": {"peerAddress": machine.address}},
        "network": {"provider": "custom", "kubeProxy": {"disabled": True}},
        "images": {"default_pull_policy": "Never"},
        "telemetry": {"enabled": False},
        "workerProfiles": [{"name": "default", "values": KUBELET_SETTINGS}],
    }
    kind = {"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig"}
    return yaml.safe_dump(kind | {"metadata": {"name": "k0s"}, "spec": spec})


def provide_images(machine):
    """k0s imports what it finds in this folder, and `k0s reset` deletes it."""
    if machine.runs_pods:
        (folder := machine.root / "var/lib/k0s/images").mkdir(parents=True, exist_ok=True)
        for image in images.PRELOADED:
            shutil.copy(images.archive_of(image), folder)


def install_arguments(machine):
    """What follows `k0s install` on this machine, but for its token."""
    kubelet = ["--iptables-mode=legacy"]
    if not machine.is_control_plane:
        return ["worker", *kubelet]
    controller = ["controller", "--config=/etc/k0s/k0s.yaml", f"--disable-components={_DISABLED}"]
    return [*controller, "--enable-worker", *kubelet] if machine.runs_pods else controller


def start(machine, through=None):
    """With no machine to join through, this is the first controller."""
    arguments = install_arguments(machine)
    if through:
        create = ("k0s", "token", "create", f"--role={arguments[0]}", "--expiry=2h")
        token = until(f"a token from {through.name}", lambda: through.run(*create, timeout=120))
        write(machine.root / "etc/k0s/token", token, 0o600)
        arguments.append("--token-file=/etc/k0s/token")
    provide_images(machine)
    machine.run("systemctl", "reset-failed")  # Or a unit from before a reset counts as installed.
    machine.run("k0s", "install", *arguments)
    machine.run("k0s", "start")


def await_api_server(controller):
    ask = ("k0s", "kubectl", "--server=https://localhost:6443", "--request-timeout=10s", "get")
    until(f"{controller.name}'s API server", lambda: controller.run(*ask, "--raw=/readyz"), 300)


def admin_kubeconfig(controller):
    """It goes through the load balancer, whether or not k0s knows of one."""
    kubeconfig = yaml.safe_load(controller.run("k0s", "kubeconfig", "admin"))
    kubeconfig["clusters"][0]["cluster"]["server"] = f"https://{GATEWAY}:6443"
    return yaml.safe_dump(kubeconfig)
