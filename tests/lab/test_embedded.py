"""With only a kubeconfig: installing Offramp, and the Temporal that it brings along."""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from temporalio.api.workflowservice.v1 import (
    PollWorkflowTaskQueueRequest,
    RespondWorkflowTaskCompletedRequest,
)
from temporalio.client import WorkflowFailureError
from uv import find_uv_bin

from offramp.local.locks import is_held
from offramp.model.node import RemovalRequest
from offramp.temporal import operations
from offramp.temporal.connection import connect
from tests.harness.commands import run
from tests.harness.waiting import eventually
from tests.lab.test_plans import ONLY_KUBECONFIG

ROOT = Path(__file__).parents[2]


async def waiting_for(world, node, kind):
    async def look():
        status = (await world.cli("status", node.name, "-o", "json", env=ONLY_KUBECONFIG)).json
        assert kind in [blocker["kind"] for blocker in status["blockers"]], status
        return status

    return await eventually(look)


async def test_it_starts_on_demand_resumes_after_a_reboot_and_stops_when_idle(world, embedded):
    node = await world.a_worker()
    await world.wedge(node)
    assert (await world.cli("status", env=ONLY_KUBECONFIG)).out == "No operations.\n"
    assert not embedded.folder.exists()
    ran = await world.cli("remove", node.name, "--yes", "--detach", env=ONLY_KUBECONFIG)
    assert ran.status == 0 and "the machine stays on" in ran.text
    started = (await waiting_for(world, node, "budget"))["startedAt"]
    assert embedded.folder.stat().st_mode & 0o077 == 0

    service = psutil.Process(embedded.address.pid)
    processes = [service, *service.children(recursive=True)]
    sockets = [c for each in processes for c in each.net_connections() if c.status == "LISTEN"]
    assert {c.laddr.ip for c in sockets} == {"127.0.0.1"}
    service.kill()
    await eventually(lambda: not is_held(embedded.service_lock) and all(map(is_over, processes)))

    assert (
        await world.cli("set", node.name, "--drain-timeout", "1s", env=ONLY_KUBECONFIG)
    ).status == 0
    ran = await world.cli("status", node.name, "--watch", "-o", "json", env=ONLY_KUBECONFIG)
    assert ran.status == 0 and started in ran.out
    assert await world.node(node) is None and node.name in world.fleet.machines
    await eventually(lambda: not is_held(embedded.service_lock))
    assert not embedded.open_marker.exists()


def server_port(embedded):
    """Temporal's own port, behind the one that the service publishes."""
    (server,) = psutil.Process(embedded.address.pid).children()
    return next(int(word[7:]) for word in server.cmdline() if word.startswith("--port="))


def is_over(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.faults
async def test_a_client_that_is_no_offramp_command_cannot_start_or_replay(world, embedded):
    ours, coveted = await world.workers(2)
    await world.wedge(ours)
    await world.cli("remove", ours.name, "--yes", "--detach", env=ONLY_KUBECONFIG)
    await waiting_for(world, ours, "budget")
    stranger = await connect({"target_host": f"127.0.0.1:{embedded.address.port}"})

    async def refused(target):
        handle = await operations.start(
            stranger, RemovalRequest(cluster=embedded.cluster, target=target)
        )
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
        assert "only what its owner's offramp command started" in failure.value.cause.message

    async with embedded.in_use():
        await refused(coveted.name)
        handle = stranger.get_workflow_handle(f"remove/{embedded.cluster}/{ours.name}")
        await handle.signal("abort", {"reason": "typed into the UI"})
        with pytest.raises(WorkflowFailureError):
            await handle.result()
        await refused(ours.name)
    await world.assert_untouched(ours)
    await world.assert_untouched(coveted)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.faults)])
