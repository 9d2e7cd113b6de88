"""Kubernetes Events, so that `kubectl describe` shows the same progress as `offramp status`."""

import logging
import time

from offramp.kube.api import Kube
from offramp.kube.resources import EVENTS, GROUPS
from offramp.model.errors import OfframpError
from offramp.model.status import InvolvedObject


async def publish_event(
    kube: Kube, subject: InvolvedObject, reason: str, message: str, warning: bool
) -> None:
    """Failures are only logged, because a lost Event must not block an operation."""
    now = kube.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    api = "v1" if subject.kind in ("Node", "Namespace") else GROUPS.api
    event = {
        "metadata": {"name": f"{subject.name[:200]}.{time.time_ns():x}", "namespace": "default"},
        "involvedObject": {"apiVersion": api, **subject.as_json()},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "offramp"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await kube.create(EVENTS, event)
    except OfframpError as error:
        logging.getLogger(__name__).debug("an Event was not recorded: %s", error)
