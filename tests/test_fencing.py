"""A process that was frozen past its heartbeat timeout has no further effect.

On the lab, Temporal's SDK may cancel such an activity first, so Offramp's own guard is tested here.
"""

import asyncio
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from temporalio.testing import ActivityEnvironment

from activities.runtime import ActivityLoop, heartbeats


@pytest.mark.parametrize(("frozen_for", "may_act"), [(7, True), (9, False)])
async def test_an_effect_is_refused_once_the_heartbeats_have_timed_out(
    monkeypatch, frozen_for, may_act
):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(heartbeats, "time", clock)

    async def acts():
        loop = ActivityLoop(cluster=None, heartbeats=heartbeats.Heartbeats(watches=None))
        clock.monotonic = lambda: frozen_for
        try:
            loop.fence()
        except asyncio.CancelledError:
            return False
        return True

    environment = ActivityEnvironment()
    environment.info = replace(environment.info, heartbeat_timeout=timedelta(seconds=8))
    assert await environment.run(acts) == may_act
