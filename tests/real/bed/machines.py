"""One machine of the bed: a root folder, namespaces and cgroups of its own."""

import json
import os
import shutil
import uuid
from pathlib import Path

from tests.real.bed import programs
from tests.real.bed.base_machine import BaseMachine
from tests.real.bed.network import GATEWAY
from tests.real.bed.processes import BedError, until, write

_FILES = Path(__file__).with_name("machine")
_FOLDERS = (
    *("usr", "local/bin", "local/sbin", "opt/cache", "proc", "sys", "dev", "run", "tmp", "mnt"),
    *("root", "var/log", "var/lib", "etc/kubernetes/manifests"),
)
_LINKED = (
    *("debian/usr/bin/containerd", "debian/usr/bin/containerd-shim-runc-v2", "debian/usr/bin/ctr"),
    *("debian/usr/sbin/runc", "etcd/bin/etcdctl"),
)
_SSHD = "HostKey /etc/ssh/key\nAuthorizedKeysFile /etc/ssh/key.pub\nPasswordAuthentication no"
# etcd 3.4 has neither /livez nor /readyz.
_ETCD_PATCH = [
    {"op": "replace", "path": f"/spec/containers/0/{probe}Probe/httpGet/path", "value": "/health"}
    for probe in ("liveness", "readiness", "startup")
]


class Machine(BaseMachine):
    @property
    def root(self):
        return self._folder / "root"

    def prefix(self):
        """The start of a command that runs on this machine."""
        if not (pid := self._namespace.pid):
            raise BedError(f"{self.name} is off")
        return self._enter(pid)

    def etcdctl(self, *arguments):
        pki = "/etc/kubernetes/pki/etcd"
        client = f"{pki}/healthcheck-client"
        keys = (f"--cacert={pki}/ca.crt", f"--cert={client}.crt", f"--key={client}.key")
        return json.loads(self.run("etcdctl", *keys, "--write-out=json", *arguments))

    def power_on(self):
        """Each start has a new boot ID. A new machine gets the oldest Kubernetes version."""
        if self.is_on:
            return
        if is_new := not self.root.exists():
            self._build()
        self._cgroups.create()
        unshare = ("unshare", "--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork")
        boot = (_FILES / "boot", self.root, programs.CACHE)
        pid = self._namespace.start(*self._cgroups.prefix(), *unshare, *boot)
        self._bed.network.connect(self.name, pid)
        socket = Path(f"/proc/{pid}/root/run/containerd/containerd.sock")
        until(
            f"containerd on {self.name}",
            lambda: os.readlink(f"/proc/{pid}/cwd") == "/" and socket.exists(),
            60,
        )
        if is_new:
            self.run("install-kubernetes", programs.VERSIONS[0])

    def _build(self):
        root = self.root
        for folder in _FOLDERS:
            (root / folder).mkdir(parents=True)
        for link in ("bin", "sbin", "lib", "lib64"):
            (root / link).symlink_to(f"usr/{link}")
        (root / "var/run").symlink_to("/run")
        for name, text in self._etc().items():
            write(root / "etc" / name, f"{text}\n")
        for version, images in programs.install().items():
            write(root / "etc/images" / version, images)
        for key in ("key", "key.pub"):
            shutil.copy(self._bed.folder / key, root / "etc/ssh")
        for script in ("init", "systemctl", "sudo", "crictl", "reboot", "install-kubernetes"):
            shutil.copy(_FILES / script, root / "local/sbin")
        for program in _LINKED:
            (root / "local/bin" / Path(program).name).symlink_to(f"/opt/cache/{program}")

    def _etc(self):
        return {
            "hostname": self.name,
            "address": self.address,
            "gateway": GATEWAY,
            "role": "ControlPlane" if self.is_control_plane else "Worker",
            "machine-id": uuid.uuid4().hex,
            "product_uuid": uuid.uuid4(),
            "hosts": f"127.0.0.1 localhost\n{self.address} {self.name}",
            "resolv.conf": "nameserver 127.0.0.1",
            "passwd": "root:*:0:0::/root:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false",
            "group": "root:x:0:",
            "os-release": Path("/etc/os-release").read_text(),
            "containerd/config.toml": (_FILES / "containerd.toml").read_text(),
            "cni/net.d/10-bed.conflist": self._pod_network(),
            "ssh/sshd_config": _SSHD,
            "patches/etcd+json.json": json.dumps(_ETCD_PATCH),
        }
