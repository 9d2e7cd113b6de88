"""A k0s cluster: bringing it up, and adding machines to it."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.real.bed import bed
from tests.real.bed.k0s import install
from tests.real.bed.k0s.machine import K0sMachine
from tests.real.bed.processes import run, until, write

NEW, OLD = "REAL_K0S", "REAL_K0S_OLD"
"""These variables name a k0s 1.34, and for an upgrade also a k0s 1.33."""


def why_it_cannot_run(variable=NEW):
    if why := bed.why_it_cannot_run():
        return why
    if not (program := os.environ.get(variable)):
        return f"it needs a k0s program, and {variable} is not set to the path of one"
    if not shutil.which(program):
        return f"it needs a k0s program, and {variable} names {program}, which is no program"
    return None


class K0sBed(bed.Bed):
    balancer = install.BALANCER
    why_it_cannot_run = staticmethod(why_it_cannot_run)

    @property
    def settings(self):
        """They are in a file, so that another process can add a machine like the others."""
        return json.loads((self.folder / "settings.json").read_text())

    def machine(self, name):
        return K0sMachine(self, name)

    def prepare(self, controllers_run_pods=False, load_balancer=True, variable=NEW):
        super().prepare()
        settings = {
            "program": os.path.abspath(shutil.which(os.environ[variable])),
            "controllers_run_pods": controllers_run_pods,
            "load_balancer": load_balancer,
        }
        write(self.folder / "settings.json", json.dumps(settings))

    def up(
        self, controllers=3, workers=0, controllers_run_pods=False, load_balancer=True, variable=NEW
    ):
        self.prepare(controllers_run_pods, load_balancer, variable)
        first, *others = [self.machine(f"cp-{n + 1}") for n in range(controllers)]
        nodes = [self.machine(f"w-{n + 1}") for n in range(workers)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(K0sMachine.power_on, [first, *others, *nodes]))
        install.start(first)
        install.await_api_server(first)
        write(self.folder / "admin.conf", install.admin_kubeconfig(first), 0o600)
        for machine in others:
            install.start(machine, first)
            install.await_api_server(machine)  # etcd takes one new member at a time.
        for machine in nodes:
            install.start(machine, first)
        self.await_ready(first, *others, *nodes)
        until("the account for pods", lambda: self.kubectl("get", "serviceaccount/default"))

    def publish(self, program):
        """Lays the program out on the mirror as its release is, and returns its version."""
        version = run(program, "version").strip()
        name = f"k0s-{version}-{run('dpkg', '--print-architecture').strip()}"
        (folder := self.mirror / "k0s" / version).mkdir(parents=True, exist_ok=True)
        shutil.copy(program, folder / name)
        write(folder / "sha256sums.txt", run("sha256sum", "--binary", name, cwd=folder))
        return version

    def add(self, name, through):
        machine = self.machine(name)
        machine.power_on()
        install.start(machine, self.machine(through))
        self.await_ready(machine)

    def await_ready(self, *machines):
        for machine in machines:
            if machine.is_control_plane:
                install.await_api_server(machine)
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
