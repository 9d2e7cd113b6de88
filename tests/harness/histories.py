"""Keeps the histories that the lab tests pass through, when pytest is given --record."""

import base64
import gzip
import json
import re
from pathlib import Path

from offramp.host.processes import whoami
from offramp.temporal.connection import configured, connect

FOLDER = None


async def keep(operation, name):
    if FOLDER is None or (path := Path(FOLDER) / f"{name}.json.gz").exists():
        return
    handle = (await connect(configured())).get_workflow_handle(operation.workflow_id)
    history = {
        "workflowId": operation.workflow_id,
        "history": json.loads((await handle.fetch_history()).to_json()),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(_anonymous(history)).encode(), mtime=0))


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
