import time
from datetime import UTC, datetime, timedelta

import pytest

from offramp.cli.render_events import ProgressLog
from offramp.cli.render_status import describe_all, describe_status
from offramp.model.blocker import Blocker
from offramp.model.status import Note, Override, Status

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def status(**fields):
    given = {"kind": "maintenance", "cluster": "c", "target": "n", "step": "soak", "summary": "s"}
    return Status(workflow_id="w", started_at=NOW, **given | fields)


@pytest.fixture
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def test_the_list_says_who_holds_a_node_out_and_why():
    held = Blocker(kind="out-of-service", name="out-of-service", message="m")
    listed = describe_all([status(summary="Drain n: bay 3", by="ops", blockers=[held])])
    assert "Drain n: bay 3, by ops" in listed
    for claimed in (True, False):
        listed = describe_all([status(by="ops", by_claimed=claimed, blockers=[held])])
        assert ("by ops (claimed)" in listed) == claimed


@pytest.mark.parametrize(("state", "step"), [("succeeded", "-"), ("failed", "soak")])
def test_the_list_shows_no_step_once_every_step_is_done(state, step):
    assert describe_all([status(state=state)]).splitlines()[1].split()[3] == step


@pytest.mark.parametrize(
    ("what", "label"),
    [("return", "Signal"), ("pause", "Signal"), ("return without proof", "Override")],
)
def test_only_what_changes_the_rules_is_called_an_override(what, label):
    page = describe_status(status(overrides=[Override(at=NOW, what=what, by="ops")]))
    assert page.splitlines()[-1].split()[0] == label


@pytest.mark.parametrize(
    ("opening", "repeated"), [("00:00 UTC", False), ("09:00 Asia/Tokyo", True)]
)
def test_an_opening_is_repeated_only_in_another_time_zone(in_utc, opening, repeated):
    closed = Blocker(kind="window", name="window", message=f"it opens at {opening}", until=NOW)
    assert ("Thu 00:00 UTC here" in describe_status(status(blockers=[closed]))) == repeated


def test_a_log_never_goes_back_in_time(in_utc):
    log = ProgressLog()
    log.new_lines(status(notes=[Note(at=NOW + timedelta(seconds=9), step="admit", text="t")]))
    gate = Blocker(kind="gate", name="g", message="closed", since=NOW)
    (line,) = log.new_lines(status(blockers=[gate]))
    assert line.startswith("2026-01-01 00:00:09 n")
