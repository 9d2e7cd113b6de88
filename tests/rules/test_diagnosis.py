"""What is said of an API server that does not answer, and of work that takes too long."""

from datetime import UTC, datetime, timedelta

import pytest

from offramp.model.maintenance import HostWork
from offramp.rules.diagnosis import HostHealth, why_api_is_down
from offramp.rules.node.host_work import AwaitedWork

NOW = datetime(2026, 1, 1, tzinfo=UTC)
WELL, SILENT = HostHealth(True, "", True, True), HostHealth(False, "its host does not answer ssh")
BAD_FLAG = HostHealth(True, "its API server does not run, and last said: unknown flag", True)


@pytest.mark.parametrize(
    ("hosts", "cause"),
    [
        ([WELL, WELL, SILENT], None),
        ([SILENT] * 3, None),  # It may be the network, after all.
        ([], None),
        (
            [WELL, SILENT, HostHealth(True)],
            "etcd has lost quorum, as it runs on 1 of 3 machines "
            "(cp-1: its host does not answer ssh; cp-2: etcd does not run)",
        ),
        ([BAD_FLAG], f"no API server runs (cp-0: {BAD_FLAG.fault})"),
    ],
)
def test_the_hosts_show_why_the_api_is_down(hosts, cause):
    found = why_api_is_down({f"cp-{n}": each for n, each in enumerate(hosts)}, True)
    assert (found and found[0]) == cause


@pytest.mark.parametrize(
    ("minutes", "failed", "kind", "needs", "remedy"),
    [
        (1, False, "host-work", "time", ""),
        (1, True, "action", "attention", "offramp skip n"),
        (16, False, "overdue", "decision", "offramp logs n"),
        (16, True, "overdue", "decision", "offramp skip n"),
    ],
)
def test_work_becomes_overdue_even_while_it_is_tried_again(minutes, failed, kind, needs, remedy):
    awaited = AwaitedWork("n", "reboot", "the reboot", timedelta(minutes=15), in_batch=True)
    work = HostWork(started_at=NOW, failed=failed, result="it failed")
    (blocker,) = awaited.blockers(work, "running", NOW + timedelta(minutes=minutes))
    assert (blocker.kind, blocker.needs) == (kind, needs)
    assert remedy in blocker.remedy and blocker.remedy.count("offramp ") == bool(remedy)
