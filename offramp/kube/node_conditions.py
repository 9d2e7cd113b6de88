"""Writing a Node's conditions. Those of other writers are left alone."""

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
    """Those that Offramp wrote before, and that `messages` lacks, are removed.

    Server-side apply would take the whole list away, Ready too, if no other manager owned it.
    """
    if (raw := await kube.get(NODES, name)) is None:
        return
    found = {each["type"]: each for each in raw.get("status", {}).get("conditions") or ()}
    own = {kind for kind, each in found.items() if each.get("reason") == OWN_REASON}
    changes: list[Json] = [{"type": kind, "$patch": "delete"} for kind in own - messages.keys()]
    changes += [
        {
            "type": kind,
            "status": "True",
            "reason": OWN_REASON,
            "message": message,
            "lastTransitionTime": since[kind].strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        for kind, message in messages.items()
        if found.get(kind, {}).get("status") != "True"
    ]
    patch = {"metadata": {"uid": raw["metadata"]["uid"]}, "status": {"conditions": changes}}
    path, kind = NODES.path(name, subresource="status"), "application/strategic-merge-patch+json"
    try:
        if changes:
            await kube.request("PATCH", path, patch, kind=kind, brief=True)
    except ApiError as error:
        if not error.absent:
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
