"""Two operators, each with a Temporal server of their own: one run owns an operation."""

import asyncio
import json
import signal

import pytest

from offramp.local.processes import free_port
from offramp.temporal.server import start_server
from tests.harness.operations import ended
from tests.harness.waiting import eventually
from tests.lab.test_controls import wedged

pytestmark = pytest.mark.faults


@pytest.fixture
async def elsewhere(world):
    """The environment of a second operator, whose Temporal and service are running."""
    port, folder = free_port(), world.folder / "other"
    folder.mkdir()
    server = await start_server(world.lab.programs["temporal"], folder, port, free_port())
    world.stack.callback(server.kill)
    env = {"TEMPORAL_ADDRESS": f"127.0.0.1:{port}"}
    world.stack.callback(world.lab.start_worker(env=env).kill)
    return env


async def test_a_second_operator_is_refused_and_told_who_has_the_node(world, elsewhere):
    node, removal = await wedged(world)
    ran = await world.cli("remove", node.name, "--yes", "--detach", env=elsewhere)
    assert ran.status == 3
    assert f"{removal.workflow_id} at {world.lab.temporal_address}" in ran.text

    await removal.abort()
    await ended(removal, "aborted")
    await world.assert_untouched(node)


async def test_a_run_that_was_taken_over_while_it_was_silent_has_no_further_effect(
    world, elsewhere
):
    node, removal = await wedged(world)
    world.worker.signal(signal.SIGSTOP)
    assert (await world.cli("remove", node.name, "--yes", "--detach", env=elsewhere)).status == 0

    async def drains_elsewhere():
        return "default/ledger" in (await world.cli("status", node.name, env=elsewhere)).text

    await eventually(drains_elsewhere)
    assert (await world.cli("pause", node.name, env=elsewhere)).status == 0
    world.worker.signal(signal.SIGCONT)
    assert "has taken over the removal" in (await ended(removal, "failed")).message
    assert (await world.node(node)).cordoned  # It did not undo what is now the other run's.
    assert (await world.cli("abort", node.name, env=elsewhere)).status == 0
    await world.assert_untouched(node)


async def test_one_rollout_started_by_both_at_once_creates_each_machine_once(world, elsewhere):
    answer = world.lab.cloud.answer
    finished = asyncio.Event()

    async def create_only_when_one_has_given_up(request):
        if request["action"] == "create":
            await finished.wait()
        return await answer(request)

    world.lab.cloud.answer = create_only_when_one_has_given_up
    manifest = json.dumps(world.manifest("pool", replicas=2))
    commands = [
        asyncio.create_task(world.cli("rollout", "-f", "-", "--yes", stdin=manifest, env=env))
        for env in ({}, elsewhere)
    ]
    await asyncio.wait(commands, timeout=60, return_when=asyncio.FIRST_COMPLETED)
    finished.set()
    assert sorted(ran.status for ran in await asyncio.gather(*commands)) == [0, 3]
    assert len(world.provider_calls("create")) == 2
