"""Limits, releases and notifications, and controls that are malformed or repeated."""

from datetime import UTC, datetime, timedelta

import pytest

from offramp.client import BadInput
from offramp.model.blocker import Blocker
from offramp.model.limits import Limits
from tests.harness.operations import blocked, ended, last_deadline
from tests.harness.waiting import eventually

BUDGET = Blocker(kind="budget", name="shop/web", message="it allows no disruption")
LIMIT = Blocker(kind="limit", name="drainTimeout", message="it has stopped evicting")
DRAIN = {"evict": {"blockers": [BUDGET]}, "hold": {"blockers": [LIMIT]}, "force": {"done": True}}


async def blocked_drain(fakes, **limits):
    fakes.answers["drain"] = lambda params: DRAIN[params.mode]
    await blocked(removal := await fakes.remove(limits=Limits(**limits)), "budget")
    return removal


async def deadline_is(fakes, removal, expected, within):
    async def look():
        await eventually(lambda: "drain" in fakes.running)
        return abs(await last_deadline(fakes, removal) - expected) < timedelta(seconds=within)

    return await eventually(look, 10)


async def test_a_limit_is_raised_cleared_and_lowered_and_counts_from_the_drains_start(fakes):
    removal = await blocked_drain(fakes, drain_timeout="1h", on_drain_timeout="hold")

    limits = (await removal.set_timeouts(drain_timeout="2h")).limits
    assert (limits.drain_timeout, limits.on_drain_timeout) == (timedelta(hours=2), "Hold")
    start = (await removal.status()).timeline[-1].started_at
    assert await deadline_is(fakes, removal, start + timedelta(hours=2), within=0.1)

    limits = (await removal.set_timeouts(drain_timeout=None)).limits
    assert (limits.drain_timeout, limits.sources["drainTimeout"]) == (timedelta(0), "default")

    await removal.set_timeouts(drain_timeout="1ms")  # Long past, though only just set.
    await blocked(removal, "limit")
    assert fakes.order[-1] == "drain"


async def test_each_limit_overrides_only_its_own_step_and_is_recorded_with_its_reason(fakes):
    fakes.block("detach-volumes", "volume", "data")
    removal = await blocked_drain(fakes)
    await removal.set_timeouts(drain_timeout="1ms", reason="first")
    await blocked(removal, "volume")
    await removal.set_timeouts(volume_detach_timeout="1ms", reason="second")
    assert [(each.what, each.reason) for each in (await ended(removal)).overrides[1::2]] == [
        ("forced the drain at its limit of 1ms", "first"),
        ("went on with data attached at its limit of 1ms", "second"),
    ]


async def test_a_pause_stops_evictions_and_the_clock(fakes):
    removal = await blocked_drain(fakes, drain_timeout="1h")
    paused = await removal.pause()
    assert paused.state == "paused"
    await eventually(lambda: "drain" not in fakes.running)
    began, left = paused.timeline[-1].started_at, timedelta(seconds=1)
    limit = paused.overrides[-1].at - began + left
    await removal.set_timeouts(drain_timeout=limit, on_drain_timeout="hold")
    await eventually(lambda: datetime.now(UTC) > began + limit)
    assert "drain" not in fakes.running and (await removal.status()).state == "paused"

    resumed = (await removal.resume()).overrides[-1].at
    held = (await blocked(removal, "limit")).blockers[-1].since
    assert held - resumed >= left - timedelta(milliseconds=10)


async def test_time_paused_between_two_drains_does_not_count_towards_their_limit(fakes):
    fakes.block("detach-volumes", "volume")
    removal = await fakes.remove(limits=Limits(drain_timeout="1h"))
    began = (await blocked(removal, "volume")).timeline[-2].started_at
    paused = (await removal.pause()).overrides[-1].at
    await eventually(lambda: datetime.now(UTC) > paused + timedelta(seconds=0.5))
    resumed = (await removal.resume()).overrides[-1].at
    fakes.answers = {"end-draining": {"again": True}, "drain": DRAIN["evict"]}
    await blocked(removal, "budget")
    expected = began + timedelta(hours=1) + (resumed - paused)
    assert await deadline_is(fakes, removal, expected, within=0.1)


