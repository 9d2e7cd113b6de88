"""Reading MaintenancePolicies, and writing their status."""

from pydantic import ValidationError

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.resources import MAINTENANCE_POLICIES
from offramp.kube.watch import Scope
from offramp.model.base import Json, explain, first_error
from offramp.model.errors import BadInput
from offramp.model.maintenance_policy import (
    RESUME_ANNOTATION,
    MaintenancePolicy,
    PolicySpec,
    PolicyStatus,
)
from offramp.model.wording import one_line


def _parse(raw: Json) -> MaintenancePolicy:
    meta = raw["metadata"]
    policy = MaintenancePolicy(
        name=meta["name"],
        uid=meta["uid"],
        generation=meta.get("generation", 0),
        created=parse.timestamp(meta.get("creationTimestamp")),
        resumed=meta.get("annotations", {}).get(RESUME_ANNOTATION, ""),
        status=PolicyStatus.model_validate(raw.get("status", {})),
    )
    try:
        return policy.but(spec=PolicySpec.model_validate(raw.get("spec")))
    except ValidationError as error:
        return policy.but(
            fault=f"spec.{explain(error)}" if first_error(error)[0] else explain(error)
        )


ALL_POLICIES = Scope(MAINTENANCE_POLICIES, _parse)


async def read_policy(kube: Kube, name: str) -> MaintenancePolicy:
    if (raw := await kube.get(MAINTENANCE_POLICIES, name)) is None:
        raise BadInput(
            f"there is no MaintenancePolicy {name}", "See: kubectl get maintenancepolicies"
        )
    return _parse(raw)


async def write_policy_status(kube: Kube, policy: MaintenancePolicy, status: PolicyStatus) -> None:
    if status != policy.status:
        patch = {"metadata": {"uid": policy.uid}, "status": status.as_json()}
        await kube.patch(MAINTENANCE_POLICIES, policy.name, patch, subresource="status")


async def resume_policy(kube: Kube, name: str, by: str, reason: str | None) -> None:
    await read_policy(kube, name)
    value = one_line(f"{kube.now().isoformat()} by {by}" + (f": {reason}" if reason else ""))
    await kube.patch(
        MAINTENANCE_POLICIES, name, {"metadata": {"annotations": {RESUME_ANNOTATION: value}}}
    )
