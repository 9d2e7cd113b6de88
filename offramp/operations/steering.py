"""The controls for which a command must first find the operation."""

from offramp.cluster.forcing import batches_that_can_skip
from offramp.kube.records import NODE_CLAIMS
from offramp.model.controls import Skip, checked
from offramp.model.errors import BadInput
from offramp.model.names import Target, shortened
from offramp.model.status import Status
from offramp.operations.connections import Connections
from offramp.temporal.handle import Operation
from offramp.temporal.operations import describe


async def skip_node(connections: Connections, node: str, reason: str) -> Status:
    (target := Target.parse(node)).must_be_a_machine()
    checked(Skip, {"node": target.name, "reason": reason})
    cluster, session = await connections.cluster(), await connections.session()
    names = (
        await batches_that_can_skip(cluster, target.name)
        if session.may_have_open_operations
        else []
    )
    ids = [shortened(Target.parse(each).workflow_id(cluster.name)) for each in names]
    runs = [await describe(await session.client(), each) for each in ids]
    if batches := [Operation(session, run.id) for run in runs if run and run.close_time is None]:
        statuses = [await each.skip(target.name, reason) for each in batches]
        return statuses[0]
    remedy = f"To leave it out of a new one, pass --exclude {target.name}."
    if claim := await NODE_CLAIMS.read(cluster.kube, target.name):
        remedy = f"To call off its own operation: offramp abort {target.name}"
        remedy = remedy if claim.value.run else f"To put it back: offramp return {target.name}"
    raise BadInput(f"no running batch has {target.name} to do", remedy)
