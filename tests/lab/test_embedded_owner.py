"""The embedded Temporal obeys only its owner, and each run keeps its own configuration."""

import base64
import json
from urllib.parse import quote

import aiohttp
import psutil
import pytest
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.client import WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode

from offramp.temporal.connection import connect
from offramp.temporal.operations import TemporalError
from tests.harness.other_user import as_another_user
from tests.harness.waiting import eventually
from tests.lab.test_embedded import server_port, waiting_for
from tests.lab.test_plans import ONLY_KUBECONFIG
from tests.lab.test_unattended import as_user

FORCE = {"drainTimeout": "1s"}


async def blocked_removal(world, embedded):
    node = await world.a_worker()
    await world.wedge(node)
    await world.cli("remove", node.name, "--yes", "--detach", env=ONLY_KUBECONFIG)
    await waiting_for(world, node, "budget")
    return node, f"remove/{embedded.cluster}/{node.name}"


async def status_with(world, node, **counts):
    async def look():
        status = (await world.cli("status", node.name, "-o", "json", env=ONLY_KUBECONFIG)).json
        assert {key: len(status[key]) for key in counts} == counts, status
        return status

    return await eventually(look, 15)


async def signal_from_the_ui(address, workflow_id, name, value, **headers):
    base = f"http://{address}/api/v1/namespaces/default/workflows/{quote(workflow_id, safe='')}"
    data, encoding = (
        base64.b64encode(x.encode()).decode() for x in (json.dumps(value), "json/plain")
    )
    body = {"input": {"payloads": [{"metadata": {"encoding": encoding}, "data": data}]}}
    async with aiohttp.ClientSession(headers=headers) as session:
        async with session.get(base) as page:
            token = page.cookies["_csrf"].value if page.ok else ""
        csrf = {"X-CSRF-Token": token, "Cookie": f"_csrf={token}"}
        async with session.post(f"{base}/signal/{name}", json=body, headers=csrf) as answer:
            return answer.status


async def test_another_users_signal_changes_nothing_and_shows_and_the_owners_work(world, embedded):
    node, workflow_id = await blocked_removal(world, embedded)
    address = embedded.address
    stranger = await connect({"target_host": await as_another_user(world.stack, address.port)})
    theirs = stranger.get_workflow_handle(workflow_id)
    await theirs.signal("set_timeouts", FORCE)
    status = await status_with(world, node, rejected=1, overrides=0)
    assert "did not come from the user who owns" in status["rejected"][0]["text"]
    with pytest.raises(WorkflowUpdateFailedError):
        await theirs.execute_update("set_timeouts", FORCE)
    for call in (theirs.fetch_history, theirs.terminate, theirs.cancel):
        with pytest.raises(RPCError) as refusal:
            await call()
        assert refusal.value.status is RPCStatusCode.PERMISSION_DENIED
    their_ui, ui = (
        await as_another_user(world.stack, address.ui_port),
        f"127.0.0.1:{address.ui_port}",
    )
    assert await signal_from_the_ui(their_ui, workflow_id, "set_timeouts", FORCE) == 403
    assert await signal_from_the_ui(ui, workflow_id, "abort", {}, Host="rebound.invalid") == 403
    await status_with(world, node, rejected=2, overrides=0)

    assert await signal_from_the_ui(ui, workflow_id, "pause", {"reason": "é"}) == 200
    await status_with(world, node, rejected=2, overrides=1)
    signal = ("workflow", "signal", f"--address=127.0.0.1:{address.port}", "-w", workflow_id)
    await world.tool("temporal", *signal, "--name=resume")
    await world.tool("temporal", *signal, "--name=set_timeouts", f"--input={json.dumps(FORCE)}")
    assert (await world.cli("status", node.name, "--watch", env=ONLY_KUBECONFIG)).status == 0


