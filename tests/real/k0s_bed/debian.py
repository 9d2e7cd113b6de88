"""Fills the bed's cache with a Debian 12 root, on which every systemd machine's disk lies."""

import os

from tests.real.bed import programs
from tests.real.bed.processes import run

_FOLDER = programs.CACHE / "debian-root"
_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "sudo", "openssh-server", "procps"),
    *("iproute2", "iptables", "containerd", "runc"),
)


def root():
    with programs.locked():
        programs.once(_FOLDER.name, _bootstrap, *_PACKAGES)
    return _FOLDER / "root"


def _bootstrap(folder, packages):
    programs.from_debian(folder, ["debootstrap"])
    run(
        # Whatever it mounts or starts ends with it.
        *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"),
        *(folder / "usr/sbin/debootstrap", "--variant=minbase", f"--include={','.join(packages)}"),
        *("bookworm", folder / "root"),
        env=os.environ | {"DEBOOTSTRAP_DIR": str(folder / "usr/share/debootstrap")},
    )
    for package in folder.glob("root/var/cache/apt/archives/*.deb"):
        package.unlink()
