"""Starting a Deployment's new pod before its old one leaves.

The old pod loses its pod-template-hash label. Its ReplicaSet then lets go of it and creates
another, while Services and budgets still select it. No Deployment, scale or template changes, so
there is nothing for an autoscaler, Argo CD or Flux to revert.

The same write records on the pod how to put it back, so a crash can never lose that. It also
names the Deployment as an owner, so that the pod is not pruned and is deleted with its Deployment.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.pods import evict
from offramp.kube.resources import DEPLOYMENTS, PODS, REPLICA_SETS, VOLUME_CLAIMS
from offramp.kube.watch import Scope
from offramp.model.base import Json
from offramp.model.kubernetes import Owner, Pod, Surge
from offramp.model.names import SURGED_ANNOTATION, TEMPLATE_HASH_LABEL
from offramp.rules.drain.surge import SurgeFacts, why_not_surged


@dataclass(frozen=True)
class Surgeable:
    deployment: Owner
    ready: int


async def examine(kube: Kube, pod: Pod) -> Surgeable | str:
    """Returns the reason if the pod's replacement cannot start first."""
    replica_set, deployment, owner = None, None, None
    if pod.owner and pod.owner.kind == "ReplicaSet":
        replica_set = await kube.get(REPLICA_SETS, pod.owner.name, pod.namespace)
        owner = parse.controller(replica_set["metadata"]) if replica_set else None
    if owner and (owner.api_version, owner.kind) == (DEPLOYMENTS.api, "Deployment"):
        deployment = await kube.get(DEPLOYMENTS, owner.name, pod.namespace)
    names = [claim.partition("/")[2] for claim in pod.claims] if deployment else []
    claims = [await kube.get(VOLUME_CLAIMS, name, pod.namespace) for name in names]
    strategy = deployment["spec"]["strategy"] if deployment else {}
    facts = SurgeFacts(
        strategy=strategy.get("type", ""),
        max_surge=str(strategy.get("rollingUpdate", {}).get("maxSurge", "")),
        # A claim that the pod owns is ephemeral, so the new pod gets its own.
        access_modes=[
            claim["spec"].get("accessModes", [])
            for claim in claims
            if claim and getattr(parse.controller(claim["metadata"]), "uid", "") != pod.uid
        ],
    )
    if why := why_not_surged(pod, facts):
        return why
    assert owner and replica_set
    return Surgeable(owner, max(replica_set["status"].get("readyReplicas", 0), 1))


async def begin(kube: Kube, pod: Pod, deployment: Owner, ready: int) -> None:
    assert pod.owner is not None
    record = {"replicaSet": pod.owner.name, "uid": pod.owner.uid, "ready": ready}
    record["templateHash"] = pod.labels[TEMPLATE_HASH_LABEL]
    owner = {"apiVersion": deployment.api_version, "kind": deployment.kind}
    owner |= {"name": deployment.name, "uid": deployment.uid}

    def change(raw: Json) -> Json | None:
        meta = raw["metadata"]
        if TEMPLATE_HASH_LABEL not in meta["labels"] or "deletionTimestamp" in meta:
            return None
        return _patch(None, json.dumps(record), [*meta.get("ownerReferences", ()), owner])

    await kube.edit(PODS, pod.name, pod.uid, change, pod.namespace)


async def undo(kube: Kube, pods: Iterable[Pod]) -> list[str]:
    """Gives surged pods back. Each ReplicaSet then deletes the pod that it has too many of."""
    restored = []
    for pod in pods:
        if pod.surge and not pod.deletion_timestamp:
            await _give_back(kube, pod, pod.surge)
            restored.append(pod.key)
    return restored


async def _give_back(kube: Kube, pod: Pod, surge: Surge) -> None:
    def change(raw: Json) -> Json:
        owners = raw["metadata"].get("ownerReferences", ())
        return _patch(surge.template_hash, None, [o for o in owners if o["kind"] != "Deployment"])

    if await kube.get(REPLICA_SETS, surge.replica_set, pod.namespace):
        await kube.edit(PODS, pod.name, pod.uid, change, pod.namespace)
    else:  # Its Deployment has rolled on, and would have deleted this pod.
        await evict(kube, pod)


def _patch(label: str | None, annotation: str | None, owners: list[Json]) -> Json:
    labels, annotations = {TEMPLATE_HASH_LABEL: label}, {SURGED_ANNOTATION: annotation}
    return {"metadata": {"labels": labels, "annotations": annotations, "ownerReferences": owners}}


def siblings(namespace: str, surge: Surge) -> Scope[Pod]:
    # The hash comes from an annotation, so it must not be able to add terms to the selector.
    label = "".join(filter(str.isalnum, surge.template_hash))
    return Scope(PODS, parse.pod, namespace, labels=f"{TEMPLATE_HASH_LABEL}={label}")
