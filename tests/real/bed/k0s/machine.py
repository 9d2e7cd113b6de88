"""A machine that has k0s, its configuration and the programs that it runs."""

import shutil

from tests.real.bed import programs
from tests.real.bed.k0s import install
from tests.real.bed.machine import FILES, Machine
from tests.real.bed.processes import write

_PKI = "/var/lib/k0s/pki"
_ETCD = f"""#!/bin/bash
# etcd 3.4 knows neither --tls-min-version nor the names of k0s's cipher suites.
for word; do
    case $word in --tls-min-version=* | --cipher-suites=*) ;; *) kept+=("$word") ;; esac
done
exec -a "$0" /opt/cache/{programs.ETCD_FOLDER}/bin/etcd "${{kept[@]}}"
"""
# A release of k0s holds these programs. Here they follow the minor version of the host's k0s.
_KUBERNETES = f"""#!/bin/bash
minor=$(/usr/local/bin/k0s version | cut -d . -f 1,2)
for version in {" ".join(programs.VERSIONS)}; do [ "v${{version%.*}}" = "$minor" ] && break; done
exec -a "$0" "/opt/cache/kubernetes-$version/bin/${{0##*/}}" "$@" "--version=v$version+k0s"
"""


class K0sMachine(Machine):
    etcd_keys = (
        f"--cacert={_PKI}/etcd/ca.crt",
        f"--cert={_PKI}/apiserver-etcd-client.crt",
        f"--key={_PKI}/apiserver-etcd-client.key",
    )

    @property
    def runs_pods(self):
        return not self.is_control_plane or self._bed.settings["controllers_run_pods"]

    def _build(self):
        super()._build()
        settings, root = self._bed.settings, self.root
        local = root / "usr/local/bin"
        shutil.copy(settings["program"], local / "k0s")
        for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"):
            write(local / name, _KUBERNETES, 0o755)
        self._mask("containerd.service")  # k0s runs it.
        write(root / "etc/k0s/containerd.toml", (FILES / "containerd.toml").read_text())
        install.provide_images(self)
        if self.is_control_plane:
            write(local / "etcd", _ETCD, 0o755)
            write(root / "etc/k0s/k0s.yaml", install.configuration(self, settings["load_balancer"]))
