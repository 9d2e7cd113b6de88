"""What an edit, a refusal and the end of a run do to the nodes that a policy has due."""

import pytest

from offramp.model.batch import BatchRecord, BatchSpec, PolicyRef, SharedWork
from offramp.model.maintenance import Work
from offramp.model.maintenance_policy import MaintenancePolicy, PolicySpec
from offramp.rules.objects.due import next_nodes, note_results, record_for
from tests.rules.clusters import NOW

MONTHLY = {"schedule": "0 0 1 * *", "timeZone": "UTC"}
NAMES = {"1": "w-1", "2": "w-2"}


def policy(**changes):
    spec = PolicySpec.model_validate({"action": "patch", "when": MONTHLY} | changes)
    return MaintenancePolicy(name="p", uid="p", spec=spec)


def both_due():
    return record_for(policy(), None).but(due={"w-1": 1, "w-2": 2})


def batch(lead, shared=(), **results):
    spec = BatchSpec(work=Work(action="patch"), policy=lead, shared=list(shared))
    return BatchRecord(name="b", spec=spec, started_at=NOW, **results)


@pytest.mark.parametrize(
    ("edit", "due"),
    [
        ({"selector": {"matchLabels": {"pool": "a"}}}, ["w-2"]),
        ({"when": MONTHLY | {"timeZone": "Europe/Zurich"}}, ["w-2"]),
        ({"action": "reboot"}, []),
        ({"when": {"rebootNeeded": True}}, []),
    ],
)
def test_an_edit_in_mid_run_keeps_the_rest_due_if_the_scheduled_work_is_the_same(edit, due):
    record = record_for(policy(**edit), both_due())
    note_results(record, batch(policy().ref, done=["1"]), None, NAMES, (), NOW)
    assert list(record.due) == due


def test_shared_work_stays_due_on_a_node_that_did_not_need_the_batchs_own():
    shared = SharedWork(policy=policy().ref, work=Work(action="patch"), nodes=["w-1", "w-2"])
    ended = batch(PolicyRef(name="q", uid="q", key=""), [shared], done=["1"], skipped=["2"])
    note_results(record := both_due(), ended, None, NAMES, (), NOW)
    assert list(record.due) == ["w-2"]


@pytest.mark.parametrize(("refused", "names"), [((), ["w-1"]), (["w-1"], ["w-1", "cp-1"])])
def test_a_worker_that_is_refused_does_not_starve_the_control_plane(refused, names):
    record = both_due().but(due={"w-1": 1, "cp-1": 2})
    assert next_nodes(policy().spec, record, ["cp-1"], (), NOW, refused) == names
