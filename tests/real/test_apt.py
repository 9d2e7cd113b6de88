"""kubeadm's steps with the real apt, on hosts that are set up as people's are."""

import shutil
import subprocess
import sys
import uuid

import pytest

from offramp.distributions.kubeadm.distribution import Kubeadm
from offramp.distributions.kubeadm.host_steps import KubeadmSteps
from offramp.hosts.script import program
from offramp.model.host_provider import HostProviderConfig
from tests.real.bed.kubeadm import packages
from tests.real.bed.kubeadm.cluster import KubeadmBed
from tests.real.bed.network import MIRROR
from tests.real.bed.processes import until, write
from tests.real.logins import ask, bed_without_a_cluster, check, job

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

OLD, NEW = "1.33.4", "1.34.3"
STEPS = KubeadmSteps(Kubeadm.facts, HostProviderConfig(), None)


@pytest.fixture(scope="module")
def bed():
    with bed_without_a_cluster(KubeadmBed) as bed:
        bed.machine("w-1").power_on()
        yield bed


@pytest.fixture
def machine(bed):
    machine = bed.machine("w-1")
    for file in machine.root.glob("etc/apt/sources.list.d/*"):
        file.unlink()
    shutil.copy(packages.repository() / "key.gpg", machine.root / packages.KEYRING)
    machine.install(OLD)
    return machine


def upgrade(machine, version=NEW):
    return job(machine, uuid.uuid4().hex, STEPS.program("upgrade-kubelet", f"v{version}"))


def sources(machine):
    files = machine.root.glob("etc/apt/sources.list.d/*")
    return {
        file.name: (file.read_text(), file.stat().st_mode, file.stat().st_gid) for file in files
    }


def test_only_kubernetes_source_moves_and_its_file_keeps_its_mode(machine):
    crio = f"deb [trusted=yes] {MIRROR}/addons:/cri-o:/stable:/v1.33/deb/ /\n"
    write(machine.root / "etc/apt/sources.list.d/cri-o.list", crio)  # The mirror has no such path.
    secret = MIRROR.replace("://", "://ops:hunter2@")
    write(own := machine.root / packages.SOURCE, packages.source(OLD, secret) + crio, 0o600)
    shutil.chown(own, group=100)
    before = sources(machine)
    assert check(machine, STEPS, f"v{NEW}") == "" and sources(machine) == before
    assert upgrade(machine).done
    moved = (packages.source(NEW, secret) + crio, *before[own.name][1:])
    assert sources(machine) == before | {own.name: moved}
    assert machine.run("apt-mark", "showhold").split() == sorted(packages.NAMES)
    assert not list(machine.root.glob("var/cache/offramp/*"))


@pytest.mark.parametrize("layout", ["kubernetes-new/core/stable/v{}/deb", "repos/k8s-{}"])
def test_a_mirror_with_another_layout_in_a_sources_file(bed, machine, layout):
    for version in (OLD, NEW):
        (link := bed.mirror / layout.format(version[:4])).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(packages.repository() / packages.path_of(version))
    (machine.root / packages.SOURCE).unlink()
    text = f"Types: deb\nURIs: {MIRROR}/{layout}/\nSuites: /\nSigned-By: /{packages.KEYRING}\n"
    write(file := machine.root / "etc/apt/sources.list.d/k.sources", text.format("1.33"))
    assert check(machine, STEPS, f"v{NEW}") == ""
    assert upgrade(machine).done and file.read_text() == text.format("1.34")


def test_a_failure_has_apts_reason_without_the_password_and_changes_nothing(machine):
    secret = MIRROR.replace("://", "://ops:hunter2@")
    write(machine.root / packages.SOURCE, packages.source(OLD, secret))
    before = sources(machine)
    assert "Version '1.34.9-*' for 'kubeadm' was not found" in check(machine, STEPS, "v1.34.9")
    reply = upgrade(machine, "1.35.0")
    assert reply.outcome == "failed" and "v1.35/deb" in reply.message, reply
    assert "hunter2" not in reply.message and sources(machine) == before


def test_an_expired_key_is_found_by_the_check(bed, machine):
    folder = bed.mirror / "expired" / packages.path_of(NEW)
    shutil.copytree(packages.repository() / packages.path_of(NEW), folder)
    long_ago = "--faked-system-time=20200101T000000"
    packages.sign(machine.root / packages.KEYRING, [folder], long_ago, expires="1y")
    write(machine.root / packages.SOURCE, packages.source(OLD, f"{MIRROR}/expired"))
    assert "EXPKEYSIG" in check(machine, STEPS, f"v{NEW}")


def test_it_waits_for_dpkgs_lock_and_needs_none_for_the_lists(machine):
    hold = (
        "import fcntl, sys\n"
        "for file in (files := [open(path, 'w') for path in sys.argv[1:]]):\n"
        "    fcntl.lockf(file, fcntl.LOCK_EX)\n"
        "print(flush=True); input()"
    )
    locks = [machine.root / f"var/lib/{name}" for name in ("apt/lists/lock", "dpkg/lock-frontend")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, *locks], **pipes) as holder:
        holder.stdout.readline()
        assert check(machine, STEPS, f"v{NEW}") == ""
        work = STEPS.program("upgrade-kubelet", f"v{NEW}")
        ask(machine, program("job", "locked", "detach", text=work))
        log = machine.root / "var/lib/offramp/jobs/locked/log"
        until("apt to wait", lambda: "Waiting for cache lock" in log.read_text())
        holder.communicate(b"\n")
    assert job(machine, "locked", work).done


def test_a_read_only_tmp_does_no_harm_and_a_full_var_is_found_by_the_check(machine):
    machine.run("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", "/tmp")
    try:
        assert check(machine, STEPS, f"v{NEW}") == "" and upgrade(machine).done
    finally:
        machine.run("umount", "/tmp")
    machine.run("mount", "-t", "tmpfs", "-o", "size=50m", "tmpfs", "/var/cache")
    try:
        assert "less than 300 MB free" in check(machine, STEPS, f"v{NEW}")
    finally:
        machine.run("umount", "/var/cache")


def test_a_spare_with_a_later_version_is_taken_back_before_it_joins(machine):
    machine.install(NEW)
    reply = job(machine, "join", STEPS.program("join", f"v{OLD}", text="{}"))
    assert "kubeadm says" in reply.message  # There is no cluster to join.
    assert machine.run("kubelet", "--version") == f"Kubernetes v{OLD}\n"


def test_with_no_crictl_a_container_that_outlives_the_reset_keeps_etcds_data(machine):
    write(machine.root / "etc/kubernetes/manifests/etcd.yaml", "- --data-dir=/var/lib/etcd\n")
    write(data := machine.root / "var/lib/etcd/member/snap/db", "data")
    machine.run("systemd-run", "--unit=etcd", "--slice=kubepods", "sleep", "1000")
    reply = job(machine, "reset-1", STEPS.reset())
    assert "containers still run" in reply.message and data.exists()
    machine.run("systemctl", "stop", "etcd")
    assert job(machine, "reset-2", STEPS.reset()).done and not data.exists()
