"""A Debian machine with systemd as its PID 1. It knows nothing of Kubernetes."""

import json
import os
import shutil
import signal
import uuid
from contextlib import suppress
from pathlib import Path

from tests.real.bed import debian, programs
from tests.real.bed.network import GATEWAY, address_of, mac_of
from tests.real.bed.processes import PATH, BedError, Namespace, run, until, write

KUBELET_SETTINGS = {
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    # The disk is the host's, and an image that is collected cannot be pulled again.
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {
        "nodefs.available": "0%",
        "imagefs.available": "0%",
        "nodefs.inodesFree": "0%",
    },
}
"""What a kubelet needs on a machine in namespaces."""
FILES = Path(__file__).with_name("files")
_MASKED = (
    # These would act on the host's kernel.
    *("systemd-sysctl.service", "systemd-modules-load.service", "modprobe@.service"),
    *("systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount"),
    *("proc-sys-fs-binfmt_misc.mount", "systemd-remount-fs.service", "systemd-pstore.service"),
    *("systemd-random-seed.service", "systemd-journald-audit.socket", "dev-hugepages.mount"),
    *("sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-kernel-config.mount"),
    *("sys-fs-fuse-connections.mount", "fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service"),
    # These have no use here.
    *("console-getty.service", "getty-static.service", "getty@.service"),
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer"),
)
_SSHD = "HostKey /etc/ssh/key\nAuthorizedKeysFile /etc/ssh/key.pub\nUsePAM no"
_JOURNAL = "[Journal]\nReadKMsg=no\nAudit=\nSystemMaxUse=100M"


class Machine:
    debian = staticmethod(debian.root)

    def __init__(self, bed, name):
        self.name, self.address = name, address_of(name)
        self.is_control_plane = name.startswith("cp-")
        self._bed = bed
        self._folder = bed.folder / name
        self._cgroups = bed.cgroups.child(name)
        self._namespace = Namespace(self._folder)
        self._disk = Namespace(self._folder / "disk")
        self._mount_point = self._folder / "disk/mounted"

    @property
    def root(self):
        """Its files, also while it is off. An absolute link among them leads to the host's."""
        if not (pid := self._disk.pid):
            raise BedError(f"{self.name} has no disk, since it was never switched on")
        return Path(f"/proc/{pid}/root{self._mount_point}/root")

    def prefix(self):
        """The start of a command that runs on this machine, with no more rights than systemd."""
        # Until its PID 1 has become systemd, a command would find the host's files there.
        for parent in _children(self._namespace.pid):
            for pid in _children(parent):
                with suppress(OSError):
                    if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                        return [*self._enter(pid), "confined"]
        raise BedError(f"{self.name} is {'between two boots' if self.is_on else 'off'}")

    def etcdctl(self, *arguments):
        """It is not on the machine's PATH, as neither kubeadm nor k0s installs one."""
        command = ("/opt/cache/etcd/bin/etcdctl", *self.etcd_keys, "--write-out=json")
        return json.loads(self.run(*command, *arguments))

    def boot_id(self):
        return self.run("cat", "/proc/sys/kernel/random/boot_id").strip()

    def power_on(self):
        """Each boot has a new boot ID. It stays on through `systemctl reboot`."""
        if not self.is_on:
            if not self._disk.pid:
                self._make_disk()
                self._build()
            self._cgroups.remove()  # `systemctl poweroff` leaves them behind.
            self._cgroups.create()
            self._namespace.start(
                *self._bed.network.prefix(),
                *("nsenter", "--mount", "--target", self._disk.pid),
                *("unshare", "--pid", "--fork", "--mount-proc", FILES / "power"),
                *(self.name, mac_of(self.name), self._mount_point / "root", *self._cgroups.paths),
            )
        until(f"sshd on {self.name}", lambda: self.run("systemctl", "is-active", "ssh"), 120)

    @property
    def is_on(self):
        return self._namespace.pid is not None

    def run(self, *command, **options):
        return run(*self.prefix(), *command, **options)

    def power_off(self):
        """The network goes first, so that no peer sees its connections close. The disk stays."""
        if pid := self._namespace.pid:
            self._bed.network.disconnect(self.name)
            os.kill(pid, signal.SIGKILL)
            self.thaw()
            until(f"the end of {self.name}", lambda: not self.is_on, 60)
        self._cgroups.remove()

    def freeze(self):
        self._cgroups.set("freezer.state", "FROZEN")

    def thaw(self):
        self._cgroups.set("freezer.state", "THAWED")

    def _enter(self, pid):
        clean = ("env", "-i", f"PATH={PATH}", "HOME=/root")
        # A shutdown stops every process. nsenter would stop with its child, and never reap it.
        fork = ("sh", "-c", '"$@"; exit', "sh")
        enter = ("nsenter", "--all", "--no-fork", "--target", pid)
        return [*self._cgroups.prefix(), *enter, *clean, *fork]

    def _pod_network(self):
        subnet = f"10.78.{self.address.rpartition('.')[2]}.0/24"
        ipam = {"type": "host-local", "subnet": subnet, "dataDir": "/run/cni"}
        ipam["routes"] = [{"dst": "0.0.0.0/0"}]
        cni = {"cniVersion": "0.4.0", "name": "bed", "plugins": [{"type": "ptp", "ipam": ipam}]}
        return json.dumps(cni)

    def discard(self):
        """Ends all that it runs, so that its folder can be deleted."""
        self.power_off()
        if pid := self._disk.pid:
            os.kill(pid, signal.SIGKILL)
            until(f"the end of {self.name}'s disk", lambda: not self._disk.pid, 60)

    def _make_disk(self):
        """It is in memory, and mounted in a namespace that the host does not see."""
        self._mount_point.mkdir(parents=True, exist_ok=True)
        disk = (FILES / "disk", self._mount_point, self.debian(), programs.CACHE)
        self._disk.start("unshare", "--mount", "--pid", "--fork", *disk)
        until(f"the disk of {self.name}", self.root.with_name("ready").exists, 60)

    def _build(self):
        root = self.root
        etc = {
            "hostname": self.name,
            "address": self.address,
            "gateway": GATEWAY,
            "machine-id": uuid.uuid4().hex,
            "hosts": f"127.0.0.1 localhost\n{self.address} {self.name}",
            "apt/sources.list": "",
            "cni/net.d/10-bed.conflist": self._pod_network(),
            "resolv.conf": "nameserver 127.0.0.1",
            "ssh/sshd_config.d/bed.conf": _SSHD,
            "systemd/journald.conf.d/bed.conf": _JOURNAL,
            # A user who is not root, for `ssh ops@NAME sudo`.
            "passwd": (root / "etc/passwd").read_text() + "ops:*:1000:100::/tmp:/bin/bash",
            "shadow": (root / "etc/shadow").read_text() + "ops:*:19000::::::",
            "sudoers.d/ops": "ops ALL=(ALL) NOPASSWD: ALL",
        }
        for name, text in etc.items():
            # debootstrap copies some of these from the host, where they may be links.
            (root / "etc" / name).unlink(missing_ok=True)
            write(root / "etc" / name, f"{text}\n")
        for key in ("key", "key.pub"):
            shutil.copy(self._bed.folder / key, root / "etc/ssh")
        shutil.copy(FILES / "confined", root / "usr/local/sbin")
        shutil.copy(FILES / "note-reboot", root / "usr/lib/systemd/system-shutdown")
        for unit in _MASKED:
            self._mask(unit)

    def _mask(self, unit):
        (self.root / "etc/systemd/system" / unit).symlink_to("/dev/null")


def _children(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return []
