"""The bed, whatever installs its cluster: a folder, a network and an operator."""

import os
import shutil
import sys
from pathlib import Path

from tests.real.bed import images, programs
from tests.real.bed.machine import Machine
from tests.real.bed.network import GATEWAY, Network, address_of
from tests.real.bed.processes import BedError, Cgroups, own_cgroups, run, write


def why_it_cannot_run():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "it needs root on Linux, to create namespaces and cgroups"
    if "memory" not in own_cgroups():
        return "it needs cgroup v1, and this host has only v2"
    if "VERSION_CODENAME=bookworm" not in Path("/etc/os-release").read_text():
        return "it needs Debian 12, whose haproxy and mmdebstrap it unpacks"
    tools = {"ip": "iproute2", "ssh": "openssh-client", "nsenter": "util-linux", "gpg": "gpg"}
    if missing := [package for tool, package in tools.items() if not shutil.which(tool)]:
        return f"it needs more programs: apt-get install {' '.join(missing)}"
    return None


class Bed:
    """A distribution's subclass adds `up` and `add`, and has its own `machine` and `balancer`."""

    why_it_cannot_run = staticmethod(why_it_cannot_run)
    balancer = f"listen unused\n  bind {GATEWAY}:6443\n"
    kubectl_version = programs.VERSIONS[-1]

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.mirror = self.folder / "mirror"
        self.network = Network(self.folder / "network", self.mirror)

    def machine(self, name):
        return Machine(self, name)

    @property
    def cgroups(self):
        return Cgroups(map(Path, (self.folder / "cgroups").read_text().splitlines()))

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
        if why := self.why_it_cannot_run():
            raise BedError(f"the real bed cannot run here: {why}")
        if self.folder.exists():
            raise BedError(f"{self.folder} exists; take that bed down first")
        programs.install()
        self.folder.mkdir(mode=0o700, parents=True)
        cgroups = Cgroups.below_ours()
        write(self.folder / "cgroups", "\n".join(map(str, cgroups.paths)))
        self.cgroups.create()
        self.cgroups.set("cpu.shares", "4096")  # Or the whole cluster weighs as one busy process.
        self._write_operators_files()
        self.mirror.mkdir()
        (self.mirror / "v2").symlink_to(images.registry())
        self.network.start(self.balancer)

    def down(self):
        if not (self.folder / "cgroups").exists():
            return
        for folder in (*self.folder.glob("cp-[0-9]*"), *self.folder.glob("w-[0-9]*")):
            self.machine(folder.name).discard()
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
        kubectl = programs.CACHE / f"kubernetes-{self.kubectl_version}/bin/kubectl"
        (folder / "bin/kubectl").symlink_to(kubectl)
