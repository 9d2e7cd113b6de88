"""The routine work on a real kubeadm control plane, and certificates that have expired."""

import json
import shutil
import tarfile
import time

import pytest
import yaml

from tests.real.bed.processes import BedError, until
from tests.real.test_patch_night import command
from tests.real.test_upgrade import HOSTS, configure
from tests.real.watching import is_ready, objects, workers_reach_the_api

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800)]


def says(bed, folder, *words):
    """Returns the output on one line."""
    print(f"$ offramp {' '.join(map(str, words))}", text := command(bed, folder, *words), sep="\n")
    return " ".join(text.split())


def stored(bed, name="kubeadm-config", key="ClusterConfiguration"):
    found = bed.kubectl("get", "configmap", "--namespace=kube-system", name, "--output=json")
    return yaml.safe_load(json.loads(found)["data"][key])


def with_flag(bed, folder, name, value):
    settings = stored(bed)
    settings["apiServer"] = {"extraArgs": [{"name": name, "value": value}]}
    (folder / "cluster.yaml").write_text(yaml.safe_dump(settings))
    return "reconfigure", "--file=cluster.yaml", "--yes"


def manifests(bed):
    path = "etc/kubernetes/manifests/kube-apiserver.yaml"
    return [machine.root / path for machine in bed.control_plane()]


def test_defragmenting_and_renewing_disturb_no_worker(bed, tmp_path):
    configure(tmp_path, HOSTS)
    files = [machine.root / "etc/kubernetes/pki/apiserver.crt" for machine in bed.control_plane()]
    before, pods = [f.read_text() for f in files], objects(bed, "pods")
    with workers_reach_the_api(bed):
        assert "exit 0" in (said := says(bed, tmp_path, "etcd", "defrag", "--yes"))
        assert "Unknown: whether cp" not in said
        assert "2.0 GiB leader" in says(bed, tmp_path, "etcd", "status")
        assert "cp-3" in says(bed, tmp_path, "certs", "status")
        assert "exit 0" in (said := says(bed, tmp_path, "certs", "renew", "--yes"))
    assert "admin.conf" in said and not {f.read_text() for f in files} & set(before)
    assert "present their new certificates" in says(bed, tmp_path, "logs", "cp-1")
    assert [p["metadata"]["uid"] for p in objects(bed, "pods")] == [
        p["metadata"]["uid"] for p in pods
    ]


def test_a_bad_flag_is_undone_on_the_first_machine_and_a_good_one_reaches_all(bed, tmp_path):
    configure(tmp_path, HOSTS)
    before = [(each.read_text(), each.stat().st_mtime) for each in manifests(bed)]
    with workers_reach_the_api(bed):
        said = says(bed, tmp_path, *with_flag(bed, tmp_path, "no-such-flag", "1"))
        assert "exit 1" in said and "unknown flag: --no-such-flag" in said
        after = [(each.read_text(), each.stat().st_mtime) for each in manifests(bed)]
        assert [text for text, _ in after] == [text for text, _ in before]
        assert sum(a != b for a, b in zip(after, before, strict=True)) == 1
        assert not stored(bed)["apiServer"]
        said = says(bed, tmp_path, *(good := with_flag(bed, tmp_path, "event-ttl", "2h")))
    assert "exit 0" in said and said.count("kube-apiserver: + --event-ttl=2h") == 3
    assert all("--event-ttl=2h" in each.read_text() for each in manifests(bed))
    assert stored(bed)["apiServer"]["extraArgs"][0]["value"] == "2h"
    assert list(bed.folder.glob("state/offramp/_snapshots/*-before-reconfigure-*.db"))
    assert "There is nothing to do" in says(bed, tmp_path, *good)


def test_what_an_unfinished_run_has_left_on_a_host_is_found_and_taken_back(bed, tmp_path):
    configure(tmp_path, HOSTS)
    original, changed = stored(bed), stored(bed)
    changed["etcd"]["local"]["extraArgs"] = [{"name": "snapshot-count", "value": "9000"}]
    changed["apiServer"]["certSANs"] = ["api.example.com"]
    words = ("reconfigure", "--file=cluster.yaml")
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(changed))
    files = [each.root / "etc/kubernetes/manifests/etcd.yaml" for each in bed.control_plane()]
    assert "exit 0" in says(bed, tmp_path, *words, "--yes", "--detach")
    until("the first machine", lambda: any("=9000" in each.read_text() for each in files))
    says(bed, tmp_path, "pause", "batch/reconfigure")
    until("its end", lambda: "1 of 3" in says(bed, tmp_path, "status", "batch/reconfigure"), 400)
    says(bed, tmp_path, "abort", "batch/reconfigure")
    says(bed, tmp_path, "status", "batch/reconfigure", "--watch")
    assert stored(bed) == original
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(original))
    said = says(bed, tmp_path, *words, "--yes", "--ignore-check=hand-edits")
    assert "exit 0" in said and "a certificate for its new names" in said
    assert not any("=9000" in each.read_text() for each in files)
    assert "There is nothing to do" in says(bed, tmp_path, *words, "--yes")


