"""Fills the bed's cache with Debian 12 roots, on which the machines' disks lie."""

import os

from tests.real.bed import programs
from tests.real.bed.processes import run

_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "sudo", "openssh-server", "procps", "curl"),
    *("iproute2", "iptables", "containerd", "runc"),
)


def root(name="debian-machine", *more):
    with programs.locked():
        programs.once(name, _bootstrap, *_PACKAGES, *more)
    return programs.CACHE / name / "root"


def root_with_dnf():
    return root("debian-dnf", "dnf", "dnf-plugins-core", "rpm", "createrepo-c", "locales")


def root_with_python():
    """It stands in for the Dockerfile's base image."""
    with programs.locked():
        programs.once(
            "debian-python", _bootstrap, "python3-venv", "python-is-python3", "ca-certificates"
        )
    return programs.CACHE / "debian-python/root"


def _bootstrap(folder, packages):
    programs.from_debian(folder, ["mmdebstrap"])
    run(
        # Whatever it mounts or starts ends with it.
        *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"),
        *(folder / "usr/bin/mmdebstrap", "--variant=minbase", f"--include={','.join(packages)}"),
        *("--aptopt=APT::Sandbox::User root", "bookworm", folder / "root"),
        env=os.environ | {"LC_ALL": "C"},
    )
    (folder / "root/etc/apt/apt.conf.d/99mmdebstrap").unlink()
