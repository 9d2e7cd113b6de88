"""What a release stored must open on this code. See docs/development/README.md."""

import base64
import gzip
import json
from pathlib import Path
from typing import get_type_hints

import pytest
from pydantic.alias_generators import to_camel
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.runtime.definition import ACTIVITIES
from offramp.kube import records
from offramp.kube.records import Records
from offramp.model.earlier_releases import OLD_KEYS
from worker.cluster import WORKFLOWS
from workflows.batch.batch import BatchWorkflowState
from workflows.fleet.fleet import FleetState
from workflows.group.rollout import RolloutState
from workflows.node.addition import AdditionState
from workflows.node.maintenance_operation import MaintenanceOperationState
from workflows.node.operation import NodeOperationState
from workflows.runtime.state import OperationState

RELEASES = sorted(Path(__file__).with_name("histories").iterdir())
RECORDED = [path for release in RELEASES for path in sorted(release.glob("*.json.gz"))]
ACTIVITIES_OF_0_1 = """admit await-cluster-api await-hook-annotations await-join check-etcd-member
close-removal create-machine delete-machine delete-node destroy-machine detach-volumes drain
end-draining enrol give-up-on-join notify-blocked publish-events remove-etcd-member run-hook
select-victim steer-group take-turn transfer-leadership undo""".split()  # noqa: SIM905
STEPS_OF_0_1 = {
    "removal": """admit transfer-leadership pre-drain-hooks drain detach-volumes
        pre-terminate-hooks remove-etcd-member destroy-machine delete-node""",
    "addition": "create-machine join min-ready",
}

RENAMED = {old: to_camel(field) for field, old in OLD_KEYS.items()}


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def not_recorded(release, prefixes):
    names = [path.name for path in RECORDED if path.parent.name == release]
    return [each for each in prefixes if not any(name.startswith(each) for name in names)]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
async def test_every_recorded_history_replays(release):
    restrictions = SandboxRestrictions.default.with_passthrough_modules("offramp", "activities")
    replayer = Replayer(
        workflows=WORKFLOWS,
        data_converter=pydantic_data_converter,
        workflow_runner=SandboxedWorkflowRunner(restrictions),
    )
    paths = [path for path in RECORDED if path.parent == release]

    async def histories():
        for recorded in map(load, paths):
            yield WorkflowHistory.from_json(recorded["workflowId"], recorded["history"])

    async with replayer.workflow_replay_iterator(histories()) as results:
        failures = [result.replay_failure async for result in results]
    assert {p.name: str(f) for p, f in zip(paths, failures, strict=True) if f} == {}


def test_0_1_is_recorded_finished_and_paused_in_each_step():
    wanted = [
        f"{kind}-{how}{step}"
        for kind, steps in STEPS_OF_0_1.items()
        for step in steps.split()
        for how in ("", "paused-at-")
    ]
    wanted += [f"{kind}-succeeded" for kind in ("removal", "addition", "rollout")]
    assert not_recorded("0.1", wanted) == []


def test_0_2_is_recorded_finished_and_waiting_in_each_new_step():
    steps = "admit drain out-of-service pre-action-hooks act verify".split()  # noqa: SIM905
    wanted = [f"maintenance-{step}" for step in steps] + ["batch-select-nodes"]
    wanted += [f"{kind}-succeeded" for kind in ("removal", "rollout", "maintenance", "batch")]
    wanted += [f"maintenance-aborted-at-{step}" for step in ("drain", "act", "verify", "soak")]
    assert not_recorded("0.2", wanted) == []


def test_0_3_is_recorded_finished_and_waiting_in_each_new_kind():
    wanted = ["batch-incomplete", "maintenance-incomplete", "etcd-succeeded", "etcd-aborted"]
    wanted += [f"fleet-{each}" for each in ("only-child", "only-soak", "aborted")]
    assert not_recorded("0.3", wanted) == []


@pytest.mark.parametrize("kind", [each.__name__ for each in WORKFLOWS])
@pytest.mark.parametrize("event", ["CANCELED", "CONTINUED_AS_NEW", "SIGNALED"])
def test_each_kind_is_recorded_cancelled_continued_and_signalled(kind, event):
    histories = (load(p)["history"] for p in RECORDED if p.name.startswith(kind.lower()))
    types = {each["eventType"] for history in histories for each in history["events"]}
    assert f"EVENT_TYPE_WORKFLOW_EXECUTION_{event}" in types


def activity_payloads():
    """Each activity's name, "input" or "result", and the JSON."""
    for path in RECORDED:
        names = {}
        for event in load(path)["history"]["events"]:
            if scheduled := event.get("activityTaskScheduledEventAttributes"):
                names[event["eventId"]] = name = scheduled["activityType"]["name"]
                yield name, "input", scheduled["input"]["payloads"][0]["data"]
            elif completed := event.get("activityTaskCompletedEventAttributes"):
                name = names[completed["scheduledEventId"]]
                yield name, "result", completed["result"]["payloads"][0]["data"]


def lost(stored, read, path=""):
    """Where reading and writing again has dropped or changed something."""
    if isinstance(stored, dict) and isinstance(read, dict):
        now = {key: read.get(key, read.get(RENAMED.get(key), ...)) for key in stored}
        return [p for key in stored for p in lost(stored[key], now[key], f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [p for pair in zip(stored, read, strict=True) for p in lost(*pair, f"{path}[]")]
    return [path] * (stored != read)


def test_every_recorded_activity_input_and_result_is_read_whole():
    models = {}
    for step in ACTIVITIES:
        given, returned = get_type_hints(step.function).values()
        models |= {(step.name, "input"): given, (step.name, "result"): returned}
    seen = set()
    for name, side, data in set(activity_payloads()):
        text = base64.b64decode(data)
        read = models[name, side].model_validate_json(text).as_json()
        stored = json.loads(text)
        if name in ("destroy-machine", "delete-node", "check-drained"):
            stored.pop("successors", None)  # They share their input with the etcd activities.
        if (name, side) == ("select-nodes", "input"):
            for key in ("children", "progress"):  # Without 0.2's, it only reports once more.
                stored.pop(key, None)
        assert lost(stored, read) == [], (name, side)
        seen.add((name, side))
    assert {(name, side) for name in ACTIVITIES_OF_0_1 for side in ("input", "result")} <= seen


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_recorded_record_is_read_whole(release):
    stores = {each.kind: each for each in vars(records).values() if isinstance(each, Records)}
    recorded = json.loads((release / "records.json").read_text())
    for each in recorded:
        read = stores[each["kind"]].model.model_validate(each["record"]).as_json()
        assert lost(each["record"], read) == [], each["lease"]
    assert {each["kind"] for each in recorded} >= {"removal", "group", "lock"}


def test_every_state_that_was_handed_to_a_next_run_is_read_whole():
    models = {"Removal": NodeOperationState, "Addition": AdditionState, "Rollout": RolloutState}
    models |= {"Maintenance": MaintenanceOperationState, "Batch": BatchWorkflowState}
    models |= {"Backup": OperationState, "Fleet": FleetState}
    seen = set()
    for path in RECORDED:
        started = load(path)["history"]["events"][0]["workflowExecutionStartedEventAttributes"]
        kind, (request,) = started["workflowType"]["name"], started["input"]["payloads"]
        if state := json.loads(base64.b64decode(request["data"]))["carried"]:
            state.pop("cancelSeen", None)  # In 0.1, it made the next run ignore a new cancel.
            assert lost(state, models[kind].model_validate(state).as_json()) == [], path.name
            seen.add(kind)
    assert seen == set(models)
