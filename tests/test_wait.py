"""Work that runs beside an activity's attempts."""

import pytest

from activities.runtime.wait import Wait


async def test_a_failure_in_the_background_fails_the_next_attempt_and_only_that():
    async def evict():
        raise OSError("the kubeconfig has gone")

    wait = Wait(cluster=None)
    wait.spawn(evict())
    assert await wait.next_attempt(unless=None)
    with pytest.raises(OSError, match="has gone"):
        wait.begin_attempt()
    wait.begin_attempt()
