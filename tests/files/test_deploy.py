import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
import yaml
from aiohttp import web

from deploy import generate
from offramp.cluster.install import manifests
from offramp.files.documents import parse_documents
from offramp.local import programs
from offramp.local.processes import ChildProcess, free_port
from offramp.model.base import Json
from offramp.model.config import Config
from offramp.model.service import InstalledService
from offramp.temporal.connection import connect
from offramp.temporal.operations import describe
from offramp.temporal.server import start_server
from tests.files.calling import ROOT, until
from tests.harness.gateways import serving
from worker.temporal_relay import relaying_temporal

DEPLOY = ROOT / "deploy"


@pytest.fixture(scope="module")
async def kubectl() -> Path:
    return (await programs.provide(programs.KUBECTL))["kubectl"]


def build(kubectl: Path, folder: Path) -> list[Json]:
    return list(yaml.safe_load_all(subprocess.check_output([kubectl, "kustomize", folder])))


def with_component(kubectl, tmp_path, name):
    file = shutil.copytree(DEPLOY, tmp_path / "deploy") / "kustomization.yaml"
    text = file.read_text().replace("# components:", "components:")
    file.write_text(text.replace(f"#   - {name}", f"  - {name}"))
    return build(kubectl, file.parent)


@pytest.fixture
def built(kubectl) -> list[Json]:
    return build(kubectl, DEPLOY)


def one(objects: list[Json], kind: str, name: str = "offramp") -> Json:
    (found,) = (o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, name))
    return found


def test_the_generated_files_are_current():
    stale = [path for path, text in generate.files().items() if (DEPLOY / path).read_text() != text]
    assert stale == [], "run: make manifests"
    printed = subprocess.check_output([sys.executable, "-m", "offramp", "install", "--print"])
    assert (DEPLOY / "install.yaml").read_bytes() == printed


def rendered(*values):
    sets = [f"--set={each}" for each in values]
    text = generate.helm("template", DEPLOY / "chart", "--namespace=elsewhere", *sets)
    objects = list(filter(None, yaml.safe_load_all(text)))
    config = one(objects, "ConfigMap")["data"]["offramp.yaml"]
    service = one(objects, "Lease", "offramp-service")["metadata"]["annotations"]
    read = InstalledService.model_validate_json(service["offramp.dev/service"])
    return objects, parse_documents(config.encode(), "values")[0].read_as(Config), read


def test_the_charts_defaults_need_grants_and_destroy_no_machine():
    objects, config, service = rendered()
    assert config.needs_grants and service.authorization == "Cluster"
    assert list(config.providers) == ["pod"] and config.default_provider is None
    assert service.namespace == "elsewhere" and not [o for o in objects if o["kind"] == "Service"]
    assert {s["namespace"] for o in objects for s in o.get("subjects", ())} == {"elsewhere"}


def test_the_chart_takes_ssh_another_temporal_and_alerts():
    ssh = "ssh.privateKey=k", "ssh.knownHosts=h", "ssh.options.user=ops"
    objects, config, service = rendered(
        *ssh, "temporal.address=t:7233", "metrics.alerts=true", "config.cluster=prod"
    )
    assert config.providers[config.default_provider].user == "ops"
    assert (service.cluster, service.has_own_temporal) == ("prod", False)
    assert one(objects, "PrometheusRule")["spec"] == yaml.safe_load(
        (DEPLOY / "alerts.yaml").read_text()
    )
    assert not {"PersistentVolumeClaim", "DaemonSet"} & {each["kind"] for each in objects}


@pytest.mark.parametrize("value", ["temporal.adress=t", "ssh.privateKey=k"])
def test_the_chart_refuses_a_misspelt_or_a_missing_value(value):
    with pytest.raises(subprocess.CalledProcessError):
        rendered(value)


async def test_a_command_reaches_another_temporal_through_the_worker(tmp_path, monkeypatch):
    program = (await programs.provide(programs.TEMPORAL))["temporal"]
    temporal = await start_server(program, tmp_path, port := free_port(), free_port())
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
    try:
        async with relaying_temporal(relayed := free_port()):
            client = await connect({"target_host": f"127.0.0.1:{relayed}"})
            assert await describe(client, "no-such-workflow") is None
    finally:
        temporal.kill()


def test_kustomize_leaves_the_installation_as_it_is(built):
    for manifest in yaml.safe_load_all((DEPLOY / "install.yaml").read_text()):
        assert manifest in built


def test_one_node_leaving_never_takes_both_workers(built):
    deployment, budget = one(built, "Deployment")["spec"], one(built, "PodDisruptionBudget")["spec"]
    pod = deployment["template"]
    ours = {"matchLabels": pod["metadata"]["labels"]}
    assert (deployment["replicas"], budget["minAvailable"]) == (2, 1)
    assert deployment["selector"] == budget["selector"] == ours
    apart = pod["spec"]["affinity"]["podAntiAffinity"]
    assert apart["requiredDuringSchedulingIgnoredDuringExecution"] == [
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": ours}
    ]


