"""What a cluster's users would notice meanwhile: cordoned nodes, and pauses in etcd's writes."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from offramp.model.base import Json
from tests.real.bed.kubeadm.cluster import KubeadmBed
from tests.real.bed.processes import BedError


@dataclass
class Writes:
    longest_gap: float = 0
    new_terms: int = 0
    """Each change of leader takes one, and so does each election that fails."""


@contextmanager
def etcd_is_written_to(bed: KubeadmBed) -> Iterator[Writes]:
    machines, writes = bed.control_plane(), Writes()
    keys = machines[0].root / "etc/kubernetes/pki/etcd"
    program = (sys.executable, Path(__file__).with_name("writer.py"), keys)
    command = map(str, (*bed.operator(), *program, *(each.address for each in machines)))
    with subprocess.Popen([*command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout and writer.stdout.readline(), "the writer has made its first write"
        yield writes
        writes.longest_gap, writes.new_terms = json.loads(writer.communicate()[0])


class Nodes:
    def __init__(self, bed: KubeadmBed) -> None:
        self._bed = bed
        self._before = self._now = self._read()
        self._read_at = time.monotonic()
        self.seconds_cordoned = 0.0

    def look(self) -> None:
        with suppress(BedError):
            nodes, now = self._read(), time.monotonic()
            self.seconds_cordoned += sum(map(_is_cordoned, self._now)) * (now - self._read_at)
            self._now, self._read_at = nodes, now

    def are_all_back_with_new(self, key: str) -> bool:
        return all(
            old["status"]["nodeInfo"][key] != new["status"]["nodeInfo"][key]
            and not _is_cordoned(new)
            and ("Ready", "True") in {(c["type"], c["status"]) for c in new["status"]["conditions"]}
            for old, new in zip(self._before, self._now, strict=True)
        )

    def _read(self) -> list[Json]:
        answer = self._bed.kubectl("get", "--request-timeout=2s", "--raw=/api/v1/nodes")
        return list(json.loads(answer)["items"])


def _is_cordoned(node: Json) -> bool:
    return bool(node["spec"].get("unschedulable"))


@contextmanager
def nodes_are_watched(bed: KubeadmBed) -> Iterator[Nodes]:
    """It asks once a second, since a watch would end with each API server that stops."""
    nodes, stop = Nodes(bed), threading.Event()

    def watch() -> None:
        while not stop.wait(1):
            nodes.look()

    (thread := threading.Thread(target=watch)).start()
    try:
        yield nodes
    finally:
        stop.set()
        thread.join()
