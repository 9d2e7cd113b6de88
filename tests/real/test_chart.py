"""`helm install` and a policy are all that a user does, with the project's own image."""

import asyncio
import json

import pytest

from deploy.generate import FOLDER, HELM
from offramp.local import programs
from tests.real.bed import offramp_image
from tests.real.bed.processes import run, until
from tests.real.test_patch_night import command
from tests.real.test_upgrade import HOSTS, NEW, api_server_tags
from tests.real.watching import budget_is_kept, node_info, objects, offramp

pytestmark = [pytest.mark.real, pytest.mark.timeout(3600)]
WORKFLOWS = "api/v1/namespaces/default/workflows"


@pytest.fixture(scope="module")
def image():
    return {"repository": offramp_image.NAME, "tag": offramp_image.publish()}


def install(bed, folder, image, **values):
    pod = {"image": "localhost/bed/busybox:1", "options": {"kubeadmArgs": HOSTS["kubeadmArgs"]}}
    # Its volume is then local to a node that it must reboot.
    values = {
        "image": image,
        "pod": pod,
        "nodeSelector": {"kubernetes.io/hostname": "w-1"},
    } | values
    (folder / "values.json").write_text(json.dumps(values))
    helm = asyncio.run(programs.provide(HELM))["helm"]
    words = (
        "upgrade",
        "--install",
        "offramp",
        FOLDER / "chart",
        "--namespace=offramp",
        "--create-namespace",
    )
    run(*bed.operator(), helm, *words, "--values=values.json", cwd=folder, timeout=120)
    wait = ("rollout", "status", "--namespace=offramp", "deployment/offramp", "--timeout=15s")
    until("the service", lambda: bed.kubectl(*wait), 300)


def apply(bed, folder, name, **spec):
    policy = {
        "apiVersion": "offramp.dev/v1alpha1",
        "kind": "MaintenancePolicy",
        "metadata": {"name": name},
    }
    (folder / "policy.json").write_text(json.dumps(policy | {"spec": spec}))
    bed.kubectl("apply", "--filename", folder / "policy.json")


def has_run(bed, name):
    (status,) = [
        p.get("status", {})
        for p in objects(bed, "maintenancepolicies")
        if p["metadata"]["name"] == name
    ]
    return status.get("lastRun") and status["due"] == 0 and status


def test_a_policy_reboots_every_host_once_with_the_services_own_last(bed, image, tmp_path):
    install(bed, tmp_path, image)
    machines = list(map(bed.machine, before := node_info(bed, "bootID")))
    for machine in machines:
        machine.run("touch", "/var/run/reboot-required")
    with budget_is_kept(bed):
        apply(
            bed, tmp_path, "reboots", action="reboot", when={"rebootNeeded": True}, checkEvery="20s"
        )
        assert until("the run", lambda: has_run(bed, "reboots"), 900)["lastRun"].endswith(
            "succeeded"
        )
    assert not set(node_info(bed, "bootID").values()) & set(before.values())
    assert [len(list(m.root.glob("var/lib/offramp/jobs/*-reboot-*"))) for m in machines] == [1] * 5
    assert not any(node["spec"].get("unschedulable") for node in objects(bed, "nodes"))
    print(bed.kubectl("get", "maintenancepolicies"))
    print(status := command(bed, tmp_path, "status"))
    assert "batch/policy-reboots" in status and "policy/reboots (reboot) — Idle" in status
    print(summary := command(bed, tmp_path, "status", "batch/policy-reboots"))
    assert summary.index("✓ w-2") < summary.index("✓ w-1")
    assert not list(bed.folder.glob("state/offramp/*/launch.json"))


def test_the_image_uses_ssh_and_a_command_needs_only_a_kubeconfig(bed, image, tmp_path):
    keys = {"privateKey": (bed.folder / "key").read_text().strip().replace("\n", "\r\n")}
    keys["knownHosts"] = (bed.folder / "known_hosts").read_text()
    actions = {"look": {"onHost": ["sh", "-c", "echo by $SUDO_USER"], "drain": False}}
    install(
        bed, tmp_path, image, ssh=keys | {"options": {"user": "ops"}}, config={"actions": actions}
    )
    inside = ("exec", "--namespace=offramp", "deployment/offramp", "--", "sh", "-c")
    said = bed.kubectl(*inside, "id -u; touch /opt/x 2>&1; true")
    assert said.startswith("65532\n") and "Read-only file system" in said
    print(ran := command(bed, tmp_path, "maintain", "look", "w-2", "--yes"))
    assert "exit 0" in ran
    last = json.loads(run(*bed.operator(), "offramp", "history", "w-2", "-ojson"))["runs"][-1]
    assert (last["by"], last["byClaimed"], last["host"]["provider"]) == (
        "kubernetes-admin",
        False,
        "ssh",
    )
    assert "\nby" in command(bed, tmp_path, "logs", "w-2")
    assert "this service is shared" in " ".join(
        command(bed, tmp_path, "run", "w-2", "-y", "--", "id").split()
    )
    assert "may not connect" in command(bed, tmp_path, "status", f"--kubeconfig={viewer(bed)}")
    with offramp(bed, tmp_path, "ui", "--port=18233"):
        page = until(
            "the UI",
            lambda: run(*bed.operator(), "curl", "-fsS", f"http://127.0.0.1:18233/{WORKFLOWS}"),
        )
    assert "/w-2" in page


def viewer(bed):
    """A kubeconfig with the ClusterRole offramp-viewer, and not the Role to connect."""
    bed.kubectl("create", "clusterrolebinding", "v", "--clusterrole=offramp-viewer", "--user=v")
    config = json.loads(bed.kubectl("config", "view", "--raw", "--output=json"))
    config["users"][0]["user"]["as"] = "v"
    (file := bed.folder / "viewer.conf").write_text(json.dumps(config))
    return file


def test_a_policys_version_upgrades_the_cluster(bed, image, tmp_path):
    install(bed, tmp_path, image)
    apply(bed, tmp_path, "version", action="upgrade", when={"version": "v1.33.4"})
    bed.kubectl("wait", "maintenancepolicy/version", "--for=condition=Ready")
    with budget_is_kept(bed):
        apply(bed, tmp_path, "version", action="upgrade", when={"version": NEW})
        until("the upgrade", lambda: has_run(bed, "version"), 2400)
    assert (
        set(node_info(bed, "kubeletVersion").values()) == {NEW}
        and api_server_tags(bed) == [NEW] * 3
    )
