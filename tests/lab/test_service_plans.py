"""Promise 18: the plan that is shown is the service's own, whatever the user's file says."""

import pytest

from tests.harness.operations import blocked, ended
from tests.lab.test_unattended import FROZEN


@pytest.mark.quick
async def test_a_freeze_in_the_users_file_alone_is_not_promised(world):
    node, own = await world.a_worker(), world.write_config("own.yaml", **FROZEN)
    ran = await world.cli("reboot", node.name, "--yes", "--config", own)
    assert "it will wait" not in ran.text and (ran.status, node.reboots) == (0, 1)
    assert "the service's configuration lacks the freeze from 2020-01-01" in ran.text


async def test_a_freeze_in_the_services_file_alone_is_shown(world):
    node, own = await world.a_worker(), world.write_config("own.yaml")
    await world.configure(**FROZEN)
    ran = await world.cli("reboot", node.name, "--yes", "--detach", "--config", own)
    assert "it will wait: a freeze is on" in ran.text
    await blocked(await world.offramp.operation(node.name), "window")


async def test_a_service_refuses_what_was_planned_without_it_if_it_would_not_wait(world):
    node, own = await world.a_worker(), world.write_config("own.yaml", **FROZEN)
    world.worker.kill()
    ran = await world.cli("reboot", node.name, "--yes", "--detach", "--config", own)
    assert "it will wait" in ran.text and "whether the service has the settings" in ran.text
    world.restart_worker()
    status = await ended(await world.offramp.operation(node.name), "refused")
    assert "the plan assumed the freeze" in status.message and node.reboots == 0


async def test_a_commands_arguments_stay_out_of_the_history_of_a_plan(world):
    node, hook = await world.a_worker(), {"name": "h", "phase": "pre-drain"}
    own = world.write_config("own.yaml")
    await world.configure(hooks=[hook | {"command": ["true", "--token=hunter2"]}])
    assert "hunter2" in (await world.cli("remove", node.name, "--dry-run")).text
    other = (await world.cli("remove", node.name, "--dry-run", "--config", own)).text
    assert "hunter2" not in other and "with the service's arguments" in other
