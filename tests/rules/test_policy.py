"""Windows, freezes, gates and approvals, as pure rules."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from offramp.model.base import explain
from offramp.model.claim import Claim
from offramp.model.config import Config
from offramp.model.controls import SetTimeouts
from offramp.model.grant import FORCE, for_control
from offramp.model.limits import AppliedLimits
from offramp.model.node import Machine, Victim
from offramp.model.policy import Freeze, Gate, Window
from offramp.rules.policy.approvals import for_node
from offramp.rules.policy.gates import why_objects_fail
from offramp.rules.policy.windows import next_allowed, why_closed

ZURICH = "Europe/Zurich"
NIGHTS = Window(schedule="0 22 * * MON-THU", duration="6h", time_zone=ZURICH)
EARLY = Window(schedule="30 2 * * *", duration="1h", time_zone=ZURICH)
YEAR_END = Freeze(first="2026-12-20", last="2027-01-04", time_zone=ZURICH, reason="year end")
OBJECT = {"object": {"apiVersion": "v1", "kind": "Pod"}, "name": "g"}


@pytest.mark.parametrize(
    ("windows", "now", "opening"),
    [
        ([NIGHTS], "2026-11-02T21:59+01", "2026-11-02T22:00+01"),
        ([NIGHTS], "2026-11-02T22:00+01", None),
        ([NIGHTS], "2026-11-06T03:59+01", None),  # Thursday's lasts into Friday.
        ([NIGHTS], "2026-11-06T04:00+01", "2026-11-09T22:00+01"),
        ([NIGHTS, EARLY], "2026-11-06T04:00+01", "2026-11-07T02:30+01"),
        ([EARLY], "2026-03-29T01:59+01", "2026-03-29T03:00+02"),  # There is no 02:30 that day.
        ([EARLY], "2026-03-29T03:59+02", None),
        ([EARLY], "2026-10-25T02:15+01", None),  # The second 02:15 is 45 minutes after 02:30.
        ([EARLY], "2026-10-25T02:45+01", "2026-10-26T02:30+01"),
        ([], "2026-12-19T23:59+01", None),
        ([], "2026-12-20T00:00+01", "2027-01-05T00:00+01"),
        ([], "2027-01-04T23:59+01", "2027-01-05T00:00+01"),
        ([NIGHTS], "2026-12-21T23:00+01", "2027-01-05T00:00+01"),  # Monday's is still open then.
    ],
)
def test_the_next_opening(windows, now, opening):
    found = next_allowed(windows, [YEAR_END], datetime.fromisoformat(now))
    assert found == datetime.fromisoformat(opening or now)


@pytest.mark.parametrize(
    "zone", [ZURICH, "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"]
)
def test_a_daily_window_is_open_for_its_duration_once_a_day_whatever_the_clocks_do(zone):
    window, rng = Window(schedule="0 20 * * *", duration="9h", time_zone=zone), random.Random(zone)
    for _ in range(500):
        day = datetime(2026, 1, 1, 20, tzinfo=ZoneInfo(zone)) + timedelta(days=rng.randrange(365))
        since = timedelta(minutes=rng.randrange(22 * 60))
        now, tomorrow = day.astimezone(UTC) + since, day + timedelta(days=1)
        assert next_allowed([window], [], now) == (now if since < window.duration else tomorrow)


def test_the_blocker_names_the_freeze_and_the_opening_in_the_windows_zone():
    blocker = why_closed([EARLY], [YEAR_END], datetime(2026, 12, 24, tzinfo=UTC), "w-1")
    assert (
        blocker.message
        == "a freeze is on (year end); the next opening is Tue 2027-01-05 02:30 Europe/Zurich"
    )


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({"windows": [NIGHTS.as_json() | {"schedule": "0 0 30 2 *"}]}, "never opens"),
        ({"windows": [NIGHTS.as_json() | {"schedule": "0 0 22 * * *"}]}, "five fields"),
        ({"windows": [NIGHTS.as_json() | {"duration": 0}]}, "never opens"),
        ({"windows": [NIGHTS.as_json() | {"timeZone": "CEST"}]}, "not a time zone"),
        ({"freezes": [YEAR_END.as_json() | {"until": "04/01/2027"}]}, "like 2026-12-20"),
        ({"freezes": [YEAR_END.as_json() | {"until": "2026-01-04"}]}, "earlier than from"),
        ({"gates": [OBJECT | {"jsonPath": ".a"}]}, "either equals or notIn"),
        ({"gates": [OBJECT | {"jsonPath": ".a[", "equals": "b"}]}, "not a JSONPath"),
        ({"gates": [OBJECT | {"jsonPath": ".a", "equals": "b", "name": "window"}]}, "rename"),
    ],
)
def test_a_mistake_is_named(config, says):
    with pytest.raises(ValidationError) as caught:
        Config.model_validate(config)
    assert says in explain(caught.value)


@pytest.mark.parametrize(
    ("test", "passes"),
    [
        ({"jsonPath": '{.status.conditions[?(@.type=="Ready")].status}', "equals": "True"}, True),
        ({"jsonPath": "status.count", "equals": 3}, True),
        ({"jsonPath": ".status.well", "equals": True}, True),
        ({"jsonPath": ".status.count", "notIn": [3]}, False),
        ({"jsonPath": ".status.mistyped", "notIn": ["bad"]}, False),
    ],
)
def test_a_field_is_compared_as_kubectl_prints_it(test, passes):
    status = {"conditions": [{"type": "Ready", "status": "True"}], "count": 3, "well": True}
    gate = Gate.model_validate(OBJECT | test)
    assert Gate.model_validate(gate.as_json()) == gate
    assert (
        why_objects_fail(gate, [{"metadata": {"name": "a"}, "status": status}]) is None
    ) == passes
    assert why_objects_fail(gate, []) == "there is no Pod"


def test_an_approval_is_for_one_operation_with_its_limits():
    claim = Claim(operation_id="a", victim=Victim(target="w-1", machine=Machine(node="w-1")))
    plans = [
        for_node(claim, AppliedLimits()).plan,
        for_node(claim, AppliedLimits(drain_timeout="1s")).plan,
        for_node(claim.but(operation_id="b"), AppliedLimits()).plan,
    ]
    assert len(set(plans)) == 3


@pytest.mark.parametrize(
    ("limits", "forces"),
    [
        ({"drainTimeout": "1s"}, True),
        ({"onDrainTimeout": "Force"}, True),
        ({"onDrainTimeout": None}, True),
        ({"drainTimeout": "1s", "onDrainTimeout": "Hold"}, False),
        ({"volumeDetachTimeout": "1s"}, False),
    ],
)
def test_only_a_grant_for_a_limit_that_forces_allows_force(limits, forces):
    assert (
        FORCE in for_control("id", "", "set_timeouts", SetTimeouts.read(limits)).allows
    ) == forces
