"""A fleet of a thousand clusters behind a real Temporal. Each cluster's service is simulated."""

import asyncio
import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from temporalio.api.common.v1 import Payloads
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as api
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError

from activities.fleet import FollowResult, TurnResult
from activities.planning import PlanResult
from activities.runtime import ActivityResult
from benchmarks.figures import Figures
from benchmarks.stage import Stage
from offramp.local.processes import module_command
from offramp.model.backup import BackupRequest
from offramp.model.base import Json
from offramp.model.fleet_progress import Baseline
from offramp.model.names import waits_queue
from offramp.model.overview import Overview
from offramp.model.plan import Plan
from offramp.model.planning import PlanAnswer, Planned
from offramp.rules.plan_transfer import pack
from offramp.temporal.connection import connect

SIZES = (100, 1000)


async def many_clusters(stage: Stage, figures: Figures, runs: int) -> None:
    client = await connect({"target_host": stage.lab.temporal_address})
    for size in SIZES:
        names = [f"c{size}-{number}" for number in range(size - 1)]
        services = [asyncio.create_task(_serve(client, name)) for name in names]
        with TemporaryDirectory() as folder:
            fleet = _write_fleet(Path(folder), names, stage.lab.config_file)
            words = {"Plan": ("etcd", "backup", "--dry-run"), "Status": ("status",)}
            for what, command in words.items():
                seconds, memory = await _timed(stage, *command, f"--fleet={fleet}")
                figures.add(f"{what}, {size} clusters", seconds)
                figures.add(f"{what}, time for each of {size}", seconds / size)
                figures.add(
                    f"{what}, the command's memory for each of {size}", memory / size, "MiB"
                )
            await _timed(stage, "etcd", "backup", "--yes", "--detach", f"--fleet={fleet}")
            began = time.monotonic()
            await (handle := client.get_workflow_handle("fleet/backup")).result()
            figures.add(f"The run, time for each of {size}", (time.monotonic() - began) / size)
            lengths = [
                run.history_length
                async for run in client.list_workflows(f"WorkflowId = '{handle.id}'")
            ]
            figures.add(f"The longest history, {size} clusters", max(lengths), "events")
        for each in services:
            each.cancel()
    for what in words:
        figures.at_most(
            f"{what} of {SIZES[-1]} clusters", figures[f"{what}, {SIZES[-1]} clusters"], 60, "s"
        )
        few, many = (figures[f"{what}, time for each of {size}"] for size in SIZES)
        figures.at_most(f"{what}, time for each against {SIZES[0]}", many / few, 1, "times")
    figures.at_most(
        "The longest history",
        figures[f"The longest history, {SIZES[-1]} clusters"],
        51_200,
        "events",
    )


def _write_fleet(folder: Path, names: list[str], real: Path) -> Path:
    for name in names:
        (folder / f"{name}.yaml").write_text(json.dumps({"cluster": name}))
    stages = [
        {"name": "canary", "clusters": [str(real)], "soak": "1s"},
        {"name": "rest", "clusters": ["c*.yaml"], "maxParallel": 50, "soak": "1s"},
    ]
    (file := folder / "fleet.yaml").write_text(json.dumps({"stages": stages}))
    return file


async def _timed(stage: Stage, *words: str) -> tuple[float, float]:
    """Returns the seconds and the peak memory in MiB of one command, which must reach all."""
    began, peak, pipe = time.monotonic(), 0, asyncio.subprocess.PIPE
    command = map(str, module_command("offramp", *words))
    process = await asyncio.create_subprocess_exec(
        *command, env=stage.lab.environment(), stdout=pipe
    )
    output = asyncio.create_task(process.communicate())
    while not (await asyncio.wait([output], timeout=0.5))[0]:
        with suppress(psutil.Error):
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
    text = output.result()[0].decode()
    assert process.returncode == 0 and "↳" not in text, text[-2000:]
    return time.monotonic() - began, peak / 2**20


async def _serve(client: Client, cluster: str) -> None:
    """Answers the cluster's activities at once. Its child workflows stay unserved."""
    service, queue = client.workflow_service, TaskQueue(name=waits_queue(cluster))
    request = api.PollActivityTaskQueueRequest(namespace=client.namespace, task_queue=queue)
    async with asyncio.TaskGroup() as watches:
        while True:
            try:
                task = await service.poll_activity_task_queue(request)
            except RPCError:  # A busy Temporal refuses some polls, and a real worker repeats them.
                await asyncio.sleep(0.2)
                continue
            if not task.task_token:
                continue
            given = json.loads(task.input.payloads[0].data)
            if (result := _result(task.activity_type.name, cluster, given)) is None:
                watches.create_task(_keep_watching(client, task))
                continue
            payloads = Payloads(payloads=await client.data_converter.encode([result]))
            with suppress(RPCError):  # The run has continued as new.
                await service.respond_activity_task_completed(
                    api.RespondActivityTaskCompletedRequest(
                        namespace=client.namespace, task_token=task.task_token, result=payloads
                    )
                )


async def _keep_watching(client: Client, task: api.PollActivityTaskQueueResponse) -> None:
    handle = client.get_async_activity_handle(task_token=task.task_token)
    with suppress(RPCError):
        with suppress(AsyncActivityCancelledError):
            while True:
                await asyncio.sleep(task.heartbeat_timeout.seconds / 2)
                await handle.heartbeat()
        await handle.report_cancellation()


def _result(activity: str, cluster: str, given: Json) -> ActivityResult | None:
    if activity == "make-plan":
        plan = Plan(
            kind="etcd",
            cluster=cluster,
            cluster_uid=cluster,
            distribution="",
            summary="",
            backup_place="/",
        )
        planned = Planned(plan=plan, overview=Overview(cluster=cluster, nodes=100, not_ready=0))
        return PlanResult(done=True, answer=PlanAnswer(packed=pack(planned)))
    if activity == "plan-turn":
        backup, baseline = BackupRequest(cluster=cluster, to="/"), Baseline(at=datetime.now(UTC))
        return TurnResult(done=True, backup=backup, baseline=baseline)
    if activity == "follow-turn":
        return FollowResult(done=True, has_succeeded=True)
    return None if given["keepsWatching"] else ActivityResult(done=True)
