"""A machine that is set up as kubeadm's manual says: containerd, and three held packages."""

import json
import shutil

from tests.real.bed import images, programs
from tests.real.bed.kubeadm import packages
from tests.real.bed.machine import FILES, Machine
from tests.real.bed.processes import until, write

_PKI = "/etc/kubernetes/pki/etcd"
# etcd 3.4 has neither /livez nor /readyz.
_ETCD_PATCH = [
    {"op": "replace", "path": f"/spec/containers/0/{probe}Probe/httpGet/path", "value": "/health"}
    for probe in ("liveness", "readiness", "startup")
]


class KubeadmMachine(Machine):
    etcd_keys = (
        f"--cacert={_PKI}/ca.crt",
        f"--cert={_PKI}/healthcheck-client.crt",
        f"--key={_PKI}/healthcheck-client.key",
    )

    def power_on(self):
        """A new machine gets the oldest Kubernetes version."""
        is_new = not self._disk.pid
        super().power_on()
        until("containerd", lambda: self.run("ctr", "version"), 60)
        if is_new:
            self.install(programs.VERSIONS[0])
            self.run("systemctl", "enable", "kubelet")
            for name in images.PRELOADED:
                inside = f"/opt/cache/{images.archive_of(name).relative_to(programs.CACHE)}"
                self.run("ctr", "--namespace=k8s.io", "images", "import", inside)

    def install(self, version):
        write(self.root / packages.SOURCE, packages.source(version))
        self.run("apt-get", "update")
        anyway = ("--yes", "--allow-change-held-packages", "--allow-downgrades")
        self.run("apt-get", "install", *anyway, *(f"{n}={version}-1.1" for n in packages.NAMES))
        self.run("apt-mark", "hold", *packages.NAMES)
        self.run("apt-get", "clean")

    def _build(self):
        super()._build()
        write(self.root / "etc/containerd/config.toml", (FILES / "containerd.toml").read_text())
        patch = [] if programs.OTHER_ETCD else _ETCD_PATCH
        write(self.root / "etc/patches/etcd+json.json", json.dumps(patch))
        shutil.copy(packages.repository() / "key.gpg", self.root / packages.KEYRING)
        # The unit would load a module into the host's kernel.
        override = "etc/systemd/system/containerd.service.d/bed.conf"
        write(self.root / override, "[Service]\nExecStartPre=\n")
