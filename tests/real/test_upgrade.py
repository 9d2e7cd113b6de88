"""The built-in providers on real kubeadm: an upgrade in place, a spare, and a reboot by a pod."""

import json
import os
import signal

import pytest

from tests.real.bed.processes import run, until
from tests.real.watching import budget_is_kept, node_info, objects, offramp, workers_reach_the_api

pytestmark = [pytest.mark.real, pytest.mark.timeout(3600)]

NEW = "v1.34.3"
IGNORED = "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration"
HOSTS = {
    "type": "ssh",
    "user": "ops",
    "kubeadmArgs": {"upgrade": ["--patches", "/etc/patches", IGNORED]},
}


def configure(folder, provider, **more):
    (folder / "offramp.yaml").write_text(json.dumps({"providers": {"hosts": provider}, **more}))


def api_server_tags(bed):
    pods = objects(bed, "pods", "--namespace=kube-system", "--selector=component=kube-apiserver")
    return [pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods]


def job_logs(machine):
    return "".join(log.read_text() for log in machine.root.glob("var/lib/offramp/jobs/*/log"))


def has_new_images(machine):
    return f"kube-apiserver:{NEW}" in machine.run("ctr", "--namespace=k8s.io", "images", "list")


def plan(bed, folder, *words):
    script = 'offramp "$@" --dry-run --output=json; true'
    return json.loads(run(*bed.operator(), "sh", "-c", script, "-", *words, cwd=folder))


def test_a_pod_patches_and_reboots_a_worker_once(bed, tmp_path):
    patch = {"onHost": ["sh", "-c", "echo $$ >>/var/patched; touch /run/reboot-required"]}
    actions = {"patch": patch | {"reboot": "IfNeeded"}}
    configure(tmp_path, {"type": "pod", "image": "localhost/bed/busybox:1"}, actions=actions)
    boot = (worker := bed.machine("w-1")).boot_id()
    with offramp(bed, tmp_path, "maintain", "patch", worker.name, "--yes") as command:
        assert command.wait(400) == 0
    assert boot != worker.boot_id() == node_info(bed, "bootID")[worker.name]
    assert len(list(worker.root.glob("var/lib/offramp/jobs/*-reboot-*"))) == 1
    assert (worker.root / "var/patched").read_text().strip().isdigit()
    ours = ("pods", "--namespace=kube-system", "--selector=app.kubernetes.io/name=offramp-host")
    until("its pods to go", lambda: not objects(bed, *ours))


def test_the_plan_finds_a_hand_edit_and_a_wrong_host(bed, tmp_path):
    configure(tmp_path, HOSTS | {"hosts": {"w-1": "w-2"}})
    manifest = bed.control_plane()[0].root / "etc/kubernetes/manifests/kube-scheduler.yaml"
    original = manifest.read_text()
    manifest.write_text(original.replace("- kube-scheduler\n", "- kube-scheduler\n    - --v=1\n"))
    kubelet = bed.machine("w-2").root / "var/lib/kubelet/config.yaml"
    settings = kubelet.read_text()
    kubelet.write_text(f"{settings}podsPerCore: 99\n")
    try:
        found = plan(bed, tmp_path, "upgrade", NEW)
    finally:
        manifest.write_text(original)
        kubelet.write_text(settings)
    assert [each["name"] for each in plan(bed, tmp_path, "reboot", "w-1")["refusals"]] == ["w-1"]
    edits = [each["message"] for each in found["warnings"] if each["name"] == "kubelet"]
    assert len(edits) == 1 and "on w-2: podsPerCore." in edits[0], found
    refusals = {each["name"]: each["message"] for each in found["refusals"]}
    assert refusals.keys() == {"w-1", "hand-edits"}, refusals
    assert "w-2 is not the host of w-1" in refusals["w-1"] and ": --v." in refusals["hand-edits"]


def test_a_registry_that_is_down_fails_the_upgrade_before_any_drain(bed, tmp_path):
    configure(tmp_path, HOSTS)
    bed.await_ready(*bed.control_plane())
    (registry := bed.mirror / "v2").rename(hidden := bed.mirror / "hidden")
    try:
        with offramp(bed, tmp_path, "upgrade", NEW, "--yes") as command:
            assert command.wait(600) == 1
    finally:
        hidden.rename(registry)
    history = run(*bed.operator(), "offramp", "history", "--output=json", cwd=tmp_path)
    assert "is still in service, but fetch" in history and "kubeadm says: [ERROR" in history
    assert not any(node["spec"].get("unschedulable") for node in objects(bed, "nodes"))
    assert {m.run("kubeadm", "version", "-oshort") for m in bed.control_plane()} == {"v1.33.4\n"}


def test_the_cluster_is_upgraded_although_the_service_is_killed_during_apply(bed, tmp_path):
    configure(tmp_path, HOSTS)
    planes = bed.control_plane()
    bed.await_ready(*planes)
    upgrade = offramp(bed, tmp_path, "upgrade", NEW, "--yes")
    with budget_is_kept(bed), workers_reach_the_api(bed), upgrade as command:
        until("kubeadm", lambda: any("[upgrade/staticpods]" in job_logs(m) for m in planes), 600)
        assert all(map(has_new_images, planes)), "they are fetched before the first drain"
        (address,) = bed.folder.glob("state/offramp/*/address.json")
        os.kill(json.loads(address.read_text())["pid"], signal.SIGKILL)
        assert command.wait(3000) == 0

    assert set(node_info(bed, "kubeletVersion").values()) == {NEW}
    assert api_server_tags(bed) == [NEW] * 3
    assert sum(job_logs(machine).count("[upgrade] SUCCESS!") for machine in planes) == 1
    assert not any(node["spec"].get("unschedulable") for node in objects(bed, "nodes"))
    assert len(list(bed.folder.glob("state/offramp/_snapshots/offramp-*-before-v*.db"))) == 1
    assert plan(bed, tmp_path, "upgrade", NEW)["maintenances"] == []
    (proxy,) = objects(bed, "daemonsets", "--namespace=kube-system")
    assert proxy["spec"]["template"]["spec"]["containers"][0]["image"].endswith(NEW)
