"""Grants in the cluster. An approval is a kind of its own, so that RBAC can tell them apart."""

from dataclasses import dataclass
from datetime import datetime

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.resources import APPROVALS, GRANTS, SELF_REVIEWS, Resource
from offramp.model.base import Json
from offramp.model.errors import Refused
from offramp.model.grant import GrantSpec, GrantStatus
from offramp.model.names import is_object_name


@dataclass(frozen=True)
class Grant:
    resource: Resource
    name: str
    revision: str
    created: datetime
    spec: GrantSpec
    status: GrantStatus


async def own_name(kube: Kube) -> str:
    """Returns the user that the API server takes these credentials for."""
    review = await kube.create(SELF_REVIEWS, {"metadata": {}})
    return str(review["status"]["userInfo"]["username"])


async def write_grant(kube: Kube, name: str, spec: GrantSpec) -> None:
    resource = _resource_for(spec.control)
    kind, role = ("Approval", "approver") if resource is APPROVALS else ("Grant", "operator")
    body = {"apiVersion": resource.api, "kind": kind, "metadata": {"name": name}}
    try:
        await kube.create(resource, body | {"spec": spec.as_json()})
    except ApiError as error:
        if error.status == 403:
            cause = (
                f"{spec.by} may not {spec.control} {spec.operation}: the cluster refused the {kind}"
            )
            raise Refused(cause, f"That needs the ClusterRole offramp-{role}.") from None
        if error.status == 404:
            cause = f"authorization is Cluster, and the cluster has no kind {kind}"
            raise Refused(cause, "Install it: offramp install --authorization") from None
        raise


async def read_grant(kube: Kube, name: str, control: str) -> Grant | None:
    resource = _resource_for(control)
    raw = await kube.get(resource, name) if is_object_name(name) else None
    return _parse(resource, raw) if raw else None


async def all_grants(kube: Kube) -> list[Grant]:
    return [_parse(each, raw) for each in (GRANTS, APPROVALS) for raw in await kube.items(each)]


async def record_use(kube: Kube, grant: Grant, run: str, use: str) -> bool:
    """Returns False if the grant has changed since it was read."""
    status = GrantStatus(used_by={run: use}, used_at=grant.status.used_at or kube.now())
    patch = {"metadata": {"resourceVersion": grant.revision}, "status": status.as_json()}
    try:
        await kube.patch(grant.resource, grant.name, patch, subresource="status")
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


def _resource_for(control: str) -> Resource:
    return APPROVALS if control == "approve" else GRANTS


def _parse(resource: Resource, raw: Json) -> Grant:
    meta, spec = raw["metadata"], GrantSpec.model_validate(raw["spec"])
    # Whoever may write only one kind must gain nothing of the other by what they put in it.
    allows = [each for each in spec.allows if _resource_for(each.partition(" ")[0]) is resource]
    allows = [each for each in allows if resource is GRANTS or each.endswith(f" as {spec.by}")]
    return Grant(
        resource,
        meta["name"],
        meta["resourceVersion"],
        parse.timestamp(meta["creationTimestamp"]),
        spec.but(allows=allows),
        GrantStatus.model_validate(raw.get("status", {})),
    )
