"""How often waiting activities send heartbeats."""

import pytest

from activities.runtime.heartbeats import longer_timeout


@pytest.mark.parametrize(
    ("current", "running", "wanted"),
    [
        (8, 1, 30),
        (8, 1000, 110),
        (8, 100_000, 130),
        (30, 1, None),
        (30, 399, None),
        (30, 400, 50),
        (110, 1, None),
        (130, 100_000, None),
    ],
)
def test_a_longer_timeout_must_halve_the_rate(current, running, wanted):
    assert longer_timeout(current, running) == wanted
