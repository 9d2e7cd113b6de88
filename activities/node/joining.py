"""Where a join is recorded: in its group's record, or for `offramp add` in one of its own."""

from activities.node.claim import require_group
from activities.runtime import ActivityResult
from offramp.cluster.cluster import Cluster
from offramp.kube.records import ADDITION_RECORDS, GROUP_RECORDS
from offramp.model.base import Json
from offramp.model.errors import Superseded
from offramp.model.rollout import AdditionRecord, AdditionRequest, GroupRecord, Joining


async def update_joining(cluster: Cluster, request: AdditionRequest, **changes: object) -> Joining:
    name = request.machine.node
    if not request.group:
        return await _update_own(cluster, request, changes)

    def change(record: GroupRecord | None) -> GroupRecord:
        if record is None or name not in record.joining:
            raise Superseded(f"group {request.group} is no longer waiting for {name}")
        if record.joining[name].request.content() != request.content():
            raise Superseded(f"group {request.group} has asked for another machine named {name}")
        record.joining[name] = record.joining[name].but(**changes)
        return record

    if stored := await GROUP_RECORDS.read(cluster.kube, request.group):
        await require_group(cluster, stored.value)
    return (await GROUP_RECORDS.update(cluster.kube, request.group, change)).joining[name]


async def _update_own(cluster: Cluster, request: AdditionRequest, changes: Json) -> Joining:
    def change(record: AdditionRecord | None) -> AdditionRecord:
        if record is None or record.joining.request.content() != request.content():
            raise Superseded(f"this run no longer adds {request.machine.node}")
        return record.but(joining=record.joining.but(**changes))

    return (await ADDITION_RECORDS.update(cluster.kube, request.machine.node, change)).joining


async def close_own_addition(
    cluster: Cluster, request: AdditionRequest, run: str
) -> ActivityResult:
    await cluster.control_plane_lock.release(run)
    stored = await ADDITION_RECORDS.read(cluster.kube, name := request.machine.node)
    if stored is None or stored.value.run != run:
        return ActivityResult(done=True)
    return ActivityResult(done=await ADDITION_RECORDS.delete(cluster.kube, name, stored))
