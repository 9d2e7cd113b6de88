"""A systemd machine that has k0s, its configuration and the programs that it runs."""

import json
import shutil
from pathlib import Path

from tests.real.bed import programs
from tests.real.bed.processes import write
from tests.real.k0s_bed import k0s
from tests.real.k0s_bed.systemd_machine import SystemdMachine

_CONTAINERD = Path(programs.__file__).with_name("machine") / "containerd.toml"
_KUBERNETES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
_ETCD = """#!/bin/bash
# etcd 3.4 knows neither --tls-min-version nor the names of k0s's cipher suites.
for word; do
    case $word in --tls-min-version=* | --cipher-suites=*) ;; *) kept+=("$word") ;; esac
done
exec -a "$0" /opt/cache/etcd/bin/etcd "${kept[@]}"
"""


class K0sMachine(SystemdMachine):
    @property
    def runs_pods(self):
        return not self.is_control_plane or self._bed.settings["controllers_run_pods"]

    def etcdctl(self, *arguments):
        pki = "/var/lib/k0s/pki"
        client = f"{pki}/apiserver-etcd-client"
        keys = (f"--cacert={pki}/etcd/ca.crt", f"--cert={client}.crt", f"--key={client}.key")
        return json.loads(self.run("etcdctl", *keys, "--write-out=json", *arguments))

    def _build(self):
        super()._build()
        settings, root = self._bed.settings, self.root
        local = root / "usr/local/bin"
        shutil.copy(settings["program"], local / "k0s")
        for name in _KUBERNETES:
            (local / name).symlink_to(f"/opt/cache/kubernetes-{k0s.KUBERNETES}/bin/{name}")
        self._mask("containerd.service")  # k0s runs it.
        write(root / "etc/k0s/containerd.toml", _CONTAINERD.read_text())
        write(root / "etc/cni/net.d/10-bed.conflist", self._pod_network())
        k0s.provide_images(self)
        if self.is_control_plane:
            write(local / "etcd", _ETCD, 0o755)
            (local / "etcdctl").symlink_to("/opt/cache/etcd/bin/etcdctl")
            write(root / "etc/k0s/k0s.yaml", k0s.configuration(self, settings["load_balancer"]))
