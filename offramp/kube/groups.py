"""Reading and writing groups. A spec is in the NodeGroup object, if any, or else in a Lease."""

from collections.abc import Iterable

from pydantic import ValidationError

from offramp.kube.api import Kube
from offramp.kube.records import GROUP_RECORDS
from offramp.kube.resources import GROUPS, LEASES, SYSTEM
from offramp.kube.watch import Scope
from offramp.model.base import Json, explain
from offramp.model.errors import BadInput
from offramp.model.group import GroupSpec, GroupStatus, NodeGroup
from offramp.model.names import FINALIZER
from offramp.model.rollout import GroupRecord
from offramp.rules.objects.conditions import with_transition_times


def _parse_object(raw: Json) -> NodeGroup:
    meta = raw["metadata"]
    group = NodeGroup(
        name=meta["name"],
        uid=meta["uid"],
        generation=meta.get("generation", 0),
        deleting="deletionTimestamp" in meta,
        held=FINALIZER in meta.get("finalizers", ()),
    )
    try:
        return group.but(spec=GroupSpec.model_validate(raw.get("spec")))
    except ValidationError as error:
        return group.but(fault=f"spec.{explain(error)}")


def _parse_record(raw: Json) -> NodeGroup:
    """An unreadable record gives a group with no spec, so it blocks only that group's rollout."""
    stored = GROUP_RECORDS.scope.read(raw)
    if isinstance(stored, str):
        return NodeGroup(name=stored)
    return NodeGroup(name=stored.value.name, spec=stored.value.spec)


ALL_GROUPS = Scope(GROUPS, _parse_object)
RECORDED_GROUPS = Scope(LEASES, _parse_record, SYSTEM, labels=GROUP_RECORDS.scope.labels)


def declared(objects: Iterable[NodeGroup], recorded: Iterable[NodeGroup]) -> dict[str, NodeGroup]:
    return {group.name: group for group in recorded if group.spec} | {g.name: g for g in objects}


async def read_groups(kube: Kube) -> dict[str, NodeGroup]:
    return declared(await ALL_GROUPS.fetch(kube), await RECORDED_GROUPS.fetch(kube))


async def save_spec(kube: Kube, group: NodeGroup, spec: GroupSpec) -> None:
    """Replaces the spec wherever it is stored. Raises if it has changed since it was read."""
    edited = BadInput(f"group {group.name} was edited meanwhile", "Try again.")

    def change_record(record: GroupRecord | None) -> GroupRecord:
        if record is None or record.spec != group.spec:
            raise edited
        return record.but(spec=spec)

    def change_object(raw: Json) -> Json:
        if raw["metadata"]["generation"] != group.generation:
            raise edited
        before = group.spec.as_json() if group.spec else raw["spec"]
        return {"spec": _merge_patch(before, spec.as_json())}

    if group.uid:
        await kube.edit(GROUPS, group.name, group.uid, change_object)
        await kube.edit(GROUPS, group.name, group.uid, _disown_spec)
    else:
        await GROUP_RECORDS.update(kube, group.name, change_record)


def _disown_spec(raw: Json) -> Json | None:
    """A field that Offramp owned would make the next server-side apply of the group conflict."""
    owners = raw["metadata"].get("managedFields", [])
    others = [
        each
        for each in owners
        if (each["manager"], each["operation"], each.get("subresource"))
        != ("offramp", "Update", None)
    ]
    return {"metadata": {"managedFields": others}} if others and others != owners else None


def _merge_patch(before: Json, after: Json) -> Json:
    """Contains only the changes, so that other fields stay as their author wrote them."""
    patch: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if (old := before.get(key)) != value:
            patch[key] = value
            if isinstance(old, dict) and isinstance(value, dict):
                patch[key] = _merge_patch(old, value)
    return patch


async def write_status(kube: Kube, group: NodeGroup, status: GroupStatus) -> None:
    raw = await kube.get(GROUPS, group.name)
    if raw is None or raw["metadata"]["uid"] != group.uid:
        return
    old = GroupStatus.model_validate(raw.get("status", {}))
    conditions = with_transition_times(status.conditions, old.conditions)
    if (status := status.but(conditions=conditions)) != old:
        await kube.patch(GROUPS, group.name, {"status": status.as_json()}, subresource="status")
