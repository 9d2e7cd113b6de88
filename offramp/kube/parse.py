"""Parses Kubernetes API objects into the types in offramp.model.kubernetes."""

import json
import re
from contextlib import suppress
from datetime import datetime, timedelta

from offramp.model.base import Json
from offramp.model.duration import parse_duration
from offramp.model.kubernetes import (
    LONG_AGO,
    Attachment,
    Budget,
    Node,
    Owner,
    Pod,
    StaticPod,
    Surge,
    Taint,
    Volume,
)
from offramp.model.names import (
    NODE_SHUTDOWN,
    OUT_OF_SERVICE_TAINT,
    OWN_REASON,
    SURGE_ANNOTATION,
    SURGED_ANNOTATION,
)
from offramp.model.selector import Selector

_SYSTEM_CRITICAL = 2_000_000_000
_MIRROR = "kubernetes.io/config.mirror"
_CORDON = "node.kubernetes.io/unschedulable"
_KARPENTER, _AUTOSCALER = (
    "karpenter.sh/do-not-disrupt",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
)
_DISK_KEYS = ("volumeID", "pdName", "diskName", "volumePath", "pdID", "volumeName", "image")
_BAD_CONDITIONS = ("NetworkUnavailable", "DiskPressure", "MemoryPressure", "PIDPressure")
# These taints mean that a Node is broken or not yet set up. Others only reserve it for some pods.
_BAD_TAINTS = re.compile(
    r"node\.kubernetes\.io/(?!unschedulable$).*|.*/(uninitialized|unregistered|.*not-ready)"
)


def timestamp(text: str | None) -> datetime:
    return datetime.fromisoformat(text) if text else LONG_AGO


def condition(status: Json, kind: str) -> Json:
    return next((c for c in status.get("conditions") or () if c.get("type") == kind), {})


def deleted(meta: Json) -> datetime | None:
    return timestamp(meta["deletionTimestamp"]) if "deletionTimestamp" in meta else None


def controller(meta: Json) -> Owner | None:
    owners = (o for o in meta.get("ownerReferences", ()) if o.get("controller"))
    return next((Owner(o["kind"], o["name"], o["uid"], o["apiVersion"]) for o in owners), None)


def node(raw: Json) -> Node:
    meta, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    ready, info = condition(status, "Ready"), status.get("nodeInfo", {})
    return Node(
        name=meta["name"],
        uid=meta["uid"],
        created=timestamp(meta.get("creationTimestamp")),
        labels=meta.get("labels", {}),
        annotations=meta.get("annotations", {}),
        finalizers=tuple(meta.get("finalizers", ())),
        taints=tuple(taint["key"] for taint in spec.get("taints", ())),
        addresses=tuple(address["address"] for address in status.get("addresses", ())),
        provider_id=spec.get("providerID", ""),
        system_uuid=info.get("systemUUID", ""),
        boot_id=info.get("bootID", ""),
        version=info.get("kubeletVersion", ""),
        ready=ready.get("status") == "True",
        unreachable=ready.get("status") == "Unknown",
        ready_since=timestamp(ready.get("lastTransitionTime")),
        cordoned=spec.get("unschedulable", False),
        deletion_timestamp=deleted(meta),
        volumes=tuple(volume["name"] for volume in status.get("volumesAttached", ())),
        conditions=tuple(
            (each["type"], each["status"], timestamp(each.get("lastTransitionTime")))
            for each in status.get("conditions") or ()
            if each.get("reason") != OWN_REASON
        ),
        os_image=info.get("osImage", ""),
        unusable=_why_unusable(spec, status),
        allocatable=status.get("allocatable", {}),
        repelling=tuple(
            Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in spec.get("taints", ())
            if taint.get("effect") in ("NoSchedule", "NoExecute")
        ),
    )


def _why_unusable(spec: Json, status: Json) -> str:
    for kind in _BAD_CONDITIONS:
        if condition(status, kind).get("status") == "True":
            return f"has the condition {kind}"
    for taint in spec.get("taints", ()):
        if taint.get("effect") != "PreferNoSchedule" and _BAD_TAINTS.fullmatch(taint["key"]):
            return f"has the taint {taint['key']}"
    return ""


