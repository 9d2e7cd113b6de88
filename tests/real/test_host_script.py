"""Logins, jobs and reboots on one machine, with the real sshd, sudo and systemd."""

import time
from contextlib import suppress

import pytest

from offramp.hosts.script import HostError, program
from offramp.model.node import Machine
from offramp.providers.ssh.host import why_another_host
from tests.real.bed.bed import Bed
from tests.real.bed.processes import until, write
from tests.real.logins import ask, bed_without_a_cluster, job
from tests.stored import unpack

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def machine():
    with bed_without_a_cluster(Bed) as bed:
        (machine := bed.machine("w-1")).power_on()
        yield machine


def test_a_job_starts_once_and_a_power_cut_shows_that_it_was_cut_off(machine):
    work = program("run", "sh", "-c", "echo $0 >>/var/ran; exec sleep 1000", "it's; $(text)")
    start = program("job", "one", "detach", text=work)
    for _ in range(2):
        assert ask(machine, start)["job"] == "running"
    until("the job", (ran := machine.root / "var/ran").exists)
    machine.power_off()
    machine.power_on()
    assert "was cut off" in ask(machine, start).job_reply("it").message
    assert ran.read_text() == "it's; $(text)\n"


def test_a_reboot_says_that_it_has_rebooted_and_is_not_repeated(machine):
    work = program("reboot", boot := machine.boot_id())
    with suppress(HostError):
        ask(machine, program("job", "reboot", "detach", text=work))
    until("the next boot", lambda: machine.boot_id() != boot)
    machine.power_on()
    reply = ask(machine, program("facts", "reboot")).reboot_reply("it")
    assert (reply.outcome, reply.message) == ("done", "it has rebooted")
    assert job(machine, "reboot-again", work).done
    assert not ask(machine, program("facts", "reboot-again"))["host"]


def test_a_job_outlives_the_restart_of_its_unit_that_needrestart_asks_for(machine):
    work = "systemctl restart offramp-patch.service; echo $$ >>/var/patched"
    assert job(machine, "patch", program("run", "sh", "-c", work)).done
    assert (machine.root / "var/patched").read_text().strip().isdigit()


def test_a_job_does_nothing_after_its_deadline(machine):
    work, now = program("run", "touch", "/var/late"), int(time.time())

    def status(deadline):
        return ask(machine, program("job", "late", "wait", str(deadline), text=work))["job"]

    assert status(now - 1) == "75" and not (machine.root / "var/late").exists()
    assert status(now + 600) == status(now - 1) == "0"


def test_a_login_that_prints_and_sets_things_changes_no_answer(machine):
    write(profile := machine.root / "tmp/.bashrc", "umask 077; printf 'Welcome, no new line'\n")
    write(proxy := machine.root / "etc/environment", 'http_proxy="http://10.77.0.1:3128"\n')
    try:
        assert ask(machine, program("facts"))["boot"] == machine.boot_id()
        work = program("run", "sh", "-c", "echo $http_proxy $(umask) >/var/seen")
        assert job(machine, "login", work).done
    finally:
        profile.unlink()
        proxy.unlink()
    assert (machine.root / "var/seen").read_text() == "http://10.77.0.1:3128 0022\n"


@pytest.mark.parametrize(
    ("rule", "why"),
    [("Defaults requiretty", "!requiretty"), ("ops ALL=(ALL) ALL", "sudo asks for a password")],
)
def test_what_sudo_wants_is_named(machine, rule, why):
    write(file := machine.root / "etc/sudoers.d/strict", f"{rule}\n", 0o440)
    with pytest.raises(HostError, match=why):
        try:
            ask(machine, program("facts"))
        finally:
            file.unlink()


def test_a_full_var_shows_beforehand_and_leaves_no_half_made_job(machine):
    machine.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", "/var/lib/offramp")
    try:
        machine.run("sh", "-c", "cat /dev/zero >/var/lib/offramp/filler; true")
        assert ask(machine, program("facts"))["full"] == "/var/lib/offramp"
        start = program("job", "full", "detach", text=program("run", "true"))
        assert ask(machine, start).job_reply("it").outcome == "not-started"
        assert not ask(machine, program("facts", "full"))["job"]
    finally:
        machine.run("umount", "/var/lib/offramp")


def test_a_power_host_is_known_by_its_device_tree(machine):
    (machine.root / "var/system-id").write_bytes(b"IBM,0213A4B5C\0")
    facts = ask(machine, program("facts").replace("/proc/device-tree/", "/var/"))
    assert why_another_host(Machine(node="w-1", system_uuid="IBM,0213A4B5C"), facts) is None
    assert why_another_host(Machine(node="w-1", system_uuid="IBM,0213A4B5D"), facts)


def test_a_new_kernel_needs_a_reboot_on_plain_debian(machine):
    assert ask(machine, program("needs-reboot"))["needed"] == "false"
    (machine.root / "boot/vmlinuz-6.1.0-99").touch()
    assert ask(machine, program("needs-reboot"))["needed"] == "true"


def test_the_jobs_that_0_2_left_on_a_host_give_their_results_and_never_start_again(machine):
    unpack("0.2", "host-jobs", state := machine.root / "var/lib/offramp")
    replies = {}
    for left in (jobs := sorted(state.glob("jobs/*-*-*-*-*"))):
        left.touch()  # A host keeps a job for 30 days.
    for left in jobs:
        again = ask(
            machine, program("job", left.name, "wait", text=program("run", "touch", "/var/again"))
        )
        replies[left.name[37:]] = again.job_reply("it")
    outcomes = {name: reply.outcome for name, reply in replies.items()}
    assert outcomes == {
        "patch-1": "failed",
        "patch-2": "not-yet",
        "patch-3": "done",
        "slow-1": "failed",
    }
    assert "the mirror is down" in replies["patch-1"].message
    assert not (machine.root / "var/again").exists()
