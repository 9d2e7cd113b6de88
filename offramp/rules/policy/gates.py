"""Whether a gate passes, given the objects or the series that were read for it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from offramp.model.backup import BackupInfo
from offramp.model.base import Json
from offramp.model.policy import Gate, field_text
from offramp.model.wording import join_some, one_line


def why_objects_fail(gate: Gate, objects: Sequence[Json]) -> str | None:
    """A missing object or field is no pass, since a typing mistake would look the same."""
    import jsonpath  # It is slow to import, and most clusters have no such gate.

    assert gate.objects is not None and gate.json_path is not None
    kind, field = gate.objects.kind, gate.json_path[1:]
    if not objects:
        return f"there is no {kind} {gate.objects.name or gate.objects.selector}".strip()
    for each in objects:
        name = f"{kind} {each['metadata']['name']}"
        values = [str(field_text(value)) for value in jsonpath.findall(gate.json_path, each)]
        if not values:
            return f"{name} has no {field}"
        for value in values:
            if value in gate.not_in or gate.equals not in (None, value):
                wanted = "" if gate.equals is None else f", not {gate.equals}"
                return f"{field} of {name} is {one_line(value, 80)}{wanted}"
    return None


def why_series_fail(series: Sequence[Json]) -> str | None:
    if not series:
        return None
    labels = [each.get("metric", {}) for each in series]
    names = {one_line(each.get("alertname") or each.get("__name__", ""), 60) for each in labels}
    return f"its query returns {join_some(names - {''}) or 'a result'}"


def why_backup_is_too_old(last: BackupInfo | None, limit: timedelta, now: datetime) -> str | None:
    if last is None:
        return "etcd has no backup; take one with offramp etcd backup"
    if now - last.taken_at > limit:
        return f"the last backup of etcd is from {last.taken_at:%F %H:%M} UTC"
    return None