@pytest.mark.faults
async def test_a_signal_from_the_history_cannot_be_sent_again_past_the_services_port(
    world, embedded
):
    node, workflow_id = await blocked_removal(world, embedded)
    owner = await connect({"target_host": f"127.0.0.1:{embedded.address.port}"})
    ours = owner.get_workflow_handle(workflow_id)
    for name in ("pause", "resume", "pause"):
        await ours.signal(name, {"reason": "why"})
    await status_with(world, node, overrides=3)
    signals = [
        e.workflow_execution_signaled_event_attributes for e in (await ours.fetch_history()).events
    ]
    (resume,) = [each for each in signals if each.signal_name == "resume"]
    # Where the host allows no private network, any user can reach this port.
    direct = await connect({"target_host": f"127.0.0.1:{server_port(embedded)}"})

    async def send_again(name):
        request = SignalWorkflowExecutionRequest(
            namespace="default",
            workflow_execution={"workflow_id": workflow_id},
            signal_name=name,
            input=resume.input,
            header=resume.header,
        )
        await direct.workflow_service.signal_workflow_execution(request)

    await send_again("resume")
    await send_again("abort")
    assert (await status_with(world, node, rejected=2, overrides=3))["state"] == "paused"
    await world.cli("abort", node.name, env=ONLY_KUBECONFIG)
    await world.cli("remove", node.name, "--yes", "--detach", env=ONLY_KUBECONFIG)
    await waiting_for(world, node, "budget")
    await send_again("resume")
    await status_with(world, node, rejected=1, overrides=0)


@pytest.mark.faults
async def test_where_the_host_allows_it_temporals_own_ports_are_out_of_reach(world, embedded):
    await blocked_removal(world, embedded)
    (server,) = psutil.Process(embedded.address.pid).children()
    if not server.children():
        pytest.skip("this host allows no network namespace")
    assert not [each for each in server.net_connections() if each.status == "LISTEN"]
    with pytest.raises(TemporalError):
        await connect({"target_host": await as_another_user(world.stack, server_port(embedded))})


async def test_a_run_keeps_its_configuration_and_an_edit_is_shown(world, embedded):
    guarded, other = await world.workers(2)
    rules = {"cluster": None, "approvals": [{"role": "Worker", "per": "Node"}]}
    rules["hooks"] = [{"name": "new", "phase": "pre-terminate", "command": ["false"]}]
    with_file = ONLY_KUBECONFIG | {"OFFRAMP_CONFIG": world.write_config("own.yaml", **rules)}
    await world.cli("remove", guarded.name, "--yes", "--detach", env=with_file)
    await waiting_for(world, guarded, "approval")
    assert (await world.cli("drain", other.name, "--yes", env=ONLY_KUBECONFIG)).status == 0
    await waiting_for(world, guarded, "approval")

    world.write_config("own.yaml", cluster=None, hooks=[world.hook("new", "pre-terminate")])
    world.let_go("new")
    said = "takes the new hooks, and keeps the approvals that it was confirmed with"
    assert said in (await world.cli("status", env=with_file)).text
    assert "has changed" not in (await world.cli("status", env=with_file)).text
    assert (await world.cli("return", other.name, env=ONLY_KUBECONFIG)).status == 0
    await waiting_for(world, guarded, "approval")
    await world.assert_untouched(guarded)

    second = as_user(world, "second")
    assert (
        await world.cli("approve", guarded.name, "--yes", second, env=ONLY_KUBECONFIG)
    ).status == 0
    assert (await world.cli("status", guarded.name, "--watch", env=ONLY_KUBECONFIG)).status == 0
    await world.assert_gone(guarded)
    assert world.hook_calls("new")


@pytest.mark.faults
async def test_a_batchs_signals_reach_its_nodes_there(world, embedded):
    first, second = await world.workers(2, pool="a")
    await world.edit_node(first, annotations={"pre-drain.hook.offramp.dev/wait": ""})
    env = ONLY_KUBECONFIG | {"OFFRAMP_CONFIG": world.write_config("own.yaml", cluster=None)}
    await world.cli("reboot", "-l", "pool=a", "--yes", "--detach", env=env)

    async def is_released():
        return (await world.cli("release", "batch/reboot", "wait", env=env)).status == 0

    await eventually(is_released)
    ran = await world.cli("status", "batch/reboot", "--watch", env=env)
    assert ran.status == 0 and (first.reboots, second.reboots) == (1, 1)
