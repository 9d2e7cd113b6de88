"""What every machine has, whatever its PID 1 is: an address, cgroups and a power switch."""

import json
import os
import signal

from tests.real.bed.network import address_of
from tests.real.bed.processes import PATH, Namespace, run, until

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


class BaseMachine:
    """A subclass adds `root`, `prefix` and `power_on`."""

    def __init__(self, bed, name):
        self.name, self.address = name, address_of(name)
        self.is_control_plane = name.startswith("cp-")
        self._bed = bed
        self._folder = bed.folder / name
        self._cgroups = bed.cgroups.child(name)
        self._namespace = Namespace(self._folder)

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

    def discard(self):
        """Ends all that it runs, so that its folder can be deleted."""
        self.power_off()

    def _enter(self, pid):
        clean = ("env", "-i", f"PATH={PATH}", "HOME=/root")
        return [*self._cgroups.prefix(), "nsenter", "--all", "--target", pid, *clean]

    def _pod_network(self):
        subnet = f"10.78.{self.address.rpartition('.')[2]}.0/24"
        ipam = {"type": "host-local", "subnet": subnet, "dataDir": "/run/cni"}
        cni = {"cniVersion": "0.4.0", "name": "bed", "plugins": [{"type": "ptp", "ipam": ipam}]}
        return json.dumps(cni)
