"""A patch of five real machines, of which one fails and one never comes back."""

import os
import re

import pytest

from tests.harness.terminal import Terminal
from tests.real.bed.processes import run, until
from tests.real.test_upgrade import HOSTS, configure
from tests.real.watching import node_info, objects

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800)]
PATCH = """echo Reading package lists...; sleep 3
[ ! -e /var/full ] || { echo "E: You don't have enough free space in /var/cache/apt."; exit 100; }
echo Unpacking openssl; sleep 3; echo patched >>/var/patched
[ ! -e /var/fragile ] || systemctl mask kubelet
[ -e /var/lib/etcd/member ] || touch /run/reboot-required"""


def command(bed, folder, *words):
    return run(
        *bed.operator(),
        "sh",
        "-c",
        'offramp "$@" 2>&1; echo "exit $?"',
        "-",
        *words,
        cwd=folder,
        timeout=600,
    )


async def test_two_bad_hosts_are_named_and_a_repeated_command_does_only_those(bed, tmp_path):
    actions = {"patch": {"onHost": ["sh", "-c", PATCH], "reboot": "IfNeeded"}}
    configure(tmp_path, HOSTS, actions=actions, returnTimeout="30s")
    full, fragile = bed.machine("w-1"), bed.machine("w-2")
    full.run("touch", "/var/full")
    fragile.run("touch", "/var/fragile")
    words = ("maintain", "patch", "--all", "--yes", "--retries=0", "--max-failures=2")
    with Terminal([*bed.operator(), "offramp", *words], os.environ, tmp_path, lines=30) as terminal:
        print(await terminal.shows(r"✓ cp-. +done.*\n.*\n● cp-. +patch .*Unpacking openssl", 400))
        assert await terminal.exit_status(600) == 6
        print(screen := terminal.text)
    assert "patch on w-1 failed with status 100" in screen and "│ E: You don't have" in screen
    assert re.search(r"w-2 is not back after 30s: its\s+service\s+kubelet\s+does\s+not", screen)
    assert "enough free space" in command(bed, tmp_path, "logs", "w-1")
    assert "enough free space" not in command(bed, tmp_path, "history", "--output=json")
    assert "reaches 5 of 5 hosts" in command(bed, tmp_path, "doctor")

    full.run("rm", "/var/full")
    fragile.run("sh", "-c", "rm /var/fragile; systemctl unmask kubelet; systemctl start kubelet")
    print(again := command(bed, tmp_path, *words))
    assert "exit 0" in again and "Run patch on 2 nodes" in again
    for name in node_info(bed, "bootID"):
        assert (bed.machine(name).root / "var/patched").read_text() == "patched\n"


@pytest.mark.parametrize(
    "provider", [HOSTS, {"type": "pod", "image": "localhost/bed/busybox:1"}], ids=["ssh", "pod"]
)
def test_a_command_stays_text_and_its_output_can_be_read(bed, tmp_path, provider):
    configure(tmp_path, provider)
    pods = {pod["metadata"]["uid"] for pod in objects(bed, "pods")}
    words = ("printf", "%s\\n", "a b", "$(id); `id` '\"", "--yes")
    assert "exit 0" in command(bed, tmp_path, "run", "w-1", "--no-drain", "--yes", "--", *words)
    assert command(bed, tmp_path, "logs", "w-1").splitlines()[1:-1] == list(words[2:])
    assert pods == {pod["metadata"]["uid"] for pod in objects(bed, "pods")}


def test_a_host_joins_under_its_own_name(bed, tmp_path):
    configure(tmp_path, HOSTS)
    (new := bed.machine("w-3")).power_on()
    print(ran := command(bed, tmp_path, "add", new.address, "--role=worker", "--yes"))
    assert "exit 0" in ran and "w-3" in node_info(bed, "bootID")
    assert "has a cluster's files" in command(bed, tmp_path, "add", "w-2", "--role=worker", "--yes")
    assert "exit 0" in command(bed, tmp_path, "remove", "w-3", "--provider=hosts", "--yes")


def test_the_real_cause_is_named_when_the_api_is_down(bed, tmp_path):
    configure(tmp_path, HOSTS)
    assert "exit 0" in command(bed, tmp_path, "doctor")
    first, *others = bed.control_plane()
    manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
    for machine in (first, *others):
        machine.run("sed", "-i", "s/- kube-apiserver$/&\\n    - --no-such-flag/", manifest)

    def doctor_says(text):
        return text in " ".join(command(bed, tmp_path, "doctor").split())

    until("the flag to be named", lambda: doctor_says("unknown flag: --no-such-flag"), 180)
    for machine in others:
        machine.power_off()
    assert doctor_says("etcd has lost quorum, as it runs on 1 of 3 machines")
