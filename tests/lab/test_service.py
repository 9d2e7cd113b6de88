"""`offramp worker`: telemetry, health, hand-over, credentials, and the shipped deployments."""

import json
import shutil
import signal
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
import grpc
import pytest
import yaml
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from offramp.kube import resources as r
from offramp.kube.api import Kube
from offramp.kube.connection.credentials import Kubeconfig
from offramp.lab.pki import Authority
from offramp.local.processes import free_port, module_command
from tests.harness.commands import run
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually

ROOT = Path(__file__).parents[2]
ANYTHING = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]


async def get(address, path):
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.get(f"http://{address}{path}") as answer,
        ):
            return answer.status, await answer.text()
    except aiohttp.ClientConnectionError:
        return 0, ""


async def ready(address):
    async def look():
        status, body = await get(address, "/readyz")
        return status == 200 and json.loads(body)

    return await eventually(look)


async def otlp_receiver(world):
    spans = []

    async def receive(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response(content_type="application/x-protobuf")

    app = web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/traces", receive)
    await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
    world.stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    endpoint = f"http://127.0.0.1:{runner.addresses[0][1]}"
    return spans, {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "200"}


async def test_one_trace_the_metrics_and_the_logs_tell_the_story_and_none_holds_a_secret(world):
    leader, *_ = await world.control_plane()
    await world.wedge(leader)
    token, password = await world.account("service", ANYTHING), "hunter2-planted-in-output"
    (world.folder / "password").write_text(password)
    script = 'cat password; cat password >&2; echo; test -e mended || exit 1; exec "$@"'
    chatter = ["sh", "-c", script, "-"]
    provider = world.lab.cloud.provider()
    await world.configure(
        kubeconfig=str(world.kubeconfig("token", token=token)),
        providers={"lab": provider | {"destroy": chatter + provider["destroy"]}},
    )
    shutil.copy(world.folder / "password", world.lab.folder)
    spans, otel = await otlp_receiver(world)
    metrics = f"127.0.0.1:{free_port()}"
    world.restart_worker(f"--metrics-address={metrics}", env=otel | {"OFFRAMP_LOG_LEVEL": "debug"})

    async def scraped(*lines):
        text = (await get(metrics, "/metrics"))[1]
        for name, *parts in lines:
            assert any(
                row.startswith(name) and all(p in row for p in parts) for row in text.splitlines()
            ), name
        return text

    ran = await world.cli("remove", leader.name, "--yes", "--detach", env=otel)
    removal = await world.offramp.operation(leader.name)
    await blocked(removal, "budget")
    await eventually(
        lambda: scraped(("offramp_operations{", 'kind="removal"', 'state="waiting"', "} 1"))
    )
    query = f"OfframpCluster='lab' AND OfframpNode='{leader.name}'"
    query += " AND OfframpStep='drain' AND OfframpBlocked=true"
    assert (await world.temporal.count_workflows(query)).count == 1
    details = (await world.handle(removal).query("__temporal_workflow_metadata")).current_details
    assert "default/ledger" in details and '`set_timeouts` with `{"drainTimeout": "1s"' in details
    await removal.set_timeouts(drain_timeout="1s")
    await blocked(removal, "provider")
    (world.lab.folder / "mended").touch()
    status = await ended(removal)

    scrape = await scraped(
        ("offramp_forced_pods_total", "} 1"),
        ("offramp_leader_transfers_total", "} 1"),
        ("offramp_blocked_seconds_count", 'cause="budget"'),
        ("offramp_step_seconds_bucket", 'step="drain"', 'le="3600"'),
        ("offramp_operations_finished_total", 'state="succeeded"'),
        ("temporal_activity_execution_latency",),
    )
    wanted = {
        "RunActivity:drain",
        "etcd move-leader",
        "etcd member remove",
        "provider lab: destroy",
        "kubernetes DELETE",
    }

    def joined():
        (root,) = [span for span in spans if span.name == "offramp remove"]
        assert wanted <= {span.name for span in spans if span.trace_id == root.trace_id}
        return True

    await eventually(joined)
    lines = [json.loads(line) for line in world.worker_log().splitlines()]
    (line,) = [line for line in lines if line["message"].startswith("removed etcd member")]
    assert (line["cluster"], line["node"], line["workflowId"]) == (
        "lab",
        leader.name,
        removal.workflow_id,
    )

    history = await world.handle(removal).fetch_history()
    events = await world.kube.items(r.EVENTS, "default")
    texts = [world.worker_log(), status.model_dump_json(), scrape, ran.text, json.dumps(events)]
    everything = (
        b"".join(m.SerializeToString() for m in (*history.events, *spans)) + "".join(texts).encode()
    )
    assert b"exited with status 1" in everything  # The failure itself was seen and shown.
    for secret in (token, password, world.lab.infra.etcd_client.key.read_text().splitlines()[1]):
        assert secret.encode() not in everything


@pytest.mark.faults
async def test_an_unreachable_cluster_holds_up_no_other_and_sigterm_hands_work_over(world):
    dark = world.lab.infra.write_kubeconfig(world.folder / "dark", world.lab.infra.next_address())
    configs = [
        world.write_config(f"{name}.yaml", cluster=name, kubeconfig=str(dark))
        for name in (None, "dark")
    ]
    health = f"127.0.0.1:{free_port()}"
    flags = [f"--config={path}" for path in (*configs, world.lab.config_file)]
    world.restart_worker(*flags, f"--health-address={health}")
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    clusters = (await ready(health))["clusters"]
    assert clusters.pop("lab") == "serving"
    assert len(clusters) == 2 and all("does not answer" in state for state in clusters.values())
    assert (await get(health, "/healthz"))[0] == 200

    async def pending():
        (activity,) = (
            await world.handle(removal).describe()
        ).raw_description.pending_activities or [None]
        assert activity and activity.last_worker_identity.startswith(f"{world.worker.pid}@"), (
            activity
        )
        return activity

    await eventually(pending)
    first, world.worker = world.worker, world.lab.start_worker()
    first.signal(signal.SIGTERM)
    await eventually(lambda: not first.alive)
    assert not (await eventually(pending)).last_failure.HasField("timeout_failure_info")
    assert (await world.node(node)).cordoned
    await world.unwedge()
    await ended(removal)


@pytest.mark.faults
@pytest.mark.parametrize("proof", ["certificate", "key"])
async def test_temporal_over_mutual_tls_or_an_api_key(world, proof):
    authority = Authority(world.folder / "pki")
    server_pair, client_pair = authority.issue("temporal"), authority.issue("offramp")
    upstream = await world.stack.enter_async_context(
        grpc.aio.insecure_channel(world.lab.temporal_address)
    )

    class Gateway(grpc.GenericRpcHandler):
        def service(self, call):
            async def relay(request, context):
                headers = dict(call.invocation_metadata)
                if proof == "key" and headers.get("authorization") != "Bearer s3cret":
                    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")
                passed = [(k, v) for k, v in headers.items() if k.startswith("client-")]
                try:
                    return await upstream.unary_unary(call.method)(
                        request, metadata=passed, timeout=context.time_remaining()
                    )
                except grpc.aio.AioRpcError as error:
                    await context.abort(
                        error.code(), error.details(), tuple(error.trailing_metadata())
                    )

            return grpc.unary_unary_rpc_method_handler(relay)

    server = grpc.aio.server(handlers=[Gateway()])
    keys, mutual = (
        [(server_pair.key.read_bytes(), server_pair.cert.read_bytes())],
        proof == "certificate",
    )
    port = server.add_secure_port(
        "127.0.0.1:0", grpc.ssl_server_credentials(keys, authority.cert.read_bytes(), mutual)
    )
    await server.start()
    world.stack.push_async_callback(server.stop, 0)
    env = {
        "TEMPORAL_ADDRESS": f"127.0.0.1:{port}",
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(authority.cert),
    }
    stranger = await world.cli("status", env=env)
    assert stranger.status == 1 and "cannot reach Temporal" in stranger.err
    assert ("TEMPORAL_TLS_*" if mutual else "TEMPORAL_API_KEY") in stranger.err
    plain = await world.cli("status", env={"TEMPORAL_ADDRESS": env["TEMPORAL_ADDRESS"]})
    assert plain.status == 1 and "TEMPORAL_TLS_*" in plain.err
    if mutual:
        env |= {
            "TEMPORAL_TLS_CLIENT_CERT_PATH": str(client_pair.cert),
            "TEMPORAL_TLS_CLIENT_KEY_PATH": str(client_pair.key),
        }
    else:
        env["TEMPORAL_API_KEY"] = "s3cret"
    world.restart_worker(env=env)
    node = await world.a_worker()
    assert (await world.cli("remove", node.name, "--yes", env=env)).status == 0
    await world.assert_gone(node)


@pytest.mark.faults
async def test_without_search_attributes_operations_run_and_the_worker_registers_them(world):
    await world.tool("temporal", "operator", "namespace", "create", "--namespace", "plain")
    env, node = {"TEMPORAL_NAMESPACE": "plain"}, await world.a_worker()

    async def exists():
        return (await world.cli("status", env=env)).status == 0

    await eventually(exists)
    world.restart_worker(env=env)
    assert (await world.cli("remove", node.name, "--yes", env=env)).status == 0
    assert (
        "OfframpBlocked"
        in (await world.tool("temporal", "operator", "search-attribute", "list", "-n", "plain")).out
    )


@pytest.mark.faults
async def test_the_shipped_service_account_can_run_a_removal_and_a_rollout_and_little_else(world):
    await world.tool("kubectl", "apply", "-k", ROOT / "deploy")
    # The lab's kubelets would only pretend to run the Deployment's pods.
    await world.tool("kubectl", "delete", "-n", "offramp", "deployment/offramp", "pdb/offramp")
    kubeconfig = world.kubeconfig(
        "service", token=await world.account("offramp", namespace="offramp")
    )
    leader, *_ = await world.control_plane()
    await world.wedge(leader)
    await world.configure(kubeconfig=str(kubeconfig))
    await ended(await world.remove(leader, drain_timeout="1s"))
    await world.assert_gone(leader)

    (old,) = await world.workers(1, pool="pool")
    await world.group("pool", replicas=1, deletion={"onNodeDelete": True})
    await world.group_says("pool", "UpToDate")
    await world.edit_group("pool", template={"cpus": 8})
    await world.group_says("pool", "UpToDate")
    await world.assert_gone(old)
    assert [
        q["requestURI"]
        for q in world.referee.requests()
        if q.get("responseStatus", {}).get("code") == 403
    ] == []
    rights = (
        await world.tool(
            "kubectl", "--kubeconfig", kubeconfig, "auth", "can-i", "--list", "-n", r.SYSTEM
        )
    ).out
    assert not any(word in rights for word in ("secrets", "pods/exec", "*.*"))
    (config_maps,) = (line.split() for line in rights.splitlines() if "configmaps" in line)
    assert config_maps == ["configmaps", "[]", f"[{r.ROOT_CA}]", "[get]"]


@pytest.mark.faults
async def test_on_kubeadm_install_grants_two_config_maps_and_uninstall_takes_them_back(world):
    async def may(verb, name):
        account = "--as=system:serviceaccount:offramp:offramp"
        question = ["kubectl", "auth", "can-i", verb, name, "-n", r.SYSTEM, account]
        return (await run(question, world.env(), world.folder)).status == 0

    metadata = {"name": r.KUBEADM_CONFIG, "namespace": r.SYSTEM}
    data = {"ClusterConfiguration": "kubernetesVersion: v1.34.3"}
    await world.kube.create(r.CONFIG_MAPS, {"metadata": metadata, "data": data})
    world.stack.push_async_callback(world.kube.delete, r.CONFIG_MAPS, r.KUBEADM_CONFIG, r.SYSTEM)

    assert (await world.cli("install")).status == 0
    await eventually(lambda: may("patch", "configmap/kubeadm-config"))
    assert await may("get", "configmap/kubeadm-config")
    assert not await may("delete", "configmap/kubeadm-config")
    assert await may("patch", "configmap/kubelet-config")
    assert not await may("get", "configmap/kube-proxy")
    assert not await may("list", "configmaps")

    assert (await world.cli("uninstall")).status == 0
    world.uninstalled()
    roles = await world.tool("kubectl", "get", "roles,rolebindings", "-n", r.SYSTEM)
    assert "offramp" not in roles.out


@pytest.mark.faults
async def test_the_worker_runs_with_the_compose_files_command_and_environment(world):
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["worker"]
    health, metrics = (f"127.0.0.1:{free_port()}" for _ in range(2))
    here = {"/etc/offramp": str(world.lab.folder), "temporal:7233": world.lab.temporal_address}
    here |= {"127.0.0.1:8080": health, "0.0.0.0:9464": metrics}

    def local(text):
        for inside, outside in here.items():
            text = text.replace(inside, outside)
        assert "0.0.0.0" not in text
        return text

    env = {name: local(value) for name, value in service["environment"].items()}
    command = module_command(*map(local, service["command"]))
    base = world.env(dict.fromkeys(world.lab.exports()))
    world.adopt_worker(command, base | env)
    assert (await ready(health))["clusters"] == {"lab": "serving"}
    node = await world.a_worker()
    ran = await run(
        [sys.executable, ROOT / "examples/remove_node.py", node.name, "--yes"],
        world.env(),
        world.folder,
    )
    assert ran.status == 0, ran
    await world.assert_gone(node)


@pytest.mark.faults
async def test_a_drain_outlasts_the_token_of_a_credential_plugin(world):
    def issue(token):
        expires = f"{datetime.now(UTC) + timedelta(seconds=5):%FT%TZ}"
        credential = {"apiVersion": api, "kind": "ExecCredential"}
        status = {"token": token, "expirationTimestamp": expires}
        (world.folder / "credential").write_text(json.dumps(credential | {"status": status}))

    api = "client.authentication.k8s.io/v1"
    issue(await world.account("morning", ANYTHING))
    plugin = {"apiVersion": api, "command": "cat", "args": [str(world.folder / "credential")]}
    await world.configure(kubeconfig=str(world.kubeconfig("plugin", exec=plugin)))
    node = await world.a_worker()
    await world.wedge(node)
    removal = await world.remove(node)
    await blocked(removal, "budget")
    issue(await world.account("evening", ANYTHING))
    await world.account("morning", [])
    await world.unwedge()
    await ended(removal)
    assert any(
        request["user"]["username"].endswith(":evening") for request in world.referee.requests()
    )


async def test_a_rotated_in_cluster_token_is_picked_up(world, monkeypatch):
    infra, token = world.lab.infra, world.folder / "token"
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", infra.address)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(infra.api_port))
    monkeypatch.setattr("offramp.kube.connection.merging.SERVICE_ACCOUNT", world.folder)
    shutil.copy(infra.kube_ca.cert, world.folder / "ca.crt")
    kube = Kube(Kubeconfig())
    world.stack.push_async_callback(kube.close)
    token.write_text("expired")
    await kube.credentials()
    token.write_text(await world.account("rotated", ANYTHING))
    assert await eventually(lambda: kube.items(r.NODES))
