"""Under `authorization: Cluster`, whether the cluster shows that an operation is wanted."""

from activities.runtime.grants import HOW_TO_GRANT, why_grant_is_not_used
from offramp.cluster.cluster import Cluster
from offramp.kube.grants import read_grant, record_use
from offramp.kube.nodes import read_node
from offramp.kube.records import ADDITION_RECORDS, BATCH_RECORDS, GROUP_RECORDS, NODE_CLAIMS, TURNS
from offramp.model.base import Json, Request
from offramp.model.errors import Refused, RetryableError
from offramp.model.grant import FROM_PARENT, START, content_digest
from offramp.model.maintenance import MaintenanceRequest
from offramp.model.node import NodeRequest, RemovalRequest
from offramp.rules.batch.children import child_request


async def require_start(cluster: Cluster, request: Request, run: str) -> bool:
    """Returns True if the request's `by` can be believed."""
    if not cluster.config.needs_grants:
        return False
    if isinstance(request, NodeRequest) and await _is_wanted_by_its_owner(cluster, request):
        return True
    content, by = request.content(), request.requester
    if request.grant == FROM_PARENT and await _is_a_fleets_turn(cluster, content, run):
        return True
    if why := await why_grant_is_not_used(cluster, request.grant, START, content, by, run, START):
        raise Refused(f"it was not started: {why}", HOW_TO_GRANT)
    return True


async def _is_wanted_by_its_owner(cluster: Cluster, request: NodeRequest) -> bool:
    kube = cluster.kube
    if isinstance(request, MaintenanceRequest) and request.batch:
        batch, uid = await BATCH_RECORDS.read(kube, request.batch.name), request.batch.node_uid
        if batch is None or uid not in batch.value.running or uid in batch.value.done:
            return False
        # The activities that act on its limits and overrides check those against the grants.
        wanted = child_request(
            cluster.name, batch.value, uid, request.limits, request.chosen_because
        )
        return (
            wanted.but(forced_pods=request.forced_pods, waived=request.waived).content()
            == request.content()
        )
    if isinstance(request, RemovalRequest) and (
        own := await ADDITION_RECORDS.read(kube, request.target)
    ):
        claim, joining = await NODE_CLAIMS.read(kube, request.target), own.value.joining
        if joining.failed and claim and claim.value.operation_id == joining.request.operation_id:
            return True
    if request.group and (group := await GROUP_RECORDS.read(kube, request.group)):
        if entry := group.value.children().get(request.workflow_id):
            return not entry.interrupted and entry.request.content() == request.content()
        # The rollback of a failed join finds its claim already written.
        claim = await NODE_CLAIMS.read(kube, request.target)
        failed = [each.request.operation_id for each in group.value.joining.values() if each.failed]
        return claim is not None and claim.value.operation_id in failed
    if isinstance(request, RemovalRequest) and request.owner_uid and cluster.management:
        node = await read_node(kube, request.target)
        return any(
            (machine.uid, machine.node) == (request.owner_uid, request.target)
            and (machine.deletion_timestamp or (node and node.deletion_timestamp))
            for machine in await cluster.management.machines(cluster.management.fresh)
        )
    return False


async def _is_a_fleets_turn(cluster: Cluster, content: Json, run: str) -> bool:
    """The run then has what the fleet's grant allows, and no other run can use the record."""
    kube, wanted = cluster.kube, content_digest(START, content)
    for turn in await TURNS.readable(kube):
        if turn.request == wanted and (stored := await TURNS.read(kube, turn.fleet)):
            if stored.value.run not in ("", run) or stored.value.request != wanted:
                return False
            grant = await read_grant(kube, turn.grant, START)
            is_ours = await TURNS.write(kube, turn.fleet, turn.but(run=run), stored)
            if grant and not (is_ours and await record_use(kube, grant, run, START)):
                raise RetryableError("the fleet's grant has just changed")
            return grant is not None
    return False
