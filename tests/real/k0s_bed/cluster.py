"""The whole k0s bed: bringing it up, and adding machines to it."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.real.bed import base_bed, programs
from tests.real.bed.processes import until, write
from tests.real.k0s_bed import k0s
from tests.real.k0s_bed.machines import K0sMachine

IDLE_IMAGE = f"{programs.REPOSITORY}/app:1"
"""It is on each machine that runs pods, and waits for a signal."""
SHELL_IMAGE = f"{programs.REPOSITORY}/busybox:1"
"""It is there too, and has sh and nsenter."""

_VARIABLE = "REAL_K0S"


def why_it_cannot_run():
    if why := base_bed.why_it_cannot_run():
        return why
    if not (program := os.environ.get(_VARIABLE)):
        return f"it needs a k0s program, and {_VARIABLE} is not set to the path of one"
    if not shutil.which(program):
        return f"it needs a k0s program, and {_VARIABLE} names {program}, which is no program"
    return None


class K0sBed(base_bed.BaseBed):
    balancer = k0s.BALANCER
    kubectl_version = k0s.KUBERNETES
    runs_systemd = True
    why_it_cannot_run = staticmethod(why_it_cannot_run)

    @property
    def settings(self):
        """They are in a file, so that another process can add a machine like the others."""
        return json.loads((self.folder / "settings.json").read_text())

    def machine(self, name):
        return K0sMachine(self, name)

    def prepare(self, controllers_run_pods=False, load_balancer=True):
        super().prepare()
        settings = {
            "program": os.path.abspath(shutil.which(os.environ[_VARIABLE])),
            "controllers_run_pods": controllers_run_pods,
            "load_balancer": load_balancer,
        }
        write(self.folder / "settings.json", json.dumps(settings))

    def up(self, controllers=3, workers=0, controllers_run_pods=False, load_balancer=True):
        self.prepare(controllers_run_pods, load_balancer)
        first, *others = [self.machine(f"cp-{n + 1}") for n in range(controllers)]
        nodes = [self.machine(f"w-{n + 1}") for n in range(workers)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(K0sMachine.power_on, [first, *others, *nodes]))
        k0s.start(first)
        k0s.await_api_server(first)
        write(self.folder / "admin.conf", k0s.admin_kubeconfig(first), 0o600)
        for machine in others:
            k0s.start(machine, first)
            k0s.await_api_server(machine)  # etcd takes one new member at a time.
        for machine in nodes:
            k0s.start(machine, first)
        self.await_ready(first, *others, *nodes)
        until("the account for pods", lambda: self.kubectl("get", "serviceaccount/default"))

    def add(self, name, through):
        machine = self.machine(name)
        machine.power_on()
        k0s.start(machine, self.machine(through))
        self.await_ready(machine)

    def await_ready(self, *machines):
        for machine in machines:
            if machine.is_control_plane:
                k0s.await_api_server(machine)
                self._await(f"etcdmember/{machine.name}", "condition=Joined")
                self._await(f"controlnode/{machine.name}", "create")
            if machine.runs_pods:
                self._await_kubelet(machine.name)

    def _await_kubelet(self, name):
        self._await(f"node/{name}", "condition=Ready")
        # Logs and metrics need its certificate, which k0s approves some seconds later.
        health = f"--raw=/api/v1/nodes/{name}/proxy/healthz"
        until(f"the kubelet on {name}", lambda: self.kubectl("get", health))

    def _await(self, name, state):
        until(name, lambda: self.kubectl("wait", f"--for={state}", "--timeout=10s", name), 300)