@pytest.mark.faults
async def test_a_clean_install_plans_and_removes_the_leader_with_only_a_kubeconfig(
    world, embedded, source
):
    uv, clone, env = (
        find_uv_bin(),
        world.folder / "clone",
        world.env(ONLY_KUBECONFIG | {"PYTHONPATH": None}),
    )
    for name in ("offramp", "activities", "workflows", "worker"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)

    async def do(*command, cwd=clone):
        ran = await run(command, env, cwd)
        assert ran.status == 0, ran
        return ran

    if source == "wheel":
        await do(uv, "build", "--wheel", "--python", sys.executable)
        (package,) = clone.glob("dist/*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], ["commit", "-m", "Offramp"]):
            await do(*git, *words)
        package = f"git+file://{clone}"
    clean = world.folder / "clean"
    await do(uv, "venv", "--python", sys.executable, clean)
    await do(uv, "pip", "install", "--python", clean, "-c", ROOT / "requirements.lock", package)

    elsewhere = world.folder / "elsewhere"
    (elsewhere / "workflows").mkdir(parents=True)
    for decoy in ("worker.py", "workflows/__init__.py"):
        (elsewhere / decoy).write_text("raise SystemExit('the user has a module of this name')")
    leader, *_ = await world.control_plane()
    plan = await do(clean / "bin/offramp", "remove", leader.name, "--dry-run", cwd=elsewhere)
    assert f"with etcdctl in its pods. Its leader is {leader.name}" in plan.text
    assert world.referee.writes() == [] and not embedded.folder.exists()
    await do(clean / "bin/offramp", "remove", leader.name, "--yes", cwd=elsewhere)
    assert leader.name not in await world.members() and await world.node(leader) is None
    assert world.referee.timed_out_elections() == 0
    await world.fleet.destroy(leader)
    shutil.rmtree(clean)


@pytest.mark.faults
async def test_a_rollout_has_children_there_but_one_forged_by_a_rogue_worker_is_refused(
    world, embedded
):
    first, second = await world.workers(2, pool="pool")
    coveted = await world.a_worker()
    await world.wedge(second)
    manifest = json.dumps(world.manifest("pool", replicas=0))
    await world.cli("rollout", "-f", "-", "--yes", "--detach", env=ONLY_KUBECONFIG, stdin=manifest)

    async def at_the_second():
        return (await world.node(second)).cordoned

    await eventually(at_the_second)
    assert await world.node(first) is None

    # With the real worker frozen, a stranger takes the rollout's next task and answers it.
    stranger = await connect({"target_host": f"127.0.0.1:{server_port(embedded)}"})
    service, queue = stranger.workflow_service, {"name": f"offramp-{embedded.cluster}"}
    rollout, forged = (
        f"rollout/{embedded.cluster}/pool",
        f"remove/{embedded.cluster}/{coveted.name}",
    )
    os.kill(embedded.address.pid, signal.SIGSTOP)
    await stranger.get_workflow_handle(rollout).signal("changed")
    task = None
    while task is None or task.workflow_execution.workflow_id != rollout:
        task = await service.poll_workflow_task_queue(
            PollWorkflowTaskQueueRequest(namespace="default", task_queue=queue)
        )
    request = RemovalRequest(
        cluster=embedded.cluster, target=coveted.name, parent_run=task.workflow_execution.run_id
    )
    child = {"workflow_id": forged, "workflow_type": {"name": "Removal"}, "task_queue": queue}
    child["input"] = {"payloads": await stranger.data_converter.encode([request])}
    command = {
        "command_type": "COMMAND_TYPE_START_CHILD_WORKFLOW_EXECUTION",
        "start_child_workflow_execution_command_attributes": child,
    }
    await service.respond_workflow_task_completed(
        RespondWorkflowTaskCompletedRequest(
            namespace="default", task_token=task.task_token, commands=[command]
        )
    )
    os.kill(embedded.address.pid, signal.SIGCONT)
    await eventually(lambda: operations.describe(stranger, forged))
    with pytest.raises(WorkflowFailureError) as failure:
        await stranger.get_workflow_handle(forged).result()
    assert "only what its owner's offramp command started" in failure.value.cause.message
    await world.assert_untouched(coveted)
