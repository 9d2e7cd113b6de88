"""A rollout and its additions: what they start, and what an abort or a failed join does."""

import pytest

from offramp.client import BadInput
from offramp.model.node import Machine, RemovalRequest
from offramp.model.rollout import AdditionRequest, RolloutRequest
from offramp.temporal.handle import Operation
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.workflows.test_removal import first_runs


async def add(fakes, join_timeout="1h", min_ready="0s"):
    fakes.admit("Worker", node_uid=None)
    rollback = RemovalRequest(cluster="test", target=fakes.name)
    fakes.answers["give-up-on-join"] = {"done": True, "rollback": rollback}
    request = AdditionRequest(
        cluster="test",
        group="pool",
        operation_id="op",
        machine=Machine(node=fakes.name),
        provider="metal",
        min_ready=min_ready,
        join_timeout=join_timeout,
    )
    return await fakes.start(request)


async def test_a_machine_counts_only_after_it_has_joined_and_stayed_ready(fakes):
    fakes.answers["await-join"] = lambda params: {} if params.soaking else {"done": True}
    status = await ended(await add(fakes, min_ready="300ms"))
    assert first_runs(fakes.order) == ["create-machine", "await-join", "enrol"]
    last = status.timeline[-1]
    assert last.step == "min-ready" and (last.finished_at - last.started_at).total_seconds() >= 0.3


async def test_a_join_gets_one_last_look_at_its_timeout_and_is_then_rolled_back(fakes):
    fakes.answers["await-join"] = lambda params: {"failed": "too late"} if params.timed_out else {}
    status = await ended(await add(fakes, join_timeout="300ms"), "failed")
    assert status.message == "too late; its member and machine were removed"
    assert first_runs(fakes.order)[-3:] == ["destroy-machine", "close-removal", "enrol"]


async def test_an_aborted_addition_is_rolled_back_and_takes_no_limits(fakes):
    fakes.block("await-join", "join")
    await blocked(addition := await add(fakes), "join")
    with pytest.raises(BadInput, match="an addition drains nothing"):
        await addition.set_timeouts(drain_timeout="1s")
    await addition.abort()
    await ended(addition, "aborted")
    assert "destroy-machine" in fakes.order


async def test_aborting_a_rollout_is_recorded_and_then_aborts_its_removal(fakes):
    request = RemovalRequest(cluster="test", target=fakes.name)
    start = {"removals": [request], "children": [request.workflow_id]}
    fakes.admit("Worker")
    fakes.block("drain", "budget")

    def reconcile(params):
        if "undo" in fakes.order:
            return {"children": []}
        return {} if params.children else start

    fakes.answers["select-victim"] = reconcile
    rollout = await fakes.start(RolloutRequest(cluster="test", group=fakes.name))
    await eventually(lambda: "drain" in fakes.running)
    await rollout.abort()
    await ended(Operation(fakes.session, request.workflow_id), "aborted")
    await ended(rollout, "aborted")
    assert fakes.order.index("steer-group") < fakes.order.index("undo")


async def test_a_control_that_the_cluster_turns_down_is_an_error_for_its_sender(fakes):
    fakes.block("select-victim", "resume")
    fakes.answers["steer-group"] = {"skipped": "the spec must be mended first"}
    await blocked(
        rollout := await fakes.start(RolloutRequest(cluster="test", group=fakes.name)), "resume"
    )
    with pytest.raises(BadInput, match="must be mended first"):
        await rollout.resume()
    fakes.unblock("select-victim")
    await ended(rollout)
