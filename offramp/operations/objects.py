"""Planning and applying MaintenancePolicies and NodeRequests."""

from dataclasses import dataclass
from pathlib import Path

from offramp.cluster.install import resource_of
from offramp.files.manifests import load_objects
from offramp.kube.errors import ApiError
from offramp.model.base import Json
from offramp.model.errors import BadInput
from offramp.model.maintenance_policy import MaintenancePolicy
from offramp.model.plan import Finding, Plan
from offramp.model.planning import PlanRequest
from offramp.operations.connections import Connections
from offramp.operations.planning import get_plan


@dataclass(frozen=True)
class ObjectPlan:
    plan: Plan
    manifest: Json


async def plan_objects(connections: Connections, file: Path | str) -> list[ObjectPlan]:
    planned = []
    for manifest, read in load_objects(file):
        request = (
            PlanRequest(policy=read)
            if isinstance(read, MaintenancePolicy)
            else PlanRequest(request=read.spec)
        )
        planned.append(ObjectPlan((await get_plan(connections, request)).plan, manifest))
    for each in planned if (await connections.session()).embedded else ():
        message = (
            "only a service that keeps running acts on this, and none was found. Install the chart"
        )
        each.plan.warnings.append(Finding(kind="service", name="service", message=message))
    return planned


async def apply_object(connections: Connections, planned: ObjectPlan) -> None:
    try:
        await (await connections.cluster()).kube.apply(
            resource_of(planned.manifest), planned.manifest
        )
    except ApiError as error:
        if error.status == 404:
            cause = f"the cluster has no kind {planned.manifest['kind']}"
            raise BadInput(cause, "Install the chart, or run: offramp install") from None
        if error.status in (400, 422):
            raise BadInput(error.cause) from None
        raise
