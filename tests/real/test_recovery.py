"""Recovering etcd on real kubeadm and real k0s. The tests of kubeadm share a bed, in order."""

import json
import re
import signal
import subprocess
import time

import pyrage
import pytest

from tests.real.bed import programs
from tests.real.bed.k0s import cluster as k0s
from tests.real.bed.processes import BedError, run, until
from tests.real.test_control_plane import says
from tests.real.test_upgrade import HOSTS, configure
from tests.real.watching import objects

pytestmark = [pytest.mark.real, pytest.mark.timeout(2400)]
RECOVER = ("etcd", "recover", "--yes", "--reason=a fire")


def write(bed, name):
    """Returns its revision."""
    made = bed.kubectl("create", "configmap", name, "--output=json")
    return int(json.loads(made)["metadata"]["resourceVersion"])


def names(bed):
    return {each["metadata"]["name"] for each in objects(bed, "configmaps")}


def members(machine):
    listed = machine.etcdctl("member", "list")["members"]
    return sorted(each["name"] for each in listed if not each.get("isLearner"))


def controllers_work(bed, name):
    bed.kubectl("create", "deployment", name, "--image=localhost/bed/app:1")
    until("its pod", lambda: bed.kubectl("rollout", "status", f"deployment/{name}"), 120)


def last_write(bed, survivor, name):
    revision = write(bed, name)
    key = f"/registry/configmaps/default/{name}"
    until("the survivor to have it", lambda: survivor.etcdctl("get", key).get("kvs"))
    return revision


def killed_at_each_step(bed, folder, *words):
    """Repeats the command, and kills it whenever it reports something new."""
    seen, command = set(), list(map(str, [*bed.operator(), "offramp", *words]))
    while True:
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="")
                step = " ".join(line.partition(" etcd/recover   ")[2].split()[:2])
                if step and not step.startswith("override") and step not in seen:
                    process.send_signal(signal.SIGSTOP)
                    if not seen:
                        assert "is working on" in says(bed, folder, *words)
                    seen.add(step)
                    process.kill()
                    break
            else:
                return process.wait(), seen


def test_it_is_refused_while_quorum_holds_or_could_be_had(running_bed, tmp_path):
    bed = running_bed
    configure(tmp_path, HOSTS)
    before, said, after = write(bed, "before"), says(bed, tmp_path, *RECOVER), write(bed, "after")
    assert "etcd has quorum" in said and "exit 3" in said
    shown = re.findall(r"has quorum, at revision (\d+)", said)
    assert [before <= int(each) < after for each in shown] == [True] * 3
    bed.machine("cp-3").freeze()
    bed.machine("cp-2").run("sh", "-c", "systemctl stop kubelet; kill -KILL $(pidof etcd)")
    try:
        assert "Start cp-2 (its service kubelet" in says(bed, tmp_path, *RECOVER, "--lost=cp-3")
    finally:
        bed.machine("cp-3").thaw()
        bed.machine("cp-2").run("systemctl", "start", "kubelet")
    bed.await_ready(*map(bed.machine, ("cp-1", "cp-2", "cp-3")))


def test_two_machines_are_lost_and_the_last_write_is_kept(running_bed, tmp_path):
    bed, survivor = running_bed, running_bed.machine("cp-2")
    configure(tmp_path, HOSTS)
    assert "exit 0" in says(bed, tmp_path, "etcd", "backup", "--yes")
    assert "exit 0" in says(bed, tmp_path, "drain", "w-2", "--yes")
    revision = last_write(bed, survivor, "last")
    for name in ("cp-1", "cp-3"):
        bed.machine(name).power_off()
    words, is_killed = (*RECOVER, "--lost=cp-1,cp-3"), not programs.ETCD.startswith("3.5")
    if not is_killed:
        began = time.monotonic()
        assert "exit 0" in says(bed, tmp_path, *words)
        print(f"The recovery took {time.monotonic() - began:.0f} s.")
    else:
        assert "pass --lost cp-1 --lost cp-3" in says(bed, tmp_path, *RECOVER)
        exit_status, steps = killed_at_each_step(bed, tmp_path, *words)
        assert exit_status == 0 and steps >= {"stopped the", "the old", "the API", "restarted 2"}
    assert "last" in names(bed) and members(survivor) == ["cp-2"]
    assert write(bed, "next") > revision + (10**9 if programs.OTHER_ETCD else 9000)
    assert len(list(survivor.root.glob("var/lib/etcd.offramp-before-*/member/snap/db"))) == 1
    controllers_work(bed, "after")
    assert "went on with cp-3 lost, by" in says(bed, tmp_path, "history", "--forced")
    assert "exit 0" in says(bed, tmp_path, "return", "w-2")


def test_a_lost_machine_that_comes_back_does_no_harm_and_joins_anew(running_bed, tmp_path):
    bed, back = running_bed, running_bed.machine("cp-3")
    configure(tmp_path, HOSTS)
    back.power_on()
    until("its old member", lambda: back.run("pidof", "etcd"))
    write(bed, "meanwhile")
    assert "is back with the old cluster's data" in (said := says(bed, tmp_path, *RECOVER))
    assert "exit 0" in said and members(back) == ["cp-2", "cp-3"]
    assert {"last", "meanwhile"} <= names(bed)
    bed.await_ready(back)


def test_all_are_lost_and_a_blank_host_is_restored_from_an_encrypted_backup(running_bed, tmp_path):
    bed, key = running_bed, pyrage.x25519.Identity.generate()
    (tmp_path / "key.txt").write_text(f"# created\r\n{key}\r\n")
    configure(tmp_path, HOSTS, backups={"to": "kept", "encryptTo": [str(key.to_public())]})
    write(bed, "backed-up")
    assert "exit 0" in says(bed, tmp_path, "etcd", "backup", "--yes")
    write(bed, "too-late")
    for name in ("cp-1", "cp-2", "cp-3"):
        bed.machine(name).power_off()
    (blank := bed.machine("cp-4")).power_on()
    run("rm", "-r", bed.folder / "state/offramp/_control-planes")  # As on another laptop.
    words = (*RECOVER, "--from=kept", "--lost=cp-1,cp-2,cp-3", f"--onto={blank.address}")
    said = says(bed, tmp_path, *words, "--identity=key.txt")
    assert "exit 0" in said and "Lost every change since" in said
    assert "backed-up" in names(bed) and "too-late" not in names(bed)
    bed.await_ready(blank)
    controllers_work(bed, "on-the-blank-host")


def test_k0s_is_backed_up_defragmented_and_recovered(new_bed, tmp_path):
    if why := k0s.why_it_cannot_run():
        pytest.skip(why)
    bed = new_bed(k0s.K0sBed, controllers=3, workers=1)
    configure(tmp_path, {"type": "ssh", "user": "ops"})
    for words in (("etcd", "backup"), ("etcd", "defrag")):
        assert "exit 0" in says(bed, tmp_path, *words, "--yes")
    assert "k0s renews them" in says(bed, tmp_path, "certs", "renew", "--yes")
    revision = last_write(bed, survivor := bed.machine("cp-2"), "last")
    for name in ("cp-1", "cp-3"):
        bed.machine(name).power_off()
    with pytest.raises(BedError):
        survivor.etcdctl("get", "any")
    assert "exit 0" in says(bed, tmp_path, *RECOVER, "--lost=cp-1,cp-3")
    assert "last" in names(bed) and write(bed, "next") > revision + 9000
    controllers_work(bed, "after")
    (back := bed.machine("cp-3")).power_on()
    assert "exit 0" in says(bed, tmp_path, *RECOVER)
    assert members(back) == ["cp-2", "cp-3"]