def pod(raw: Json) -> Pod:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    volumes = spec.get("volumes", ())
    sources = [v["persistentVolumeClaim"] for v in volumes if "persistentVolumeClaim" in v]
    claims = [source["claimName"] for source in sources]
    claims += [f"{meta['name']}-{v['name']}" for v in volumes if "ephemeral" in v]
    ready, containers = condition(status, "Ready"), status.get("containerStatuses", ())
    start = [ready.get("lastTransitionTime"), *(each.get("containerID") for each in containers)]
    annotations, scheduled = meta.get("annotations", {}), condition(status, "PodScheduled")
    ends, grace = deleted(meta), timedelta(seconds=meta.get("deletionGracePeriodSeconds", 0))
    protected_by, protected_until = _protection(annotations, timestamp(status.get("startTime")))
    return Pod(
        namespace=meta["namespace"],
        name=meta["name"],
        uid=meta["uid"],
        node=spec.get("nodeName", ""),
        created=timestamp(meta.get("creationTimestamp")),
        labels=meta.get("labels", {}),
        owner=controller(meta),
        phase=status.get("phase", "Pending"),
        ready=ready.get("status") == "True",
        mirror=is_mirror(raw),
        critical=spec.get("priority", 0) >= _SYSTEM_CRITICAL,
        empty_dir=any("emptyDir" in volume for volume in volumes),
        host_paths=_writable_host_paths(spec),
        tolerates_cordon=_tolerates(spec, _CORDON, "", "NoSchedule"),
        tolerates_out_of_service=_tolerates(spec, OUT_OF_SERVICE_TAINT, NODE_SHUTDOWN, "NoExecute"),
        claims=tuple(f"{meta['namespace']}/{claim}" for claim in claims),
        finalizers=tuple(meta.get("finalizers", ())),
        deletion_timestamp=ends,
        start=" ".join(filter(None, start)),
        terminating_since=ends - grace if ends else None,
        unschedulable=scheduled.get("message", "") if scheduled.get("status") == "False" else "",
        protected_by=protected_by,
        protected_until=protected_until,
        wants_surge={"true": True, "false": False}.get(
            annotations.get(SURGE_ANNOTATION, "").lower()
        ),
        surge=_surge(annotations[SURGED_ANNOTATION]) if SURGED_ANNOTATION in annotations else None,
        device_ids=tuple(filter(None, map(_device_id, volumes))),
    )


def _writable_host_paths(spec: Json) -> tuple[str, ...]:
    def is_only_read(name: str) -> bool:
        containers = (*spec.get("initContainers", ()), *spec["containers"])
        mounts = [m for c in containers for m in c.get("volumeMounts", ()) if m["name"] == name]
        return bool(mounts) and all(mount.get("readOnly") for mount in mounts)

    return tuple(
        source["path"]
        for volume in spec.get("volumes", ())
        if (source := volume.get("hostPath"))
        and source.get("type") not in ("Socket", "CharDevice")
        and not is_only_read(volume["name"])
    )


def _protection(annotations: Json, started: datetime) -> tuple[str, datetime | None]:
    value = annotations.get(_KARPENTER, "")
    if annotations.get(_AUTOSCALER) == "false":
        return _AUTOSCALER, None
    if value == "true":
        return _KARPENTER, None
    with suppress(ValueError):  # Karpenter takes a Go duration, which has a unit and no days.
        if value[-1:] in ("s", "m", "h") and "d" not in value:
            return _KARPENTER, started + parse_duration(value)
    return "", None


def _surge(text: str) -> Surge | None:
    with suppress(ValueError, TypeError, LookupError):
        given = json.loads(text)
        names = (str(given[key]) for key in ("replicaSet", "uid", "templateHash"))
        return Surge(next(names), next(names), next(names), int(given["ready"]))
    return None


