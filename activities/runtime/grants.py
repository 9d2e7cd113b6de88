"""Using a grant: once, for the operation that it names, and for exactly what it says."""

from contextlib import suppress
from datetime import timedelta

from temporalio import activity

from offramp.cluster.cluster import Cluster
from offramp.kube.grants import Grant, all_grants, read_grant, record_use
from offramp.kube.records import BATCH_RECORDS, GROUP_RECORDS
from offramp.model.base import Json
from offramp.model.errors import OfframpError
from offramp.model.grant import content_digest
from offramp.model.kinds import BATCH, MAINTENANCE, ROLLOUT, WorkflowId
from offramp.model.names import shortened
from offramp.temporal.operations import is_open

NO_GRANT = "it has no grant in the cluster, which `authorization: Cluster` asks for"
HOW_TO_GRANT = "Use the offramp command, with that setting in its offramp.yaml."
_VALID_FOR = timedelta(hours=1)
_FORWARDED_WITHIN = timedelta(minutes=5)
_KEPT_FOR = timedelta(days=1)


async def find_grant(cluster: Cluster, name: str, control: str, content: Json) -> Grant | None:
    grant = await read_grant(cluster.kube, name, control)
    return grant if grant and grant.spec.digest == content_digest(control, content) else None


async def why_grant_is_not_used(
    cluster: Cluster, name: str, control: str, content: Json, by: str, run: str, use: str
) -> str | None:
    """Marks the grant as used. A retry passes the same `use`, and a replayed signal another."""
    while True:
        grant = await find_grant(cluster, name, control, content)
        if grant is None or grant.spec.by != by:
            return NO_GRANT
        if grant.status.used_by.get(run) == use:
            return None
        if why := await _why_not_usable(cluster, grant, run):
            return why
        if await record_use(cluster.kube, grant, run, use):
            with suppress(OfframpError):
                await _delete_old_grants(cluster)
            return None


async def _why_not_usable(cluster: Cluster, grant: Grant, run: str) -> str | None:
    own_id, now, used_at = (
        activity.info().workflow_id or "",
        cluster.kube.now(),
        grant.status.used_at,
    )
    is_own = shortened(grant.spec.operation) == own_id and grant.spec.run in ("", run)
    if run in grant.status.used_by or (is_own and used_at):
        return "its grant has been used already"
    if is_own:
        return "its grant is over an hour old" if now - grant.created > _VALID_FOR else None
    is_forwarded = used_at and now - used_at < _FORWARDED_WITHIN
    if is_forwarded and own_id in await _children_of(cluster, grant.spec.operation):
        return None
    return "its grant is for another operation"


async def _children_of(cluster: Cluster, workflow_id: str) -> list[str]:
    kind, _, name = WorkflowId.parse(workflow_id)
    if kind is BATCH and (batch := await BATCH_RECORDS.read(cluster.kube, name)):
        nodes = (entry.name for entry in batch.value.running.values())
        return [shortened(MAINTENANCE.workflow_id(cluster.name, node)) for node in nodes]
    if kind is ROLLOUT and (group := await GROUP_RECORDS.read(cluster.kube, name)):
        return list(map(shortened, group.value.children()))
    return []


async def allowed_to(cluster: Cluster, runs: set[str]) -> set[str]:
    """Returns the overrides that the grants of these runs allow."""
    grants = (each for each in await all_grants(cluster.kube) if runs & each.status.used_by.keys())
    return {override for grant in grants for override in grant.spec.allows}


async def _delete_old_grants(cluster: Cluster) -> None:
    """A run that this Temporal server does not know may be open on another."""
    for grant in await all_grants(cluster.kube):
        if cluster.kube.now() - grant.created > _KEPT_FOR:
            client, operation = activity.client(), grant.spec.operation
            runs = [await is_open(client, operation, run) for run in grant.status.used_by]
            if not runs or False in runs:
                await cluster.kube.delete(grant.resource, grant.name)
