"""A rollout replaces a real kubeadm control plane with a spare host, at a new version."""

import json
import re

import pytest

from tests.real.bed.processes import run, until
from tests.real.test_upgrade import HOSTS, NEW, api_server_tags, configure
from tests.real.watching import node_info, offramp

pytestmark = [pytest.mark.real, pytest.mark.timeout(2400)]


def with_spare(bed):
    """Returns a new machine that has joined nothing, and a provider that may take it."""
    spare = bed.machine(f"cp-{len(list(bed.folder.glob('cp-*'))) + 1}")
    spare.power_on()
    args = HOSTS["kubeadmArgs"] | {"join": ["--patches", "/etc/patches"]}
    return spare, HOSTS | {"spares": [spare.address], "kubeadmArgs": args}


def group(folder, name="cp", **spec):
    spec = {"role": "ControlPlane", "provider": "hosts", **spec}
    manifest = {"apiVersion": "offramp.dev/v1alpha1", "kind": "NodeGroup", "spec": spec}
    (folder / "group.json").write_text(json.dumps(manifest | {"metadata": {"name": name}}))
    return "group.json"


def test_a_rollout_replaces_a_control_plane_with_a_spare_at_the_new_version(bed, tmp_path):
    old, (spare, provider) = bed.control_plane()[0], with_spare(bed)
    configure(tmp_path, provider)
    bed.kubectl("label", "node", old.name, "replace=true")
    file = group(tmp_path, selector={"matchLabels": {"replace": "true"}}, replicas=1, version=NEW)
    with offramp(bed, tmp_path, "rollout", "--file", file, "--yes") as command:
        assert command.wait(1500) == 0

    (name,) = [name for name, version in node_info(bed, "kubeletVersion").items() if version == NEW]
    assert old.name not in node_info(bed, "kubeletVersion")
    # Kubernetes deletes a Node's mirror pods up to a minute after the Node.
    wanted = ["v1.33.4", "v1.33.4", NEW]
    until("the old API server's pod to go", lambda: sorted(api_server_tags(bed)) == wanted, 120)
    members = [each["name"] for each in spare.etcdctl("member", "list")["members"]]
    assert name in members and old.name not in members
    assert not list(old.root.glob("etc/kubernetes/*.conf")) + list(old.root.glob("var/lib/etcd/*"))
    assert "RUNNING" not in old.run("ctr", "--namespace=k8s.io", "tasks", "list")
    status = run(*bed.operator(), "offramp", "status", name, "--output=json", cwd=tmp_path)
    (database,) = bed.folder.glob("state/offramp/*/temporal.db")
    token = bed.kubectl("get", "secrets", "--namespace=kube-system", "--output=name")
    stored = b"".join(file.read_bytes() for file in database.parent.glob("temporal.db*"))
    ids = re.findall(r"bootstrap-token-(\w+)", token)
    assert "kubeadm-config" in status and not any(f"{each}.".encode() in stored for each in ids)
