"""The bed's network: a bridge, a load balancer and a mirror, with no route out."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tests.real.bed.processes import BedError, Namespace, run, until, write
from tests.real.bed.programs import CACHE

GATEWAY = "10.77.0.1"
"""The operator's address, and the load balancer's."""

MIRROR = f"http://{GATEWAY}:8080"
"""It serves the folder `mirror` of the bed, and logs each request in network/console.log."""

CONTROL_PLANE = [f"cp-{number}" for number in range(1, 10)]
"""The machines that a load balancer knows, whether they exist or not."""

_START = f"""set -e
ip link set lo up
ip link add br0 address 02:77:00:00:00:01 type bridge
ip address add {GATEWAY}/24 dev br0
ip link set br0 up
"$2" -I "$3" {GATEWAY} 8080 "$4" &
LD_LIBRARY_PATH=$(echo "$0"/usr/lib/*-linux-gnu) exec "$0/usr/sbin/haproxy" -db -f "$1"
"""


def address_of(machine):
    """cp-1 to cp-9 are 10.77.0.11 to 19, and w-1 to w-9 are 10.77.0.21 to 29."""
    role, number = machine.split("-")
    return f"10.77.0.{ {'cp': 10, 'w': 20}[role] + int(number) }"


def mac_of(machine):
    return f"02:77:00:00:00:{address_of(machine).rpartition('.')[2]}"


class Network:
    def __init__(self, folder, mirror):
        self._mirror = mirror
        self._config = folder / "haproxy.cfg"
        self._namespace = Namespace(folder)

    def start(self, balancer):
        """`balancer` is the text of haproxy's configuration, after its global section."""
        write(self._config, f"global\n  maxconn 1000\n  nbthread 1\n{balancer}")
        unshare = ("unshare", "--net", "--pid", "--fork")
        mirror = (sys.executable, Path(__file__).with_name("mirror.py"), self._mirror)
        self._namespace.start(*unshare, "sh", "-c", _START, CACHE / "debian", self._config, *mirror)
        until("the bridge", lambda: run(*self.prefix(), "ip", "link", "show", "br0"), 10)

    def prefix(self):
        """The start of a command that runs in this network, on the host's files."""
        if not (pid := self._namespace.pid):
            raise BedError("the bed is down")
        return ["nsenter", "--net", "--target", pid]

    def connect(self, machine, pid):
        mac = mac_of(machine)
        ours = ("ip", "link", "add", machine, "up", "master", "br0", "type", "veth")
        run(*self.prefix(), *ours, "peer", "name", "eth0", "address", mac, "netns", pid)

    def disconnect(self, machine):
        with suppress(BedError):
            run(*self.prefix(), "ip", "link", "delete", machine)

    def stop(self):
        """Also ends what the operator left running here, such as an embedded Temporal."""
        if not (pid := self._namespace.pid):
            return
        network = os.readlink(f"/proc/{pid}/ns/net")
        assert network != os.readlink("/proc/self/ns/net"), "run this from outside the bed"
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(process / "ns/net") == network:
                    os.kill(int(process.name), signal.SIGKILL)
        until("the end of the network", lambda: not self._namespace.pid, 30)
