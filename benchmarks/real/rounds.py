"""Each side gets a new cluster, and does the same work on it in the same order."""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.real import kured
from benchmarks.real.watching import etcd_is_written_to, nodes_are_watched
from offramp.local import programs
from offramp.local.processes import module_command
from tests.real.bed.kubeadm.cluster import KubeadmBed
from tests.real.bed.processes import run, until

REBOOT, UPGRADE, RECOVERY = NAMES = "real-reboot", "real-upgrade", "real-recovery"
_HERE = Path(__file__).parent
_WORKLOAD = _HERE.parents[1] / "tests/real/workload.yaml"
_MACHINES = ("cp-1", "cp-2", "cp-3", "w-1", "w-2")
_SETTINGS = ("TEMPORAL_", "OFFRAMP_", "OTEL_")
_NEW = "v1.34.3"
_KUBEADM_ARGS = (
    "--patches=/etc/patches",
    "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration",
)


def why_they_cannot_run(names: list[str]) -> str | None:
    if why := KubeadmBed.why_it_cannot_run():
        return f"the real bed cannot run here: {why}"
    if REBOOT in names and not os.path.isfile(os.environ.get(kured.VARIABLE, "")):
        return f"{REBOOT} needs kured: set {kured.VARIABLE} to the path of its program"
    return None


def compare(names: list[str], runs: int) -> Figures:
    figures = Figures()
    asyncio.run(programs.provide(programs.TEMPORAL))  # The bed has no route out.
    for is_offramp in (True, False) * runs:
        with _new_cluster() as bed:
            for name in names:
                _settle(bed)
                _ROUNDS[name](bed, figures, is_offramp)
    if REBOOT in names:
        ratio = figures["Reboot, kured"] / figures["Reboot, Offramp"]
        figures.at_least("Reboot, kured / Offramp", ratio, 2)
    if UPGRADE in names:
        ratio = figures["Upgrade, Offramp"] / figures["Upgrade, the script"]
        figures.at_most("Upgrade, Offramp / the script", ratio, 1)
    return figures


def _reboot(bed: KubeadmBed, figures: Figures, is_offramp: bool) -> None:
    label = f"Reboot, {'Offramp' if is_offramp else 'kured'}"
    if not is_offramp:
        kured.install(bed, _MACHINES)
    with _measured(bed, figures, label) as are_all_back:
        if is_offramp:
            _offramp(bed, "reboot", "--all", "--yes")
        else:
            kured.ask_for_reboots(bed, _MACHINES)
        until("every node to be back", lambda: are_all_back("bootID"), 1800)
    if not is_offramp:
        kured.uninstall(bed)


def _upgrade(bed: KubeadmBed, figures: Figures, is_offramp: bool) -> None:
    label = f"Upgrade, {'Offramp' if is_offramp else 'the script'}"
    with _measured(bed, figures, label) as are_all_back:
        if is_offramp:
            _offramp(bed, "upgrade", _NEW, "--yes")
        else:
            settings = (f"VERSION={_NEW}", f"KUBEADM_ARGS={' '.join(_KUBEADM_ARGS)}")
            run(*bed.operator(), *settings, "sh", _HERE / "upgrade_by_hand.sh", *_MACHINES)
        until("every node to be back", lambda: are_all_back("kubeletVersion"))


def _recovery(bed: KubeadmBed, figures: Figures, is_offramp: bool) -> None:
    """Two machines are lost. The time runs until the API takes a write."""
    label = f"Recovery, {'Offramp' if is_offramp else 'the script'}"
    survivor = bed.machine("cp-2")
    if is_offramp:  # It learns the hosts from any earlier command.
        _offramp(bed, "etcd", "status")
    for name in ("cp-1", "cp-3"):
        bed.machine(name).power_off()
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        if is_offramp:
            words = ("etcd", "recover", "--lost=cp-1,cp-3", "--reason=a benchmark", "--yes")
            work = pool.submit(_offramp, bed, *words)
        else:
            script = ("sh", _HERE / "recover_by_hand.sh", survivor.name, survivor.address)
            work = pool.submit(run, *bed.operator(), *script)
        write = ("--request-timeout=1s", "annotate", "namespace/default", "--overwrite", "a=write")
        until("a write", lambda: bed.kubectl(*write), 600)
        figures.add(f"{label}, until a write", time.monotonic() - began)
        work.result()
    figures.add(f"{label}, until it ends", time.monotonic() - began)


_ROUNDS = {REBOOT: _reboot, UPGRADE: _upgrade, RECOVERY: _recovery}


@contextmanager
def _measured(bed: KubeadmBed, figures: Figures, label: str) -> Iterator[Callable[[str], bool]]:
    with etcd_is_written_to(bed) as writes, nodes_are_watched(bed) as nodes:
        began = time.monotonic()
        yield nodes.are_all_back_with_new
        figures.add(label, time.monotonic() - began)
    figures.add(f"{label}: each node is cordoned for", nodes.seconds_cordoned / len(_MACHINES))
    figures.add(f"{label}: the longest gap in etcd writes", writes.longest_gap)
    figures.add(f"{label}: new raft terms", writes.new_terms, "")


def _offramp(bed: KubeadmBed, *words: str) -> None:
    """It uses the embedded Temporal, whichever one this machine's own settings name."""
    theirs = [f"--unset={name}" for name in os.environ if name.startswith(_SETTINGS)]
    command = ("env", *theirs, f"XDG_CONFIG_HOME={bed.folder}", *module_command("offramp", *words))
    print(run(*bed.operator(), *command, cwd=bed.folder), file=sys.stderr)


@contextmanager
def _new_cluster() -> Iterator[KubeadmBed]:
    with tempfile.TemporaryDirectory(prefix="offramp-") as folder:
        bed = KubeadmBed(Path(folder) / "bed")
        try:
            bed.up(control_planes=3, workers=2)
            bed.kubectl("apply", "--filename", _WORKLOAD)
            hosts = {"type": "ssh", "kubeadmArgs": {"upgrade": _KUBEADM_ARGS}}
            (bed.folder / "offramp.yaml").write_text(json.dumps({"providers": {"hosts": hosts}}))
            yield bed
        finally:
            bed.down()


def _settle(bed: KubeadmBed) -> None:
    bed.await_ready(*map(bed.machine, _MACHINES))
    until("the workload", lambda: bed.kubectl("rollout", "status", "deployment/web"))