def await_schedulers(bed, with_keys):
    def are_restarted():
        pods = objects(bed, "pods", "--namespace=kube-system", "-lcomponent=kube-scheduler")
        return sum(is_ready(p) and ("/etc/keys" in str(p["spec"])) == with_keys for p in pods) == 3

    until("the schedulers to restart", are_restarted, 300)


def test_a_backup_has_the_keys_that_a_volume_gives_another_path(bed, tmp_path):
    configure(tmp_path, HOSTS, backups={"to": "kept"})
    volume = {"name": "keys", "hostPath": {"path": "/srv/keys"}}
    for machine in bed.control_plane():
        manifest = machine.root / "etc/kubernetes/manifests/kube-scheduler.yaml"
        pod = yaml.safe_load(manifest.read_text())
        (container,) = pod["spec"]["containers"]
        pod["spec"]["volumes"].append(volume)
        container["volumeMounts"].append({"name": "keys", "mountPath": "/etc/keys"})
        container["command"].append("--client-ca-file=/etc/keys/ca.crt")
        machine.run("install", "-D", "/etc/kubernetes/pki/ca.crt", "/srv/keys/ca.crt")
        machine.run("cp", f"/etc/kubernetes/manifests/{manifest.name}", "/srv")
        manifest.write_text(yaml.safe_dump(pod))
    await_schedulers(bed, with_keys=True)
    said = says(bed, tmp_path, "etcd", "backup", "--yes")
    for machine in bed.control_plane():
        machine.run("mv", "/srv/kube-scheduler.yaml", "/etc/kubernetes/manifests")
    await_schedulers(bed, with_keys=False)  # Without them, the next test's plan is refused.
    (archive,) = tmp_path.glob("kept/*.tar.gz")
    with tarfile.open(archive) as files:
        assert "exit 0" in said and "srv/keys/ca.crt" in files.getnames()


def test_a_kubelets_hand_edit_is_named_and_its_bad_setting_undone(bed, tmp_path):
    configure(tmp_path, HOSTS)
    settings = stored(bed, "kubelet-config", "kubelet")
    words = ("reconfigure", "--file=kubelet.yaml", "--yes")
    (tmp_path / "kubelet.yaml").write_text(yaml.safe_dump(settings | {"podsPerCore": -1}))
    original = (edited := bed.machine("w-2").root / "var/lib/kubelet/config.yaml").read_text()
    edited.write_text(original + "maxPods: 77\n")
    said = says(bed, tmp_path, *words)
    assert (
        "exit 3" in said
        and "on w-2 would be lost: maxPods in kubelet" in said
        and "77" not in said.replace("10.77", "")
    )
    edited.write_text(original)
    said = says(bed, tmp_path, *words)
    assert (
        "exit 1" in said
        and "its kubelet does not start" in said
        and "The old settings are back" in said
    )
    assert not any(node["spec"].get("unschedulable") for node in objects(bed, "nodes"))


def test_certificates_that_have_expired_are_renewed_with_the_kubelets(bed, tmp_path):
    configure(tmp_path, HOSTS)
    assert "✓ certs" in says(bed, tmp_path, "doctor")
    first, *_ = planes = bed.control_plane()
    short = stored(bed) | {"certificateValidityPeriod": "1s"}
    issue = "kubeadm kubeconfig user --config /short.yaml --validity-period 1s --org system:nodes"
    for machine in planes:
        (machine.root / "short.yaml").write_text(yaml.safe_dump(short))
        machine.run("kubeadm", "certs", "renew", "all", "--config=/short.yaml")
    shutil.copy(first.root / "etc/kubernetes/admin.conf", bed.folder)
    for machine in (*planes, bed.machine("w-1")):
        user = yaml.safe_load(
            first.run(*issue.split(), f"--client-name=system:node:{machine.name}")
        )["users"][0]["user"]
        pem = f"{user['client-certificate-data']} {user['client-key-data']}"
        write = "for each in $0; do echo $each | base64 -d; done >$1"
        machine.run("sh", "-c", write, pem, "/var/lib/kubelet/pki/kubelet-client-current.pem")
    written = time.time()
    until("them to expire", lambda: time.time() > written + 2)
    for machine in (*planes, bed.machine("w-1")):
        machine.run(
            "sh", "-c", "systemctl restart kubelet; kill -KILL $(pidof etcd kube-apiserver); true"
        )
    with pytest.raises(BedError):
        bed.kubectl("get", "nodes")
    assert "expired" in says(bed, tmp_path, "certs", "status")
    said = says(bed, tmp_path, "certs", "renew", "--yes")
    assert "exit 0" in said and "kubelet of w-1" in said and "kubelet of w-2" not in said
    shutil.copy(first.root / "etc/kubernetes/admin.conf", bed.folder)
    bed.await_ready(*planes, bed.machine("w-1"))
    assert "etcd/renew-certificates" in says(bed, tmp_path, "history")
