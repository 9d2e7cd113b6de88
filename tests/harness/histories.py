"""With --record, keeps the histories and records that the lab tests pass through.

They become the frozen data of a release. See docs/development.md.
"""

import base64
import gzip
import json
import re
from pathlib import Path

from offramp.host.processes import whoami
from offramp.kube.records import KEY
from offramp.temporal.connection import configured, connect

FOLDER = None

_sequences = set()


async def keep(operation, name):
    """The operation's latest run, as far as it has got."""
    if FOLDER is None or _path(name).exists():
        return
    handle = (await connect(configured())).get_workflow_handle(operation.workflow_id)
    _write(name, await handle.fetch_history())


async def keep_all(world, test, since):
    """Every run that a test began, unless one with the same sequence of events is kept already."""
    if FOLDER is None:
        return
    query = f"StartTime >= '{since.isoformat()}'"
    runs = [run async for run in world.temporal.list_workflows(query)]
    for number, run in enumerate(sorted(runs, key=lambda run: run.start_time), 1):
        handle = world.temporal.get_workflow_handle(run.id, run_id=run.run_id)
        history = await handle.fetch_history()
        sequence = tuple(
            (event.event_type, event.activity_task_scheduled_event_attributes.activity_type.name)
            for event in history.events
        )
        if sequence not in _sequences:
            _sequences.add(sequence)
            name = re.sub(r"\W+|_", "-", test.removeprefix("test_"))[:60].strip("-")
            _write(f"{run.workflow_type.lower()}-{name}-{number}", history)
    _keep_records(world.referee.requests())


def _keep_records(requests):
    """Each record that sets a field which no kept record of its kind has set."""
    path = Path(FOLDER) / "records.json"
    records = json.loads(path.read_text()) if path.exists() else []
    seen = {field for each in records for field in _fields(each["record"], each["kind"])}
    for request in requests:
        metadata = (request.get("requestObject") or {}).get("metadata") or {}
        if text := (metadata.get("annotations") or {}).get(KEY):
            kind, record = metadata["labels"][KEY], json.loads(text.replace(whoami(), "operator"))
            if "xz" in record:  # It is compressed, and the others show the same fields.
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
        text = base64.b64decode(value).replace(whoami().encode(), b"operator")
        return base64.b64encode(text).decode()
    if key == "stackTrace":
        return ""
    if isinstance(value, str):
        return re.sub(r"\d+@\S+", "worker", value).replace(whoami(), "operator")
    return value