def _device_id(volume: Json) -> str:
    """Each in-tree driver names a device in its own way, but always with the disk's ID in it."""
    for source in (each for each in volume.values() if isinstance(each, dict)):
        if "iqn" in source:
            return f"{source['iqn']}:{source.get('lun', 0)}"
        if "targetWWNs" in source:
            return f"[{' '.join(source['targetWWNs'])}]:{source.get('lun', 0)}"
        ids = [*source.get("wwids", ()), *(source[key] for key in _DISK_KEYS if key in source)]
        if ids:
            return str(ids[0]).rpartition("/")[2]
    return ""


def _tolerates(spec: Json, key: str, value: str, effect: str) -> bool:
    return any(
        each.get("effect", "") in ("", effect)
        and (
            each.get("key", "") in ("", key)
            if each.get("operator") == "Exists"
            else (each.get("key"), each.get("value", "")) == (key, value)
        )
        for each in spec.get("tolerations", ())
    )


def static_pod(raw: Json) -> StaticPod:
    meta, container = raw["metadata"], raw["spec"]["containers"][0]
    words = [*container.get("command", ()), *container.get("args", ())]
    return StaticPod(
        component=meta["labels"]["component"],
        name=meta["name"],
        node=raw["spec"].get("nodeName", ""),
        ready=condition(raw.get("status", {}), "Ready").get("status") == "True",
        container=container["name"],
        image=container.get("image", ""),
        flags=dict(word[2:].partition("=")[::2] for word in words if word.startswith("--")),
    )


def is_mirror(raw: Json) -> bool:
    return _MIRROR in raw["metadata"].get("annotations", {})


def budget(raw: Json) -> Budget:
    meta, status, selector = raw["metadata"], raw.get("status", {}), raw["spec"].get("selector")
    return Budget(
        namespace=meta["namespace"],
        name=meta["name"],
        selector=None if selector is None else Selector.model_validate(selector),
        allowed=status.get("disruptionsAllowed", 0),
        healthy=status.get("currentHealthy", 0),
        desired=status.get("desiredHealthy", 0),
        expected=status.get("expectedPods", 0),
        current=status.get("observedGeneration", 0) >= meta.get("generation", 0),
        resource_version=meta["resourceVersion"],
    )


def volume(raw: Json) -> Volume:
    spec = raw["spec"]
    claim, csi = spec.get("claimRef"), spec.get("csi")
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    return Volume(
        name=raw["metadata"]["name"],
        claim=f"{claim.get('namespace')}/{claim.get('name')}" if claim else "",
        device=f"kubernetes.io/csi/{csi['driver']}^{csi['volumeHandle']}" if csi else "",
        affinity=tuple(map(node_term, terms)),
        host_path=(spec.get("hostPath") or spec.get("local") or {}).get("path", ""),
        device_id=_device_id(spec),
    )


def node_term(term: Json) -> Selector:
    parts = [*term.get("matchExpressions", ()), *term.get("matchFields", ())]
    comparable = [part for part in parts if part["operator"] not in ("Gt", "Lt")]
    return Selector.model_validate({"matchExpressions": comparable})


def attachment(raw: Json) -> Attachment:
    inline = raw["spec"]["source"].get("inlineVolumeSpec", {})
    return Attachment(
        name=raw["metadata"]["name"],
        node=raw["spec"]["nodeName"],
        volume=raw["spec"]["source"].get("persistentVolumeName", ""),
        attached=raw.get("status", {}).get("attached", False),
        handle=inline.get("csi", {}).get("volumeHandle", ""),
    )


def labelled(raw: Json) -> tuple[str, dict[str, str]]:
    return raw["metadata"]["name"], raw["metadata"].get("labels", {})


def renewed_at(lease: Json) -> datetime:
    """By the API server's clock, since `renewTime` is by the node's own, which may be wrong."""
    writes = lease.get("metadata", {}).get("managedFields", ())
    times = (w.get("time") for w in writes if "f:renewTime" in w["fieldsV1"].get("f:spec", {}))
    return timestamp(next(times, None) or lease.get("spec", {}).get("renewTime"))
