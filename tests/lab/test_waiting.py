"""Every wait says what it needs, can be ended, and outlasts the loss of what is around it."""

import asyncio
from contextlib import suppress

import pytest

from offramp.client import BadInput
from offramp.kube import resources as r
from offramp.kube.records import KEY
from offramp.lab.cloud import NEEDS_REBOOT, REBOOT_SECONDS
from tests.harness.operations import blocked, ended, is_idle
from tests.harness.waiting import eventually
from tests.lab.test_groups import pool
from tests.lab.test_heartbeats import waits_with_rare_heartbeats
from tests.lab.test_maintenance import gated_action, says


@pytest.mark.parametrize("message", ["the backup is still running", "it needs an approval"])
async def test_no_decision_rests_on_a_hooks_wording(world, message):
    command = ["sh", "-c", f"""echo '{{"message": "{message}"}}'; exit 75"""]
    backup = {"name": "backup", "phase": "pre-drain", "command": command}
    await world.configure(hooks=[backup, world.hook("page", "blocked")], blockedAfter="1s")
    status = await says(removal := await world.remove(await world.a_worker()), message)
    assert [(each.kind, each.needs) for each in status.blockers] == [("hook", "attention")]
    await eventually(lambda: message in str(world.hook_calls("page")))
    with pytest.raises(BadInput, match="waits for no approval"):
        await removal.approve()
    await world.handle(removal).signal("approve", {"by": "second"})
    await removal.release("backup")
    assert (await ended(removal)).rejected


async def test_ordinary_progress_raises_no_warning(world):
    node, (actions, _, end) = await world.a_worker(), gated_action(world)
    await world.configure(actions=actions)
    status = await blocked(patch := await world.maintain("patch", node), "host-work")
    assert [each.needs for each in status.blockers] == ["time"]

    async def events():
        about = f"involvedObject.name={node.name}"
        found = await world.kube.items(r.EVENTS, "default", fieldSelector=about)
        return {(each["type"], each["reason"]) for each in found}

    async def says_that_it_waits():
        return ("Normal", "Waiting") in await events()

    await eventually(says_that_it_waits)
    end.write_text("0")
    await ended(patch)
    assert ("Warning", "Blocked") not in await events()


@pytest.mark.parametrize(
    ("control", "state"), [("abort", "aborted"), ("release", "succeeded"), ("return", "succeeded")]
)
async def test_a_wait_for_needs_reboot_after_the_reboot_can_be_ended(world, control, state):
    node, answer = await world.a_worker(), world.lab.cloud.answer
    await world.edit_node(node, annotations={NEEDS_REBOOT: "true"})

    async def undecided(request):
        is_again = request["action"] == "needsReboot" and node.reboots
        return (75, {"message": "still looking"}) if is_again else await answer(request)

    world.lab.cloud.answer = undecided
    await says(reboot := await world.maintain("reboot", node, if_needed=True), "still looking")
    more = {"release": ["needsReboot"], "return": ["--force", "--yes", "--reason", "it is well"]}
    assert (await world.cli(control, node.name, *more.get(control, ()))).status == 0
    await ended(reboot, state)
    assert not (await world.node(node)).cordoned and await world.records() == []


async def test_an_operation_whose_leases_are_deleted_says_so_and_what_is_left(world):
    node = await world.a_worker()
    await world.edit_node(node, annotations={REBOOT_SECONDS: "ignore"})
    reboot = await world.maintain("reboot", node)
    await eventually(lambda: world.provider_calls("reboot"))
    await world.purge(r.LEASES, r.SYSTEM, labelSelector=KEY)
    said = (await ended(reboot, "failed")).message
    assert "was deleted" in said and f"kubectl uncordon {node.name}" in said
    assert "Nothing was changed" not in said and "taken over" not in said
    assert "kubectl uncordon" in (await world.cli("reboot", node.name, "--dry-run")).text


async def link_to_temporal(world):
    """Returns the address of a relay, and an event without which it passes nothing on."""
    is_up, (host, port) = asyncio.Event(), world.lab.temporal_address.split(":")

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await is_up.wait()
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        answers, upstream = await asyncio.open_connection(host, port)
        await asyncio.gather(copy(reader, upstream), copy(answers, writer))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    world.stack.callback(server.close)
    is_up.set()
    return f"127.0.0.1:{server.sockets[0].getsockname()[1]}", is_up


@pytest.mark.faults
async def test_a_service_that_is_cut_off_from_temporal_evicts_nothing_after_a_pause(world):
    node, (address, is_up) = await world.a_worker(), await link_to_temporal(world)
    await world.wedge(node)
    world.restart_worker(env={"TEMPORAL_ADDRESS": address})
    await blocked(removal := await world.remove(node), "budget")
    await eventually(lambda: waits_with_rare_heartbeats(world, removal))
    is_up.clear()
    await world.handle(removal).signal("pause")
    await world.unwedge()

    async def is_given_up():
        pending = (await world.handle(removal).describe()).raw_description.pending_activities
        return not pending or pending[0].attempt > 1

    await eventually(is_given_up, 60)
    assert [pod.deletion_timestamp for pod in await world.pods(node)] == [None]
    is_up.set()
    await eventually(lambda: is_idle(world, removal))
    assert [pod.deletion_timestamp for pod in await world.pods(node)] == [None]
    await removal.resume()
    await ended(removal)


@pytest.mark.faults
async def test_the_service_goes_on_when_temporal_comes_back_empty(world):
    (leaving, _), _ = await pool(world, 2)
    await world.wedge(leaving)
    await world.edit_group("pool", replicas=0)
    await world.group_says("pool", "Waiting", "allows no disruption")
    world.lab.temporal.kill()
    for each in world.lab.folder.glob("temporal.db*"):
        each.unlink()
    await world.lab.start_temporal()
    await world.unwedge()
    await world.group_says("pool", "UpToDate", seconds=120)
    await ended(await world.maintain("reboot", await world.a_worker()))


async def test_a_controller_that_breaks_starts_again_and_stops_nothing_else(world):
    world.spoiled = True
    world.run_as_worker("faulty_worker.py", "controller_breaks_once")
    await eventually(lambda: "unexpected" in world.worker_log())
    await ended(await world.remove(await world.a_worker()))
    await pool(world, 1)
    (world.lab.folder / "worker.log").write_text("")
