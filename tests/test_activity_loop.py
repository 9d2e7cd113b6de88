"""Work that runs beside an activity's attempts."""

import pytest

from activities.runtime.loop import ActivityLoop


async def test_a_failure_in_the_background_fails_the_next_attempt_and_only_that():
    async def evict():
        raise OSError("the kubeconfig has gone")

    loop = ActivityLoop(cluster=None, heartbeats=None)
    loop.spawn(evict())
    assert await loop.wait_for_next_pass(unless=None)
    with pytest.raises(OSError, match="has gone"):
        loop.begin_pass()
    loop.begin_pass()
