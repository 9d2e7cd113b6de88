"""Logging as one JSON object per line, with the cluster, node and workflow that it is about."""

import json
import logging
import os
import traceback
from datetime import UTC, datetime

from temporalio import activity, workflow

from offramp.model.kinds import WorkflowId


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        workflow_id = getattr(record, "temporal_workflow", {}).get("workflow_id")
        if workflow_id := workflow_id or (activity.in_activity() and activity.info().workflow_id):
            kind, cluster, name = WorkflowId.parse(workflow_id)
            line |= {"cluster": cluster, kind.target_prefix.rstrip("/") or "node": name}
            line["workflowId"] = workflow_id
        line |= {key: getattr(record, key) for key in ("cluster", "step") if hasattr(record, key)}
        if record.exc_info and record.exc_info[0]:
            # The error's text is left out, since it could quote a secret.
            line["error"] = record.exc_info[0].__name__
            line["stack"] = "".join(traceback.format_tb(record.exc_info[2]))
        return json.dumps(line, ensure_ascii=False)


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    level = logging.getLevelNamesMapping().get(os.environ.get("OFFRAMP_LOG_LEVEL", "").upper())
    for name in ("offramp", "activities", "worker", "temporalio.workflow"):
        logging.getLogger(name).setLevel(level or logging.INFO)
    workflow.logger.workflow_info_on_message = False
