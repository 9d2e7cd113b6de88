"""kured on the real bed, with a period of one minute and its other defaults."""

import os
from collections.abc import Sequence
from pathlib import Path

from tests.real.bed import images, programs
from tests.real.bed.kubeadm.cluster import KubeadmBed
from tests.real.bed.processes import until

VARIABLE = "REAL_KURED"
_MANIFEST = Path(__file__).with_name("kured.yaml")


def install(bed: KubeadmBed, machines: Sequence[str]) -> None:
    """Returns once each pod has made its first check, so that its start is not timed."""
    files = {"usr/bin/kured": Path(os.environ[VARIABLE])}
    images.publish("kured:1", files | {"usr/bin/nsenter": programs.CACHE / "debian/bin/busybox"})
    bed.kubectl("apply", "--filename", _MANIFEST)

    def have_checked() -> bool:
        logs = bed.kubectl("logs", "--namespace=kube-system", "--selector=app=kured", "--tail=1")
        return bool(logs.count("Reboot not required") == len(machines))

    until("kured's first checks", have_checked, 400)


def ask_for_reboots(bed: KubeadmBed, machines: Sequence[str]) -> None:
    for name in machines:
        bed.machine(name).run("touch", "/run/reboot-required")


def uninstall(bed: KubeadmBed) -> None:
    bed.kubectl("delete", "--filename", _MANIFEST)
