"""Workflows that earlier code began must replay on this code. See docs/development.md."""

import gzip
import json
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from offramp.model.removal import Step
from worker.cluster import WORKFLOWS

RECORDED = sorted(Path(__file__).with_name("histories").glob("*/*.json.gz"))


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: f"{path.parent.name}/{path.name}")
async def test_a_recorded_history_replays(path):
    recorded = json.loads(gzip.decompress(path.read_bytes()))
    restrictions = SandboxRestrictions.default.with_passthrough_modules("offramp", "activities")
    replayer = Replayer(
        workflows=WORKFLOWS,
        data_converter=pydantic_data_converter,
        workflow_runner=SandboxedWorkflowRunner(restrictions),
    )
    history = WorkflowHistory.from_json(recorded["workflowId"], recorded["history"])
    assert (await replayer.replay_workflow(history)).replay_failure is None


def test_every_workflow_is_recorded_finished_and_in_each_step_where_it_waits():
    wanted = [f"removal-{step}" for step in Step]
    wanted += [
        "addition-create-machine",
        "addition-join",
        "addition-min-ready",
        "rollout-select-victim",
    ]
    wanted += [f"{kind}-succeeded" for kind in ("removal", "addition", "rollout")]
    assert [each for each in wanted if not any(p.name.startswith(each) for p in RECORDED)] == []
