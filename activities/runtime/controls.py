"""Checking a control's grant, before its workflow applies it."""

from activities.runtime.definition import define_activity
from activities.runtime.grants import why_grant_is_not_used
from activities.runtime.loop import ActivityLoop
from activities.runtime.messages import ActivityInput, ActivityResult
from offramp.cluster.cluster import Cluster
from offramp.model.base import Json


class GrantInput(ActivityInput):
    name: str
    payload: Json
    use: str


class GrantResult(ActivityResult):
    refused: str = ""


@define_activity("check-grant")
async def check_grant(cluster: Cluster, params: GrantInput, loop: ActivityLoop) -> GrantResult:
    if not cluster.config.needs_grants:
        return GrantResult(skipped="the service asks for no grants")
    grant, by = (str(params.payload.get(key) or "") for key in ("grant", "by"))
    why = await why_grant_is_not_used(
        cluster, grant, params.name, params.payload, by, params.envelope.run, params.use
    )
    return GrantResult(done=True, refused=why or "")
