"""A kubeadm cluster: bringing it up, and adding machines to it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.real.bed import programs
from tests.real.bed.bed import Bed
from tests.real.bed.kubeadm import install, packages
from tests.real.bed.kubeadm.machine import KubeadmMachine
from tests.real.bed.processes import until

_COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


class KubeadmBed(Bed):
    balancer = install.BALANCER
    kubectl_version = programs.VERSIONS[0]

    def machine(self, name):
        return KubeadmMachine(self, name)

    def control_plane(self):
        """The control-plane machines that have a Node."""
        names = self.kubectl("get", "nodes", "--output=jsonpath={.items[*].metadata.name}").split()
        return [machine for machine in map(self.machine, names) if machine.is_control_plane]

    def prepare(self):
        super().prepare()
        (self.mirror / "core:").symlink_to(packages.repository() / "core:")

    def up(self, control_planes=3, workers=2):
        self.prepare()
        first, *others = [self.machine(f"cp-{n + 1}") for n in range(control_planes)]
        nodes = [self.machine(f"w-{n + 1}") for n in range(workers)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(KubeadmMachine.power_on, [first, *others, *nodes]))
            install.init(first)
            shutil.copy(first.root / "etc/kubernetes/admin.conf", self.folder)
            joins = [pool.submit(install.join, machine, first) for machine in nodes]
            for machine in others:
                install.join(machine, first)
            for join in joins:
                join.result()
        self.await_ready(first, *others, *nodes)

    def add(self, name, through):
        machine = self.machine(name)
        machine.power_on()
        install.join(machine, self.machine(through))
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
