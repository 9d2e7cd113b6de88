"""The etcd leader's machine leaves a real kubeadm cluster, and no other node notices."""

import json
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pexpect
import pytest

from tests.real.bed.processes import run, until
from tests.real.watching import objects

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]

# Kubernetes calls a Node NotReady 50 s after its last heartbeat.
WATCHED_AFTERWARDS = timedelta(seconds=90)


def etcd_status(machine):
    return machine.etcdctl("endpoint", "status")[0]["Status"]


def readiness(bed, but):
    """Each Node's Ready condition. Its time would show even a short change."""
    return {
        node["metadata"]["name"]: (condition["status"], condition["lastTransitionTime"])
        for node in objects(bed, "nodes")
        for condition in node["status"]["conditions"]
        if condition["type"] == "Ready" and node["metadata"]["name"] != but.name
    }


@contextmanager
def the_leader_leaves(bed):
    """Gives the etcd leader's machine. Afterwards, checks all that its removal must have kept."""
    machines = bed.control_plane()
    statuses = {machine.name: etcd_status(machine) for machine in machines}
    (name,) = [n for n, each in statuses.items() if each["leader"] == each["header"]["member_id"]]
    victim, survivors = bed.machine(name), [each for each in machines if each.name != name]
    before = readiness(bed, but=victim)
    assert {status for status, _ in before.values()} == {"True"}

    yield victim

    watched_until = datetime.now(UTC) + WATCHED_AFTERWARDS
    status = json.loads(run(*bed.operator(), "offramp", "status", name, "--output=json"))
    assert status["state"] == "succeeded"
    assert any(f"moved etcd leadership from {name}" in note["text"] for note in status["notes"])
    (step,) = [each for each in status["timeline"] if each["step"] == "remove-etcd-member"]
    began, ended = (datetime.fromisoformat(step[key]) for key in ("startedAt", "finishedAt"))
    print(f"remove-etcd-member took {(ended - began).total_seconds():.1f} s")

    def every_kubelet_has_reported_since():
        leases = objects(bed, "leases", "--namespace=kube-node-lease")
        renewed = {each["metadata"]["name"]: each["spec"]["renewTime"] for each in leases}
        return all(datetime.fromisoformat(renewed[node]) > watched_until for node in before)

    until("every kubelet's heartbeat", every_kubelet_has_reported_since, 180)
    assert readiness(bed, but=victim) == before
    assert [each.name for each in bed.control_plane()] == [each.name for each in survivors]
    for survivor in survivors:
        members = survivor.etcdctl("member", "list")["members"]
        assert sorted(each["name"] for each in members) == [each.name for each in survivors]
        assert survivor.etcdctl("endpoint", "health")[0]["health"]
        # A transfer takes one term. An election for a lost leader would have taken another.
        assert etcd_status(survivor)["raftTerm"] == statuses[name]["raftTerm"] + 1
    (web,) = objects(bed, "deployments")
    assert web["status"]["availableReplicas"] == web["spec"]["replicas"]
    victim.power_off()


def test_a_script_resets_the_machine_as_soon_as_remove_returns(bed):
    with the_leader_leaves(bed) as victim:
        name = victim.name
        script = f"offramp remove {name} --yes && ssh {name} kubeadm reset --force"
        printed = run(*bed.operator(), "sh", "-c", script, timeout=300)
        assert "A privileged pod on it stops its API server" in " ".join(printed.split())


def test_with_no_configuration_and_no_terminal_nothing_is_needed_afterwards(bed):
    with the_leader_leaves(bed) as victim:
        printed = run(*bed.operator(), "offramp", "remove", victim.name, "--yes", timeout=300)
        assert f"the API server of {victim.name} no longer answers" in " ".join(printed.split())


def test_a_person_follows_the_blocker_where_the_pod_is_denied(bed):
    enforce = "pod-security.kubernetes.io/enforce"
    with the_leader_leaves(bed) as victim:
        bed.kubectl("label", "namespace/kube-system", f"{enforce}=baseline")
        program, *words = map(str, [*bed.operator(), "offramp", "remove", victim.name])
        assert subprocess.run([program, *words, "--yes"]).returncode == 3
        terminal = pexpect.spawn(program, words, encoding="utf-8", dimensions=(60, 200))
        terminal.expect_exact("Go ahead?")
        terminal.sendline("y")
        terminal.expect_exact("still runs without etcd", timeout=300)
        terminal.expect(r"as root on (\S+), run: ([-\w ]+\w)")
        run(*bed.operator(), "ssh", *terminal.match.groups())
        terminal.expect(pexpect.EOF, timeout=120)
        bed.kubectl("label", "namespace/kube-system", f"{enforce}-")
        assert terminal.wait() == 0


def test_a_provider_cuts_the_machines_power(bed, tmp_path):
    # The provider runs inside the bed's network, so it asks the test to do it.
    asked, done = tmp_path / "asked", tmp_path / "done"
    destroy = ["sh", "-c", f'echo "$OFFRAMP_NODE" >{asked}; test -e {done} || exit 75']
    config = {"defaultProvider": "metal", "providers": {"metal": {"destroy": destroy}}}
    (tmp_path / "offramp.yaml").write_text(json.dumps(config))
    with the_leader_leaves(bed) as victim:
        command = [*bed.operator(), "offramp", "remove", victim.name, "--yes"]
        with subprocess.Popen(list(map(str, command)), cwd=tmp_path, stdout=sys.stdout) as removal:
            try:
                until("the provider", lambda: asked.read_text() == f"{victim.name}\n", 300)
                victim.power_off()
                done.touch()
                assert removal.wait(120) == 0
            finally:
                removal.kill()
