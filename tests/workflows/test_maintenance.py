"""The order of a maintenance's steps, and what an abort, a pause or a return does at each."""

import pytest

from offramp.client import Refused
from offramp.model.blocker import Blocker
from tests.harness.operations import blocked, ended
from tests.harness.waiting import eventually
from tests.workflows.test_removal import EMPTY, TURN, first_runs

BACK = "verify uncordon soak close-maintenance"
RUNNING = {"committed": True, "blockers": [Blocker(kind="host-work", name="it", message="runs")]}


@pytest.mark.parametrize(
    ("given", "order"),
    [
        ({}, f"{TURN} {EMPTY} run-host-work {BACK}"),
        ({"role": "Worker"}, f"{EMPTY} run-host-work {BACK}"),
        ({"reboot": "IfNeeded"}, "ask-if-reboot-is-needed close-maintenance"),
        ({"drained": True, "committed": True}, f"run-host-work {BACK}"),
        ({"action": "return", "reboot": "Never", "drained": True, "committed": True}, BACK),
    ],
)
async def test_the_activities_run_in_the_promised_order(fakes, given, order):
    await ended(await fakes.maintain(**given))
    ran = [name for name in first_runs(fakes.order) if name != "await-hook-annotations"]
    assert ran == [
        "admit-maintenance",
        *(n for n in order.split() if n != "await-hook-annotations"),
    ]


@pytest.mark.parametrize("control", ["pause", "abort"])
async def test_running_host_work_is_waited_for_and_no_reboot_follows_it(fakes, control):
    fakes.answers["run-host-work"] = RUNNING
    await blocked(maintenance := await fakes.maintain("patch"), "host-work")
    await getattr(maintenance, control)()
    await eventually(lambda: not fakes.last_input("run-host-work").may_start)
    await eventually(lambda: "run-host-work" in fakes.running)
    fakes.answers["run-host-work"] = lambda p: (
        {"done": True} if p.name == "patch" or p.may_start else {"skipped": "no"}
    )
    if control == "pause":

        async def is_paused():
            return (await maintenance.status()).state == "paused"

        await eventually(is_paused)
        assert "verify" not in fakes.order
        await maintenance.resume()
    await ended(maintenance, "succeeded" if control == "pause" else "aborted")
    assert fakes.last_input("run-host-work").may_start == (control == "pause")
    assert fakes.last_input("verify").once == (control == "abort")


async def test_an_abort_never_uncordons_a_node_that_is_not_proved(fakes):
    fakes.answers["run-host-work"] = {"done": True, "committed": True}
    fakes.block("verify", "verify")
    await blocked(maintenance := await fakes.maintain(), "verify")
    fakes.answers["verify"] = lambda p: {"done": True, "not_proved": "it is down"} if p.once else {}
    fakes.answers["undo"] = {"done": True, "left": "it stays cordoned"}
    await fakes.handle(maintenance).cancel()
    assert (await ended(maintenance, "aborted")).message.endswith("it is down; it stays cordoned")
    assert "uncordon" not in fakes.order


async def test_a_reboot_that_has_not_begun_is_aborted_and_not_returned(fakes):
    fakes.block("drain")
    await blocked(maintenance := await fakes.maintain(), "api")
    with pytest.raises(Refused, match="offramp abort"):
        await maintenance.return_to_service()
    await maintenance.abort()
    await ended(maintenance, "aborted")
    assert fakes.order[-2:] == ["drain", "undo"]


async def test_a_drained_node_waits_for_a_return_and_a_forced_one_needs_a_reason(fakes):
    fakes.block("stay-out-of-service", "out-of-service", "out-of-service")
    await blocked(maintenance := await fakes.maintain("drain", "Never"), "out-of-service")
    await fakes.handle(maintenance).signal("return", {"force": True})
    await fakes.handle(maintenance).signal("return")
    assert "needs a reason" in (await ended(maintenance)).rejected[0].text
    assert not fakes.last_input("verify").force
