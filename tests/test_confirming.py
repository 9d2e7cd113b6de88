"""No effect begins without fresh word from Temporal that it is still wanted.

On the lab, Temporal's SDK may cancel an activity first, so Offramp's own guard is tested here.
"""

import asyncio
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode
from temporalio.testing import ActivityEnvironment

from activities.runtime import ActivityLoop, heartbeats
from offramp.temporal.operations import TemporalError


def says(state="STARTED", attempt=1, has_task=False):
    activity = {"activity_id": "test", "attempt": attempt}
    activity["state"] = PendingActivityState.Value(f"PENDING_ACTIVITY_STATE_{state}")
    task = {"pending_workflow_task": {"attempt": 1}} if has_task else {}
    raw = DescribeWorkflowExecutionResponse(pending_activities=[activity], **task)
    return SimpleNamespace(status=WorkflowExecutionStatus.RUNNING, raw_description=raw)


SILENCE = RPCError("it is down", RPCStatusCode.UNAVAILABLE, b"")


@pytest.mark.parametrize(
    ("after", "attempt", "answers", "may_act"),
    [
        (0, 1, [], True),
        (7, 1, [says()], True),
        (9, 1, [], False),  # It was frozen past its heartbeat timeout.
        (7, 1, [SILENCE], False),
        (7, 1, [says("CANCEL_REQUESTED")], False),
        (7, 1, [says(attempt=2)], False),
        (7, 1, [says(has_task=True), says()], True),
        (0, 2, [says(attempt=2, has_task=True), says("CANCEL_REQUESTED", 2)], False),
    ],
)
async def test_an_effect_needs_fresh_word(monkeypatch, after, attempt, answers, may_act):
    clock, answers = SimpleNamespace(monotonic=lambda: 0), list(answers)
    monkeypatch.setattr(heartbeats, "time", clock)
    monkeypatch.setattr(heartbeats, "_ANSWER_WITHIN", timedelta(0))

    async def describe(*_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async def acts():
        loop = ActivityLoop(cluster=None, heartbeats=heartbeats.Heartbeats(watches=None))
        clock.monotonic = lambda: after
        try:
            await loop.confirm()
        except (asyncio.CancelledError, TemporalError):
            return False
        return True

    monkeypatch.setattr(heartbeats.Heartbeats, "_describe", describe)
    environment, timeout = ActivityEnvironment(), timedelta(seconds=8)
    environment.info = replace(environment.info, heartbeat_timeout=timeout, attempt=attempt)
    assert (await environment.run(acts), answers) == (may_act, [])
