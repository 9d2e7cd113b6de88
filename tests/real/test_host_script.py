"""The host script on one machine of the bed, with stand-ins for apt and dnf."""

import tempfile
import time
from pathlib import Path

import pytest

from offramp.distributions.kubeadm.host_steps import KubeadmSteps
from offramp.hosts.script import Answer, program
from offramp.model.host_provider import HostProviderConfig
from tests.real.bed.cluster import Bed
from tests.real.bed.processes import until, write
from tests.stored import unpack

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

SOURCES = {
    "apt-get": (
        "etc/apt/sources.list.d/k8s.list",
        "deb https://p.invalid/core:/stable:/v1.33/deb/ /",
    ),
    "dnf": ("etc/yum.repos.d/k8s.repo", "baseurl=https://p.invalid/core:/stable:/v1.33/rpm/"),
}
# It offers a version only if it is given a source for that minor.
OFFER = """case "$*" in *madison*|*list*)
grep -rq v1.34/ /tmp/*/sources && echo "kubeadm | 1.34.3-1.1";; esac; true"""


@pytest.fixture(scope="module")
def machine():
    with tempfile.TemporaryDirectory(prefix="offramp-") as folder:
        bed = Bed(Path(folder) / "bed")
        try:
            bed.prepare()
            (machine := bed.machine("w-1")).power_on()
            yield machine
        finally:
            bed.down()


def ask(machine, *words, text="", hide=""):
    script = (
        KubeadmSteps(None, HostProviderConfig())
        .program(*words, text=text)
        .replace(f"has {hide};", "false;")
    )
    return Answer.read(machine.run("sh", "-c", "sh; true", input=script))


@pytest.mark.parametrize("manager", SOURCES)
def test_packages_come_from_the_source_of_the_new_minor(machine, manager):
    (path, line), calls = SOURCES[manager], machine.root / "var/calls"
    hide = "apt-get" if manager == "dnf" else ""
    write(source := machine.root / path, f"{line}\n")
    for name in ("apt-get", "apt-cache", "apt-mark", "dnf"):
        stand_in = f'#!/bin/sh\necho {name} "$@" >>/var/calls\n{OFFER}\n'
        write(machine.root / "local/sbin" / name, stand_in, 0o755)
    assert ask(machine, "check-upgrade", "v1.34.3", hide=hide)["package"] == "found"
    assert ask(machine, "check-upgrade", "v1.34.9", hide=hide)["package"] == "missing"
    assert source.read_text() == f"{line}\n"

    calls.write_text("")
    # The stand-in exits 0 and installs nothing, which must not pass for an upgrade.
    reason = ask(machine, "upgrade-kubelet", "v1.34.3", hide=hide).reason
    assert reason == "kubelet is v1.33.4 after the install, and not v1.34.3"
    assert source.read_text() == f"{line.replace('1.33', '1.34')}\n"
    wanted = {
        "apt-get": "kubelet=1.34.3-* kubectl=1.34.3-*\napt-mark hold kubelet kubectl\n",
        "dnf": "dnf --disableexcludes=all install -y kubelet-1.34.3-* kubectl-1.34.3-*\n",
    }
    assert calls.read_text().endswith(wanted[manager])
    source.unlink()


def test_a_job_starts_once_and_a_reboot_shows_that_it_was_cut_off(machine):
    work = program("run", "sh", "-c", "echo $0 >>/var/ran; exec sleep 1000", "it's; $(text)")
    for _ in range(2):
        assert ask(machine, "job", "one", "detach", text=work)["job"] == "running"
    until("the job", (ran := machine.root / "var/ran").exists)
    boot = ask(machine, "facts")["boot"]
    machine.power_off()
    machine.power_on()
    assert ask(machine, "job", "one", "detach", text=work)["job"] == "lost"
    assert ran.read_text() == "it's; $(text)\n"
    ask(machine, "reboot", boot)
    assert not (machine.root / "var/reboots").exists()
    ask(machine, "reboot", ask(machine, "facts")["boot"])
    assert (machine.root / "var/reboots").exists()


def test_a_job_does_nothing_after_its_deadline(machine):
    work, now = program("run", "touch", "/var/late"), int(time.time())
    assert ask(machine, "job", "late", "wait", str(now - 1), text=work)["job"] == "75"
    assert not (machine.root / "var/late").exists()
    assert ask(machine, "job", "late", "wait", str(now + 600), text=work)["job"] == "0"
    assert ask(machine, "job", "late", "wait", str(now - 1), text=work)["job"] == "0"


def test_a_new_kernel_needs_a_reboot_on_plain_debian(machine):
    (machine.root / "etc/debian_version").touch()
    (boot := machine.root / "var/boot").mkdir()
    script = program("needs-reboot").replace("/boot/vmlinu", "/var/boot/vmlinu")
    assert Answer.read(machine.run("sh", input=script))["needed"] == "false"
    (boot / "vmlinuz-6.1.0-99").touch()
    assert Answer.read(machine.run("sh", input=script))["needed"] == "true"


def test_the_jobs_that_0_2_left_on_a_host_give_their_results_and_never_start_again(machine):
    unpack("0.2", "host-jobs", state := machine.root / "var/lib/offramp")
    replies = {}
    for job in (jobs := sorted(state.glob("jobs/*-*-*-*-*"))):
        job.touch()  # A host keeps a job for 30 days.
    for job in jobs:
        again = ask(machine, "job", job.name, "wait", text=program("run", "touch", "/var/again"))
        replies[job.name[37:]] = again.job_reply("it")
    outcomes = {name: reply.outcome for name, reply in replies.items()}
    assert outcomes == {
        "patch-1": "failed",
        "patch-2": "not-yet",
        "patch-3": "done",
        "slow-1": "failed",
    }
    assert "the mirror is down" in replies["patch-1"].message
    assert not (machine.root / "var/again").exists()
