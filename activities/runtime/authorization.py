"""The check before every activity under `authorization: Cluster`.

Whoever can signal a workflow can also pose as its worker, and schedule any activity with any
input. So the input is compared with what the cluster holds, and the workflow is not believed.
"""

from enum import IntEnum

from temporalio import activity

from activities.runtime.grants import allowed_to
from activities.runtime.messages import ActivityInput, VictimInput
from offramp.cluster.cluster import Cluster
from offramp.kube.records import BATCH_RECORDS, NODE_CLAIMS
from offramp.model.claim import Claim
from offramp.model.errors import RetryableError


class After(IntEnum):
    """How far the claim must have got, before an activity may act on its node."""

    CLAIM = 0
    PERMISSION = 1
    DRAIN = 2
    DRAIN_FOR_REMOVAL = 3


class NotGranted(RetryableError):
    kind = "grant"
    subject = "grant"

    def __init__(self, what: str) -> None:
        remedy = "If you want that, give it again with the offramp command. Otherwise, abort."
        super().__init__(f"nothing in the cluster allows this operation to {what}", remedy)


async def require_authorization(cluster: Cluster, params: ActivityInput, after: After) -> None:
    runs, overrides = {params.envelope.run}, params.overrides()
    if isinstance(params, VictimInput):
        stored = await NODE_CLAIMS.read(cluster.kube, params.victim.target)
        if stored is None or stored.value.run != params.envelope.run:
            return  # Each effect needs the claim, and its activity says why it has none.
        _compare(stored.value, params, after)
        state = stored.value.maintenance
        if (
            state
            and state.batch
            and (batch := await BATCH_RECORDS.read(cluster.kube, state.batch.name))
        ):
            runs.add(batch.value.run)
    if overrides and (missing := overrides - await allowed_to(cluster, runs)):
        raise NotGranted(min(missing))


def _compare(claim: Claim, params: VictimInput, after: After) -> None:
    victim = params.victim
    if claim.is_maintenance:  # Its Node may have registered again.
        victim = victim.but(node_uid=claim.victim.node_uid)
    if victim != claim.victim:
        raise NotGranted(f"act on another machine than {claim.victim.name}")
    state = claim.maintenance if claim.is_maintenance else None
    if (
        (after >= After.PERMISSION and claim.awaits_permission)
        or (after >= After.DRAIN and not claim.drained and (state is None or state.work.drains))
        or (after >= After.DRAIN_FOR_REMOVAL and claim.is_maintenance)
    ):
        raise NotGranted(f"run {activity.info().activity_type} now")
