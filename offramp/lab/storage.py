"""The lab's default StorageClass. Like a local-path provisioner, it keeps data on one node."""

import asyncio
from functools import partial

from offramp.kube.api import Kube
from offramp.kube.resources import VOLUME_CLAIMS, VOLUMES, Resource
from offramp.kube.watch import Informer, Scope
from offramp.lab.infrastructure import until
from offramp.model.base import Json

_CLASSES = Resource("storage.k8s.io/v1", "storageclasses")
_CLASS = {
    "apiVersion": _CLASSES.api,
    "kind": "StorageClass",
    "metadata": {
        "name": "lab",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": "lab.offramp.dev/local",
    "volumeBindingMode": "WaitForFirstConsumer",
}


async def provision(kube: Kube) -> None:
    """Creates a volume for each claim for which the scheduler has chosen a node."""
    await until("its StorageClass", lambda: kube.apply(_CLASSES, _CLASS))
    claims: asyncio.Queue[Json] = asyncio.Queue()
    watch = Informer(kube, Scope(VOLUME_CLAIMS, claims.put_nowait)).task
    try:
        while True:
            claim = await claims.get()
            node = (
                claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
            )
            if (
                node
                and claim["spec"].get("storageClassName") == "lab"
                and not claim["spec"].get("volumeName")
            ):
                await until("a volume", partial(kube.apply, VOLUMES, _volume(claim, node)))
    finally:
        watch.cancel()


def _volume(claim: Json, node: str) -> Json:
    meta, spec = claim["metadata"], claim["spec"]
    volume = {
        "storageClassName": "lab",
        "accessModes": spec["accessModes"],
        "capacity": spec["resources"]["requests"],
        "claimRef": {key: meta[key] for key in ("namespace", "name", "uid")},
        "hostPath": {"path": "/simulated"},
    }
    if "ReadWriteMany" not in spec["accessModes"]:
        term = {
            "matchExpressions": [
                {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
            ]
        }
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    metadata = {"name": f"pvc-{meta['uid']}"}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume}
