"""Simulations of the controllers with which k0s, k3s and RKE2 manage etcd members."""

import asyncio
from contextlib import suppress

from offramp.kube import parse
from offramp.kube.resources import NODES
from offramp.lab.flavour import Flavour
from offramp.lab.infrastructure import Infrastructure
from offramp.lab.k0s import K0sControllers, OnMachine
from offramp.lab.machine import Machine
from offramp.model.base import Json
from offramp.model.errors import RetryableError


class MemberController:
    """Like the real controllers, this one does not check quorum or transfer leadership."""

    def __init__(self, infra: Infrastructure, remove: OnMachine, power_off: OnMachine) -> None:
        self._kube = infra.kube
        self._flavour = infra.shape.flavour
        self._remove = remove
        self._joined: set[Machine] = set()
        is_k0s = self._flavour is Flavour.K0S
        self.k0s = K0sControllers(infra, remove, power_off) if is_k0s else None

    async def install(self) -> None:
        if self.k0s:
            await self.k0s.install()

    async def join(self, machine: Machine) -> None:
        if self.k0s:
            await self.k0s.join(machine)
        self._joined.add(machine)

    async def run(self) -> None:
        reconcile = self.k0s.reconcile if self.k0s else self._reconcile_rancher
        while self.k0s or self._flavour.is_rancher:
            for machine in list(self._joined):
                with suppress(RetryableError):
                    if await reconcile(machine):
                        self._joined.discard(machine)
            await asyncio.sleep(0.3)

    async def _reconcile_rancher(self, machine: Machine) -> bool:
        prefix, raw = f"etcd.{self._flavour}.cattle.io/", await self._kube.get(NODES, machine.name)
        node = parse.node(raw) if raw else None
        if node is None or node.deletion_timestamp:
            await self._remove(machine)
            return True
        if node.annotations.get(prefix + "remove") != "true":
            return False
        await self._remove(machine)
        annotations: Json = dict.fromkeys((prefix + "node-name", prefix + "node-address"))
        annotations[prefix + "removed-node-name"] = machine.member_name
        await self._kube.patch(NODES, machine.name, {"metadata": {"annotations": annotations}})
        return True
