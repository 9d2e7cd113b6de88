"""Reading afresh what the check before a disruption needs to know of one node."""

from datetime import timedelta

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError, WorkflowQueryRejectedError
from temporalio.common import QueryRejectCondition
from temporalio.service import RPCError, RPCStatusCode

from activities.runtime.runs import latest_run
from offramp.cluster.cluster import Cluster
from offramp.cluster.due import why_called_off
from offramp.kube.groups import read_groups
from offramp.kube.nodes import read_node
from offramp.kube.records import BATCH_RECORDS, GROUP_RECORDS
from offramp.model.batch import BatchRecord
from offramp.model.claim import Claim, Permit
from offramp.model.kinds import BATCH, ROLLOUT, WorkflowId
from offramp.model.names import shortened
from offramp.model.status import State
from offramp.rules.disruption.exemptions import with_member_seen
from offramp.rules.disruption.situation import ParentWord, Situation
from offramp.temporal.operations import TemporalError

PARENT_WORD = "parent_word"
_QUERY_TIMEOUT = timedelta(seconds=4)


async def read_situation(cluster: Cluster, claim: Claim) -> Situation:
    """The claim that it gives has its permit brought up to date, but not yet stored."""
    kube, config, victim = cluster.kube, cluster.config, claim.victim
    node, member, batch, group, record = await read_node(kube, victim.name), None, None, None, None
    if claim.batch and (stored := await BATCH_RECORDS.read(kube, claim.batch.name)):
        batch = stored.value
        batch.stopped = batch.stopped or await why_called_off(cluster, batch.spec) or ""
    if victim.group:
        group = (await read_groups(kube)).get(victim.group)
        record = found.value if (found := await GROUP_RECORDS.read(kube, victim.group)) else None
    if victim.member_id:
        topology = await cluster.with_etcd(await cluster.shared_topology(), victim)
        if topology.etcd_error and claim.is_repair:  # It would seem to have recovered.
            raise topology.etcd_error
        member = topology.member(victim.member_id)
    now = kube.now()
    if claim.permit is None:  # An earlier release may have set `any_time` for a passing failure.
        permit = Permit(asked_at=now, is_given=not claim.awaits_permission)
        claim = claim.but(permit=permit, any_time=False)
    assert claim.permit is not None
    claim = claim.but(permit=with_member_seen(claim.permit, member, now))
    node = node if node and node.uid == victim.node_uid else None
    return Situation(now, config, claim, node, member, batch, group, record)


async def ask_parent(cluster: Cluster, claim: Claim) -> ParentWord:
    """A query is answered only after every signal that Temporal has stored, unlike a record."""
    if claim.batch:
        workflow_id = BATCH.workflow_id(cluster.name, claim.batch.name)
    elif claim.chosen_by_group:
        workflow_id = ROLLOUT.workflow_id(cluster.name, claim.chosen_by_group)
    else:
        return ParentWord.GO
    client = activity.client()
    try:
        word = await client.get_workflow_handle(shortened(workflow_id)).query(
            PARENT_WORD, reject_condition=QueryRejectCondition.NOT_OPEN, rpc_timeout=_QUERY_TIMEOUT
        )
    except WorkflowQueryRejectedError:  # A node's operation outlives its parent.
        return ParentWord.GO
    except (RPCError, WorkflowQueryFailedError) as error:
        if isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND:
            return ParentWord.GO
        target = WorkflowId.parse(workflow_id).target
        raise TemporalError(f"{target} does not say whether it is paused") from None
    return ParentWord(word)


async def is_active(cluster: Cluster, batch: BatchRecord) -> bool:
    """A run that this Temporal server does not know may be open on another."""
    run = await latest_run(BATCH.workflow_id(cluster.name, batch.name))
    if run is None or run.first != batch.run:
        return True
    return run.open and run.status.state is not State.PAUSED