async def test_a_malformed_signal_changes_nothing_and_shows_in_status(fakes):
    removal = await blocked_drain(fakes, drain_timeout="1h")
    before, handle = await removal.status(), fakes.handle(removal)
    signals = [
        ("set_timeouts", [{"drainTimeout": "10:00"}], "could be minutes or hours"),
        ("set_timeouts", [{"drainTimeout": -5}], "is negative"),
        ("set_timeouts", [{"drainTimout": "1s"}], "did you mean drainTimeout?"),
        ("set_timeouts", [{"drainTimeout": "1s", "onDrainTimeout": "Panic"}], "'Force' or 'Hold'"),
        ("set_timeouts", ["1s"], "should be a mapping"),
        ("set_timeouts", [], "give drainTimeout"),
        ("set_timeout", [{"drainTimeout": "1s"}], "no such signal"),
        ("abort", [[1, 2]], "should be a mapping"),
        ("pause", [{}, {}], "one JSON value"),
        ("release", ["backup"], "it waits for no hook"),
    ]
    for name, arguments, _ in signals:
        await handle.signal(name, args=arguments)
    after = await removal.status()
    for note, (_, _, why) in zip(after.rejected, signals, strict=True):
        assert why in note.text
    assert after.but(rejected=[]) == before
    with pytest.raises(BadInput, match="it waits for no hook"):
        await removal.release("backup")


async def test_a_control_that_arrives_as_an_update_and_again_as_a_signal_applies_once(fakes):
    removal = await blocked_drain(fakes, on_drain_timeout="hold")
    handle = fakes.handle(removal)
    await handle.execute_update("set_timeouts", {"drainTimeout": "1m"}, id="first")
    await handle.signal("set_timeouts", {"drainTimeout": "1h"})
    await handle.signal("set_timeouts", {"drainTimeout": "1m", "id": "first"})
    status = await removal.status()
    assert (status.limits.drain_timeout, status.rejected) == (timedelta(hours=1), [])


async def test_a_release_counts_for_one_phase_only(fakes):
    fakes.admit(hooks={"pre-drain": ["backup"], "pre-terminate": ["backup"]})
    fakes.block("run-hook", "hook", "backup")
    removal = await fakes.remove()
    for step in ("pre-drain-hooks", "pre-terminate-hooks"):

        async def waits(step=step):
            return (await blocked(removal, "hook", "backup")).step == step

        await eventually(waits)
        await removal.release("backup")
    await ended(removal)


async def test_the_resume_that_ends_a_pause_does_not_confirm_a_mass_deletion(fakes):
    await blocked(removal := await fakes.remove(hold="3 of 3 Nodes were deleted"), "resume")
    await removal.pause()
    await removal.resume()
    await blocked(removal, "resume")
    assert set(fakes.order) == {"admit"}
    await removal.resume()
    await ended(removal)


async def test_a_hook_that_does_not_answer_is_shown_as_a_blocker(fakes):
    fakes.settings.slow_after = timedelta(milliseconds=50)
    fakes.admit(hooks={"pre-drain": ["backup"]})
    fakes.answers["run-hook"] = {}
    status = await blocked(await fakes.remove(), "hook", "backup")
    assert status.blockers[0].message == "hook backup is still running"


async def test_a_notification_carries_the_blockers_and_holds_nothing(fakes):
    fakes.settings.blocked_after = timedelta(milliseconds=50)
    fakes.answers["notify-blocked"] = {}
    removal = await blocked_drain(fakes)
    await eventually(lambda: "notify-blocked" in fakes.running)
    assert fakes.last_input("notify-blocked").status.blockers[0].name == BUDGET.name
    fakes.unblock("drain")
    await ended(removal)
