"""Installing Offramp's CRDs and RBAC objects, and removing everything that Offramp added."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Sequence

from offramp.distributions.kubeadm.objects import cluster_configuration
from offramp.kube import authorization, crd, nodes, parse, surge
from offramp.kube import resources as r
from offramp.kube.api import Kube
from offramp.kube.node_conditions import apply_conditions, own_conditions
from offramp.kube.node_requests import REQUEST_FINALIZER
from offramp.kube.pods import pods_on
from offramp.kube.records import KEY, NODE_CLAIMS
from offramp.kube.resources import (
    DEFINITIONS,
    GROUPS,
    LEASES,
    MAINTENANCE_POLICIES,
    NODE_REQUESTS,
    SYSTEM,
    Resource,
)
from offramp.kube.rights import KUBEADM_RIGHTS, RIGHTS, Right
from offramp.model.base import Json
from offramp.model.errors import Refused
from offramp.model.group import API_GROUP
from offramp.model.names import BATCH_TAINT, FINALIZER, OUTDATED_TAINT
from offramp.model.wording import join_some

NAME = "offramp"
_OBJECTS = {GROUPS: FINALIZER, MAINTENANCE_POLICIES: FINALIZER, NODE_REQUESTS: REQUEST_FINALIZER}
_RBAC = "rbac.authorization.k8s.io"


def manifests(with_authorization: bool = False, with_kubeadm: bool = False) -> list[Json]:
    return [
        *definitions(),
        _object("v1", "Namespace"),
        *account(NAME),
        *(roles(f"{NAME}-kubeadm", KUBEADM_RIGHTS) if with_kubeadm else ()),
        *(authorization.manifests() if with_authorization else ()),
    ]


def definitions() -> list[Json]:
    return [crd.definition(), crd.policy_definition(), crd.request_definition()]


def account(namespace: str) -> list[Json]:
    return [_object("v1", "ServiceAccount", namespace=namespace), *roles(NAME, RIGHTS, namespace)]


def roles(name: str, rights: Sequence[Right], home: str = NAME) -> Iterator[Json]:
    """Yields a role for each namespace, and its binding to the service's account in `home`."""
    api, subjects = f"{_RBAC}/v1", [{"kind": "ServiceAccount", "name": NAME, "namespace": home}]
    for namespace in dict.fromkeys(right.namespace for right in rights):
        kind = "Role" if namespace else "ClusterRole"
        rules = [right.rule() for right in rights if right.namespace == namespace]
        role = {"apiGroup": _RBAC, "kind": kind, "name": name}
        yield _object(api, kind, name, namespace, rules=rules)
        yield _object(api, f"{kind}Binding", name, namespace, roleRef=role, subjects=subjects)


def _object(api: str, kind: str, name: str = NAME, namespace: str = "", **body: object) -> Json:
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": NAME}}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def resource_of(manifest: Json) -> Resource:
    return Resource(manifest["apiVersion"], re.sub("y$", "ie", manifest["kind"].lower()) + "s")


def _describe(manifest: Json) -> str:
    meta = manifest["metadata"]
    return f"{manifest['kind']} " + "/".join(filter(None, (meta.get("namespace"), meta["name"])))


async def install(kube: Kube, with_authorization: bool = False) -> AsyncIterator[str]:
    is_kubeadm = await cluster_configuration(kube) is not None
    for manifest in manifests(with_authorization, is_kubeadm):
        await kube.apply(resource_of(manifest), manifest)
        if resource_of(manifest) == DEFINITIONS:
            await until_established(kube, manifest["metadata"]["name"])
        yield f"applied {_describe(manifest)}"


async def until_established(kube: Kube, name: str) -> None:
    while found := await kube.get(DEFINITIONS, name):
        if parse.condition(found.get("status", {}), "Established").get("status") == "True":
            return
        await asyncio.sleep(0.1)


async def refuse_while_removing(kube: Kube) -> None:
    if claims := await NODE_CLAIMS.all(kube):
        kinds = " and ".join(sorted({f"{claim.purpose}s" for claim in claims}))
        raise Refused(
            f"{kinds} are under way: {join_some(claim.victim.target for claim in claims)}",
            "Finish or abort them, or pass --force to leave them where they stand.",
        )


async def uninstall(kube: Kube) -> AsyncIterator[str]:
    claims = await NODE_CLAIMS.readable(kube)
    # Objects are deleted first, or a running Offramp service would put its finalizers back.
    for resource, finalizer in _OBJECTS.items():
        if await kube.delete(DEFINITIONS, name := f"{resource.plural}.{API_GROUP}"):
            while await kube.get(DEFINITIONS, name):
                for meta in (each["metadata"] for each in await kube.items(resource)):
                    await nodes.set_finalizer(
                        kube, meta["name"], meta["uid"], False, resource, finalizer
                    )
                await asyncio.sleep(0.1)
            yield f"deleted CustomResourceDefinition {name} and its objects"
    for name in await own_conditions(kube):
        await apply_conditions(kube, name, {}, {})
    for lease in await kube.items(LEASES, SYSTEM, labelSelector=KEY):
        await kube.delete(LEASES, lease["metadata"]["name"], SYSTEM)
        yield f"deleted Lease {SYSTEM}/{lease['metadata']['name']}"
    for claim in claims:
        victim = claim.victim
        await surge.undo(kube, await pods_on(victim.name).fetch(kube))
        if claim.committed and not claim.is_maintenance:
            rest = "remove any etcd member if quorum allows, end the machine, and delete the Node"
            yield f"left {victim.target} half removed; to finish, {rest}"
        elif claim.maintenance and claim.maintenance.out_since:
            await nodes.restore_node(kube, claim.but(cordoned=False, left_load_balancers=False))
            yield f"left {victim.target} cordoned; once it is well: kubectl uncordon {victim.name}"
        elif victim.node_uid:
            await nodes.restore_node(kube, claim)
    for node in await nodes.ALL_NODES.fetch(kube):
        if await nodes.release_node(kube, node):
            yield f"released Node {node.name}"
        for taint in {OUTDATED_TAINT, BATCH_TAINT}.intersection(node.taints):
            await nodes.set_taint(kube, node, taint, False)
    for manifest in reversed(
        manifests(with_authorization=True, with_kubeadm=True)[len(_OBJECTS) :]
    ):
        namespace = manifest["metadata"].get("namespace", "")
        if manifest["kind"] == "Namespace" and (held := await _objects_in_namespace(kube)):
            yield f"left Namespace {NAME}, which still holds {join_some(held)}"
        elif await kube.delete(resource_of(manifest), manifest["metadata"]["name"], namespace):
            yield f"deleted {_describe(manifest)}"


async def _objects_in_namespace(kube: Kube) -> list[str]:
    """Skips the ConfigMap with the cluster's CA, which Kubernetes adds to every Namespace."""
    return [
        f"{resource.plural}/{name}"
        for resource in (r.PODS, r.SECRETS, r.VOLUME_CLAIMS, r.CONFIG_MAPS, r.DEPLOYMENTS)
        for item in await kube.items(resource, NAME)
        if (name := item["metadata"]["name"]) != "kube-root-ca.crt"
    ]
