"""With --record, keeps the histories and records that the lab tests pass through.

They become the frozen data of a release. See docs/development/README.md.
"""

import base64
import gzip
import json
import re
import socket
import tempfile
from itertools import pairwise
from pathlib import Path

from temporalio.api.enums.v1 import EventType

from offramp.kube.records import KEY
from offramp.local.processes import whoami
from offramp.temporal.connection import configured, connect
from worker.cluster import WORKFLOWS

FOLDER = None

# A test may run a workflow of its own, which no release has to replay.
_TYPES = {workflow.__name__ for workflow in WORKFLOWS}
# Nearly every activity and command comes with these events, so they tell no runs apart.
_ROUTINE = re.compile("WORKFLOW_TASK|ACTIVITY_TASK_(STARTED|COMPLETED)|UPSERT|PROPERTIES")
_kept_pairs = set()


async def keep(operation, name):
    """The operation's latest run, as far as it has got."""
    if FOLDER is None or _path(name).exists():
        return
    handle = (await connect(configured())).get_workflow_handle(operation.workflow_id)
    _write(name, await handle.fetch_history())


async def keep_all(world, test, since):
    """Every run that a test began, if it does something that no kept run does."""
    if FOLDER is None:
        return
    query = f"StartTime >= '{since.isoformat()}'"
    runs = [run async for run in world.temporal.list_workflows(query)]
    runs = [run for run in runs if run.workflow_type in _TYPES]
    for number, run in enumerate(sorted(runs, key=lambda run: run.start_time), 1):
        handle = world.temporal.get_workflow_handle(run.id, run_id=run.run_id)
        history = await handle.fetch_history()
        if new := _pairs(run.workflow_type, history) - _kept_pairs:
            _kept_pairs.update(new)
            name = re.sub(r"\W+|_", "-", test.removeprefix("test_"))[:60].strip("-")
            _write(f"{run.workflow_type.lower()}-{name}-{number}", history)
    _keep_records(world.referee.requests())


def _pairs(workflow_type, history):
    """Which event follows which in the run, with the names of activities and signals."""
    events = [
        (
            event.event_type,
            event.activity_task_scheduled_event_attributes.activity_type.name,
            event.workflow_execution_signaled_event_attributes.signal_name,
        )
        for event in history.events
        if not _ROUTINE.search(EventType.Name(event.event_type))
    ]
    return {(workflow_type, *pair) for pair in pairwise(events)}


def _keep_records(requests):
    """Each record that sets a field which no kept record of its kind has set."""
    path = Path(FOLDER) / "records.json"
    records = json.loads(path.read_text()) if path.exists() else []
    seen = {field for each in records for field in _fields(each["record"], each["kind"])}
    for request in requests:
        metadata = (request.get("requestObject") or {}).get("metadata") or {}
        if text := (metadata.get("annotations") or {}).get(KEY):
            kind, record = metadata["labels"][KEY], json.loads(_without_this_machine(text))
            if "xz" in record:  # It is compressed, and the others show the same fields.
                continue
            if "later" in record:  # A test has added this key, as a later release might.
                continue
            if new := set(_fields(record, kind)) - seen:
                seen |= new
                records.append({"kind": kind, "lease": metadata["name"], "record": record})
    path.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")


def _fields(value, path):
    if not isinstance(value, dict):
        yield from [path] * bool(value)
        return
    by_name = path.endswith(
        (".fleet", ".leaving", ".joining", ".rebooting", ".pending", ".running")
    )
    by_name |= path.endswith((".approved", ".waived", ".hostWork"))
    for key, each in value.items():
        yield from _fields(each, f"{path}.{'*' if by_name else key}")


def _path(name):
    return Path(FOLDER) / f"{name}.json.gz"


def _write(name, history):
    content = {"workflowId": history.workflow_id, "history": json.loads(history.to_json())}
    _path(name).parent.mkdir(parents=True, exist_ok=True)
    _path(name).write_bytes(gzip.compress(json.dumps(_anonymous(content)).encode(), mtime=0))


def _anonymous(value, key=""):
    if isinstance(value, dict):
        return {name: _anonymous(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_anonymous(each) for each in value]
    if key == "data":
        text = _without_this_machine(base64.b64decode(value).decode())
        return base64.b64encode(text.encode()).decode()
    if key == "stackTrace":
        return ""
    if isinstance(value, str):
        return _without_this_machine(re.sub(r"\d+@\S+", "worker", value))
    return value


def _without_this_machine(text):
    """Replaces the user, the tests' temporary files and the host's name."""
    text = text.replace(whoami(), "operator")
    text = re.sub(rf'{re.escape(tempfile.gettempdir())}/pytest-[^\s";]*', "a-file", text)
    host = re.escape(socket.gethostname())
    return re.sub(rf'(?<= on ){host}\b|(?<=["@]){host}(?=/)', "a-host", text)
