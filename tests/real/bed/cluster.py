"""The whole bed: bringing it up, the operator's view of it, and taking it down."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.real.bed import kubeadm, programs
from tests.real.bed.machines import Machine
from tests.real.bed.network import Network, address_of
from tests.real.bed.processes import BedError, Cgroups, own_cgroups, run, until, write

_COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


def why_it_cannot_run():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "it needs root on Linux, to create namespaces and cgroups"
    if "memory" not in own_cgroups():
        return "it needs cgroup v1, and this host has only v2"
    if "VERSION_CODENAME=bookworm" not in Path("/etc/os-release").read_text():
        return "it needs Debian 12, whose containerd, sshd and haproxy it unpacks"
    tools = {"ip": "iproute2", "ssh": "openssh-client", "nsenter": "util-linux"}
    if missing := [package for tool, package in tools.items() if not shutil.which(tool)]:
        return f"it needs more programs: apt-get install {' '.join(missing)}"
    return None


class Bed:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.network = Network(self.folder / "network")

    @property
    def cgroups(self):
        return Cgroups(map(Path, (self.folder / "cgroups").read_text().splitlines()))

    def machine(self, name):
        return Machine(self, name)

    def control_plane(self):
        """The control-plane machines that have a Node."""
        names = self.kubectl("get", "nodes", "--output=jsonpath={.items[*].metadata.name}").split()
        return [machine for machine in map(self.machine, names) if machine.is_control_plane]

    def operator(self):
        """The start of a command that runs in the bed's network, with admin.conf and ssh."""
        proxies = [f"--unset={name}" for name in os.environ if name.lower().endswith("_proxy")]
        return [
            *self.network.prefix(),
            *("env", *proxies),
            f"PATH={self.folder}/bin:{os.environ['PATH']}",
            f"KUBECONFIG={self.folder}/admin.conf",
            f"XDG_STATE_HOME={self.folder}/state",
        ]

    def kubectl(self, *arguments, **options):
        return run(*self.operator(), "kubectl", "--request-timeout=20s", *arguments, **options)

    def prepare(self):
        """Starts the network, with no machine in it."""
        if why := why_it_cannot_run():
            raise BedError(f"the real bed cannot run here: {why}")
        if self.folder.exists():
            raise BedError(f"{self.folder} exists; take that bed down first")
        programs.install()
        self.folder.mkdir(mode=0o700, parents=True)
        write(self.folder / "cgroups", "\n".join(map(str, Cgroups.below_ours().paths)))
        self.cgroups.create()
        self.cgroups.set("cpu.shares", "4096")  # Or the whole cluster weighs as one busy process.
        self._write_operators_files()
        self.network.start()

    def up(self, control_planes=3, workers=2):
        self.prepare()
        first, *others = [self.machine(f"cp-{n + 1}") for n in range(control_planes)]
        nodes = [self.machine(f"w-{n + 1}") for n in range(workers)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(Machine.power_on, [first, *others, *nodes]))
            kubeadm.init(first)
            shutil.copy(first.root / "etc/kubernetes/admin.conf", self.folder)
            joins = [pool.submit(kubeadm.join, machine, first) for machine in nodes]
            for machine in others:
                kubeadm.join(machine, first)
            for join in joins:
                join.result()
        self.await_ready(first, *others, *nodes)

    def add(self, name, through):
        machine = self.machine(name)
        machine.power_on()
        kubeadm.join(machine, self.machine(through))
        self.await_ready(machine)

    def await_ready(self, *machines):
        objects = [f"node/{machine.name}" for machine in machines]
        objects += [
            f"pod/{component}-{machine.name}"
            for machine in machines
            for component in _COMPONENTS * machine.is_control_plane
        ]
        wait = ("wait", "--namespace=kube-system", "--for=condition=Ready", "--timeout=10s")
        until("the Nodes and their static pods", lambda: self.kubectl(*wait, *objects), 240)

    def down(self):
        if not (self.folder / "cgroups").exists():
            return
        for root in self.folder.glob("*/root"):
            self.machine(root.parent.name).power_off()
        self.network.stop()
        self.cgroups.remove()
        shutil.rmtree(self.folder)

    def _write_operators_files(self):
        folder = self.folder
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        write(folder / "known_hosts", f"10.77.0.* {(folder / 'key.pub').read_text()}")
        names = [f"{role}-{number}" for role in ("cp", "w") for number in range(1, 10)]
        settings = [
            *("User root", f"IdentityFile {folder}/key", "IdentitiesOnly yes"),
            f"UserKnownHostsFile {folder}/known_hosts",
            *(f"Host {name}\n  HostName {address_of(name)}" for name in names),
        ]
        write(folder / "ssh_config", "\n".join(settings) + "\n")
        ssh = f'#!/bin/sh\nexec {shutil.which("ssh")} -F "{folder}/ssh_config" "$@"\n'
        write(folder / "bin/ssh", ssh, 0o755)
        kubectl = programs.CACHE / f"kubernetes-{programs.VERSIONS[0]}/bin/kubectl"
        (folder / "bin/kubectl").symlink_to(kubectl)
