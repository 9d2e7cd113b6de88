import json
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.service import RPCError
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from activities.runtime.definition import ACTIVITIES
from offramp.files.settings import Settings
from offramp.local import programs
from offramp.model.config import Config
from offramp.model.names import task_queue, waits_queue
from offramp.temporal.server import TUNING
from offramp.temporal.session import TemporalSession
from tests.workflows.fakes import Fakes, faked
from worker.cluster import WORKFLOWS

LONG_HISTORY = [
    pytest.param(4096, id="in one run"),
    pytest.param(20, id="continuing as new", marks=pytest.mark.faults),
]


@pytest.fixture(scope="package", params=LONG_HISTORY)
async def temporal(request):
    """The fault matrix repeats every test, with a history that counts as long after 20 events."""
    settings = TUNING | {"limit.historyCount.suggestContinueAsNew": request.param}
    environment = await WorkflowEnvironment.start_local(
        dev_server_existing_path=str((await programs.provide(programs.TEMPORAL))["temporal"]),
        dev_server_extra_args=[
            f"--dynamic-config-value={k}={json.dumps(v)}" for k, v in settings.items()
        ],
        dev_server_log_level="never",
        data_converter=pydantic_data_converter,
    )
    shared = SimpleNamespace(client=environment.client, fakes=None)
    options = {
        "activities": [faked(each, lambda: shared.fakes) for each in ACTIVITIES],
        "max_heartbeat_throttle_interval": timedelta(milliseconds=20),
        "workflow_runner": UnsandboxedWorkflowRunner(),
    }
    async with (
        environment,
        Worker(environment.client, task_queue=task_queue("test"), workflows=WORKFLOWS, **options),
        Worker(environment.client, task_queue=waits_queue("test"), **options),
    ):
        yield shared


@pytest.fixture
async def fakes(temporal, monkeypatch, caplog):
    client = temporal.client
    monkeypatch.setenv("TEMPORAL_ADDRESS", client.service_client.config.target_host)
    sender = SimpleNamespace(user=AsyncMock(return_value="operator"))
    session = TemporalSession("test", Settings(Config()), AsyncExitStack(), sender)
    temporal.fakes = fakes = Fakes(session)
    fakes.handle = lambda operation: client.get_workflow_handle(operation.workflow_id)
    yield fakes
    for verb in ("rollout", "add", "remove", "maintain", "batch"):
        with suppress(RPCError):
            await client.get_workflow_handle(f"{verb}/test/{fakes.name}").terminate()
    assert not any("Failed activation" in each.message for each in caplog.get_records("call"))
