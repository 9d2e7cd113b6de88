"""Writing a Node's conditions. Server-side apply leaves other writers' conditions alone."""

from collections.abc import Mapping
from datetime import datetime

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import NODES
from offramp.kube.watch import Scope
from offramp.model.base import Json
from offramp.model.names import OWN_REASON


async def apply_conditions(
    kube: Kube, name: str, messages: Mapping[str, str], since: Mapping[str, datetime]
) -> None:
    """Those that Offramp wrote before, and that `messages` lacks, are removed."""
    conditions = [
        {
            "type": kind,
            "status": "True",
            "reason": OWN_REASON,
            "message": message,
            "lastTransitionTime": since[kind].strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        for kind, message in messages.items()
    ]
    body = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "status": {"conditions": conditions} if conditions else {},
    }
    query, path = {"fieldManager": "offramp-conditions"}, NODES.path(name, subresource="status")
    try:
        await kube.request("PATCH", path, body, query, "application/apply-patch+yaml", brief=True)
    except ApiError as error:
        if error.status not in (404, 409):
            raise


def _own(raw: Json) -> tuple[str, dict[str, datetime]]:
    conditions = raw.get("status", {}).get("conditions") or ()
    own = (each for each in conditions if each.get("reason") == OWN_REASON)
    return raw["metadata"]["name"], {
        c["type"]: parse.timestamp(c.get("lastTransitionTime")) for c in own
    }


async def own_conditions(kube: Kube) -> dict[str, dict[str, datetime]]:
    """Returns since when each of Offramp's conditions has held, by the Node's name."""
    return {name: found for name, found in await Scope(NODES, _own).fetch(kube) if found}