def test_the_worker_is_unprivileged(built):
    pod = one(built, "Deployment")["spec"]["template"]["spec"]
    (worker,) = pod["containers"]
    assert pod["serviceAccountName"] == one(built, "ServiceAccount")["metadata"]["name"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert worker["securityContext"]["readOnlyRootFilesystem"]
    assert [m["mountPath"] for m in worker["volumeMounts"] if not m.get("readOnly")] == ["/tmp"]


@pytest.mark.parametrize(
    ("name", "resource", "verbs"),
    [("etcd-exec", "pods/exec", "get create"), ("host-pods", "pods", "create get delete")],
)
def test_root_is_granted_only_by_a_component(kubectl, built, tmp_path, name, resource, verbs):
    rules = [rule for each in built for rule in each.get("rules", ())]
    assert not any(resource in each["resources"] and "create" in each["verbs"] for each in rules)
    added = [each for each in with_component(kubectl, tmp_path, name) if each not in built]
    role, binding = (one(added, kind, f"offramp-{name}") for kind in ("Role", "RoleBinding"))
    assert [each["metadata"]["namespace"] for each in added] == ["kube-system"] * 2
    assert role["rules"][:1] == [
        {"apiGroups": [""], "resources": [resource], "verbs": verbs.split()}
    ]
    assert binding["subjects"] == one(built, "ClusterRoleBinding")["subjects"]


def test_the_kubeadm_component_is_what_install_adds_on_such_a_cluster(kubectl, built, tmp_path):
    added = [each for each in with_component(kubectl, tmp_path, "kubeadm") if each not in built]
    assert added == [each for each in manifests(with_kubeadm=True) if each not in manifests()]
    assert [each["kind"] for each in added] == ["Role", "RoleBinding"]


def test_alerts_and_docs_name_only_metrics_that_the_code_makes():
    folders = (ROOT / name for name in ("activities", "worker", "workflows"))
    code = "".join(file.read_text() for folder in folders for file in folder.rglob("*.py"))
    made = set(re.findall(r'"(offramp_\w+)"', code))

    def named(path: Path) -> set[str]:
        return {
            name.removesuffix("_total") for name in re.findall(r"offramp_\w+", path.read_text())
        }

    assert set() < named(DEPLOY / "alerts.yaml") <= made
    assert named(ROOT / "docs/service.md") == made


async def bare_cluster(request: web.Request) -> web.Response:
    if request.path == "/api/v1/namespaces/kube-system":
        return web.json_response({"metadata": {"uid": "0123abcd-0000"}})
    return web.json_response({"kind": "Status", "code": 404}, status=404)


async def test_the_worker_starts_as_deployed_without_its_optional_secrets(built, tmp_path):
    pod = one(built, "Deployment")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    (config,) = (volume["configMap"]["name"] for volume in pod["volumes"] if "configMap" in volume)
    for name, text in one(built, "ConfigMap", config)["data"].items():
        (tmp_path / name).write_text(text.replace("/etc/", f"{tmp_path}/"))
    ports = {each["name"]: free_port() for each in container["ports"]}
    command = [word.replace("/etc/offramp", str(tmp_path)) for word in container["command"]]
    for each in container["ports"]:
        there, here = f"0.0.0.0:{each['containerPort']}", f"127.0.0.1:{ports[each['name']]}"
        command = [word.replace(there, here) for word in command]
    assert "0.0.0.0" not in str(command)
    env = one(built, "ConfigMap", container["envFrom"][0]["configMapRef"]["name"])["data"]
    env = os.environ | env | {"TEMPORAL_ADDRESS": f"127.0.0.1:{(port := free_port())}"}

    async def get(port: str, path: str) -> str:
        assert worker.alive, worker.log.read_text()
        try:
            async with aiohttp.request("GET", f"http://127.0.0.1:{ports[port]}{path}") as answer:
                return await answer.text() if answer.ok else ""
        except aiohttp.ClientConnectionError:
            return ""

    async def measured() -> bool:
        return 'offramp_operations{cluster="0123abcd"' in await get("metrics", "/metrics")

    program = (await programs.provide(programs.TEMPORAL))["temporal"]
    async with serving(bare_cluster) as api:
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": api}}],
        }
        Path(env["KUBECONFIG"]).write_text(json.dumps(kubeconfig))
        temporal = await start_server(program, tmp_path, port, free_port())
        worker = ChildProcess([sys.executable, "-m", *command], tmp_path / "worker.log", env)
        try:
            await until(measured)
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert await get(**container[probe]["httpGet"]), probe
        finally:
            worker.kill()
            temporal.kill()
