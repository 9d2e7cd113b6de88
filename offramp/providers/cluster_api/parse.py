"""Parses v1beta1 and v1beta2 Cluster API objects into the types in offramp.model.cluster_api."""

from offramp.kube import parse
from offramp.model.base import Json
from offramp.model.cluster_api import PAUSED, ClusterApiCluster, ClusterApiObject, DrainRule
from offramp.model.limits import Limits
from offramp.model.selector import Selector

_LEGACY_REASONS = {
    "PreDrain": "WaitingForPreDrainHook",
    "PreTerminate": "WaitingForPreTerminateHook",
}


def parse_object(raw: Json) -> ClusterApiObject:
    meta, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    deleting = parse.condition(status.get("v1beta2", status), "Deleting")
    deleting_reason = deleting.get("reason", "")
    for phase, reason in _LEGACY_REASONS.items():  # Before 1.9 there was no Deleting condition.
        succeeded = parse.condition(status, f"{phase}DeleteHookSucceeded").get("status")
        if not deleting and succeeded == "False":
            deleting_reason = deleting_reason or reason
    return ClusterApiObject(
        kind=raw["kind"],
        name=meta["name"],
        uid=meta["uid"],
        labels=meta.get("labels", {}),
        annotations=meta.get("annotations", {}),
        owner=parse.controller(meta),
        deletion_timestamp=parse.deleted(meta),
        limits=_limits(spec),
        cluster=spec.get("clusterName", ""),
        provider_id=spec.get("providerID", ""),
        node=status.get("nodeRef", {}).get("name", ""),
        deleting_reason=deleting_reason,
        deleting_message=deleting.get("message", ""),
    )


def _limits(spec: Json) -> Limits:
    template: Json = spec.get("template") or spec.get("machineTemplate") or spec
    template = dict(template.get("spec", template))

    def limit(name: str) -> object:
        return template.get("deletion", {}).get(f"{name}Seconds", template.get(name))

    given = {
        "drainTimeout": limit("nodeDrainTimeout"),
        "volumeDetachTimeout": limit("nodeVolumeDetachTimeout"),
    }
    # Cluster API treats a negative timeout as no timeout.
    return Limits.model_validate({k: 0 if str(v).startswith("-") else v for k, v in given.items()})


def cluster(raw: Json) -> ClusterApiCluster:
    meta = raw["metadata"]
    paused = bool(raw.get("spec", {}).get("paused")) or PAUSED in meta.get("annotations", {})
    return ClusterApiCluster(meta.get("labels", {}), paused, "deletionTimestamp" in meta)


def drain_rule(raw: Json) -> DrainRule:
    spec = raw["spec"]

    def selector(entry: Json, key: str) -> Selector:
        return Selector.model_validate(entry.get(key) or {})

    def pairs(field: str, second: str) -> tuple[tuple[Selector, Selector], ...]:
        entries = spec.get(field) or ()
        return tuple((selector(entry, "selector"), selector(entry, second)) for entry in entries)

    return DrainRule(
        raw["metadata"]["name"],
        spec["drain"]["behavior"],
        spec["drain"].get("order") or 0,
        pairs("machines", "clusterSelector"),
        pairs("pods", "namespaceSelector"),
    )
