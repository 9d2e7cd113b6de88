import pytest

from offramp.model.removal import Power
from offramp.rules.departure import machine_is_gone, may_withdraw


@pytest.mark.parametrize(
    ("destroyed", "power", "kubelet_is_alive", "gone"),
    [
        (True, None, True, True),
        (False, None, False, False),
        (True, Power.ABSENT, True, True),
        (False, Power.ABSENT, False, True),
        (False, Power.ABSENT, True, False),
        (True, Power.RUNNING, False, False),
        (True, Power.OFF, False, False),
        (True, Power.UNKNOWN, False, False),
    ],
)
def test_a_machine_is_gone_only_on_a_word_that_nothing_contradicts(
    destroyed, power, kubelet_is_alive, gone
):
    assert machine_is_gone(destroyed, power, kubelet_is_alive) is gone


@pytest.mark.parametrize(
    ("asked_ago", "still_listed", "may"),
    [
        (None, False, True),
        (None, True, True),
        (0, True, False),
        (15, True, False),
        (16, True, True),
        (3600, False, False),
    ],
)
def test_a_removal_steps_back_only_once_its_request_cannot_land(asked_ago, still_listed, may):
    assert may_withdraw(asked_ago, still_listed) is may
