import pytest

from offramp.etcd.client import REMOVE_SECONDS
from offramp.etcd.etcdctl import START_SECONDS
from offramp.model.node import Machine, MachineState, Victim
from offramp.rules.node.last_checks import (
    ATTEMPT_SECONDS,
    FRESH_SECONDS,
    machine_is_gone,
    may_overtake,
    may_withdraw,
)
from tests.rules.clusters import stacked


@pytest.mark.parametrize(
    ("destroyed", "power", "kubelet_is_alive", "gone"),
    [
        (True, None, True, True),
        (False, None, False, False),
        (True, MachineState.ABSENT, True, True),
        (False, MachineState.ABSENT, False, True),
        (False, MachineState.ABSENT, True, False),
        (True, MachineState.RUNNING, False, False),
        (True, MachineState.OFF, False, False),
        (True, MachineState.UNKNOWN, False, False),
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
        (20, True, False),
        (21, True, True),
        (3600, False, False),
    ],
)
def test_a_removal_steps_back_only_once_its_request_cannot_land(asked_ago, still_listed, may):
    assert may_withdraw(asked_ago, still_listed) is may


def test_the_lock_outlasts_the_slowest_request_made_under_it():
    assert FRESH_SECONDS + START_SECONDS + REMOVE_SECONDS < ATTEMPT_SECONDS


@pytest.mark.parametrize(
    ("topology", "may"),
    [
        (stacked("hhh"), False),
        (stacked("hhd"), True),
        (stacked("hha"), True),
        (stacked("hdh"), False),
        (stacked("hh"), False),
        (stacked(etcd=None), False),
    ],
)
def test_only_a_member_seen_to_fail_overtakes(topology, may):
    victim = Victim(target="cp-3", machine=Machine(node="cp-3"), member_id="e3")
    assert may_overtake(victim, topology) is may
