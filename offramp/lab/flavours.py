"""Simulations of the controllers with which k0s, k3s and RKE2 manage etcd members."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from offramp.kube import parse
from offramp.kube.install import until_established
from offramp.kube.resources import CONTROL_NODES, DEFINITIONS, ETCD_MEMBERS, NODES, Resource
from offramp.lab.infrastructure import Infrastructure
from offramp.lab.machine import Machine
from offramp.model.base import Json
from offramp.model.errors import RetryableError
from offramp.model.etcd import Distribution


def open_definition(resource: Resource, kind: str, scope: str = "Cluster") -> Json:
    """Returns a CRD whose schema accepts any content."""
    group, _, version = resource.api.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": DEFINITIONS.api,
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": resource.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


class MemberController:
    """Like the real controllers, this one does not check quorum or transfer leadership."""

    def __init__(self, infra: Infrastructure, remove: Callable[[Machine], Awaitable[None]]) -> None:
        self._kube = infra.kube
        self._flavour = infra.shape.flavour
        self._remove = remove
        self._joined: set[Machine] = set()

    async def install(self) -> None:
        if self._flavour is Distribution.K0S:
            for resource, kind in ((ETCD_MEMBERS, "EtcdMember"), (CONTROL_NODES, "ControlNode")):
                definition = await self._kube.apply(DEFINITIONS, open_definition(resource, kind))
                await until_established(self._kube, definition["metadata"]["name"])

    async def join(self, machine: Machine) -> None:
        if self._flavour is Distribution.K0S:
            metadata = {"metadata": {"name": machine.name}}
            status = {"memberID": machine.member_id, "peerAddress": machine.address}
            member = {"apiVersion": ETCD_MEMBERS.api, "kind": "EtcdMember", "spec": {}}
            control_node = {"apiVersion": CONTROL_NODES.api, "kind": "ControlNode"}
            status |= _joined("True")
            await self._kube.apply(ETCD_MEMBERS, member | metadata | {"status": status})
            await self._kube.apply(CONTROL_NODES, control_node | metadata)
        self._joined.add(machine)

    async def run(self) -> None:
        if self._flavour is Distribution.K0S:
            reconcile = self._reconcile_k0s
        elif self._flavour.node_deletion_removes_member:
            reconcile = self._reconcile_rancher
        else:
            return
        while True:
            for machine in list(self._joined):
                with suppress(RetryableError):
                    await reconcile(machine)
            await asyncio.sleep(0.3)

    async def _reconcile_k0s(self, machine: Machine) -> None:
        member = await self._kube.get(ETCD_MEMBERS, machine.name)
        if member and member["spec"].get("leave"):
            await self._remove(machine)
            await self._kube.patch(ETCD_MEMBERS, machine.name, {"status": _joined("False")})
            self._joined.discard(machine)

    async def _reconcile_rancher(self, machine: Machine) -> None:
        prefix, raw = f"etcd.{self._flavour}.cattle.io/", await self._kube.get(NODES, machine.name)
        node = parse.node(raw) if raw else None
        if node is None or node.deletion_timestamp:
            await self._remove(machine)
            self._joined.discard(machine)
        elif node.annotations.get(prefix + "remove") == "true":
            await self._remove(machine)
            annotations: Json = dict.fromkeys((prefix + "node-name", prefix + "node-address"))
            annotations[prefix + "removed-node-name"] = machine.member_name
            await self._kube.patch(NODES, machine.name, {"metadata": {"annotations": annotations}})
            self._joined.discard(machine)


def _joined(status: str) -> Json:
    return {"conditions": [{"type": "Joined", "status": status}]}
