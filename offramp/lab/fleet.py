"""The lab's machines: making them, joining them as kubeadm would, and switching them off."""

import asyncio
from contextlib import suppress

from aiohttp import web

from offramp.etcd.direct import translated
from offramp.etcd.errors import EtcdError, EtcdErrorKind, EtcdRequestError
from offramp.kube.resources import NODES
from offramp.lab import manifests
from offramp.lab.flavours import MemberController
from offramp.lab.infrastructure import Infrastructure, until
from offramp.lab.kubelet import Kubelets
from offramp.lab.machine import Machine
from offramp.lab.streaming import serve_streams
from offramp.model.etcd import Distribution, Member
from offramp.model.kubernetes import Role


class Fleet:
    def __init__(self, infra: Infrastructure) -> None:
        self._infra = infra
        self.machines: dict[str, Machine] = {}
        self.in_service: list[Machine] = []
        """Those whose API server has been ready, for the balancer."""
        self.controller = MemberController(infra, self.remove_member)
        self.kubelets: dict[str, Kubelets] = {}
        """By control-plane machine; the workers share the one under ""."""
        self._streams: dict[str, web.AppRunner] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def control_plane(self) -> list[Machine]:
        return [m for m in self.machines.values() if m.role is Role.CONTROL_PLANE]

    def make(
        self, name: str, role: Role, version: str = "", zone: str = "", node: bool = True
    ) -> Machine:
        version = version.partition("+")[0] or self._infra.shape.version
        self.machines[name] = Machine(self._infra, name, role, version, zone, node)
        return self.machines[name]

    async def bootstrap(self, machines: list[Machine]) -> None:
        peers = {machine.member_name: machine.peer_url for machine in machines}
        for machine in machines:
            await machine.start_etcd(peers, "new")
        await asyncio.gather(*(machine.await_etcd() for machine in machines))
        await asyncio.gather(*map(self._serve, machines))

    async def boot(self, machine: Machine) -> None:
        if machine.role is Role.CONTROL_PLANE:
            await machine.start_etcd(await self.add_learner(machine))
            await self.promote(machine)
            await self._serve(machine)
        await self.join_cluster(machine)

    async def join_cluster(self, machine: Machine) -> None:
        await self.start_kubelet(machine)
        if machine.role is Role.CONTROL_PLANE:
            await until("its member object", lambda: self.controller.join(machine))

    async def add_learner(self, machine: Machine) -> dict[str, str]:
        """Returns the peers that its etcd must be told of."""

        async def add() -> list[Member]:
            members = await self.members()
            if any(machine.peer_url in member.peer_urls for member in members):
                return members
            async with (await self.leader()).etcd_client() as etcd_client:
                with translated():
                    await etcd_client.cluster.member_add(
                        [machine.peer_url], is_learner=True, timeout=5
                    )
                return await etcd_client.members()

        members = await until(f"etcd to take {machine.name}", add)
        machine.member_id = next(m.id for m in members if machine.peer_url in m.peer_urls)
        return {m.name or machine.member_name: m.peer_urls[0] for m in members}

    async def promote(self, machine: Machine) -> None:
        async def promote() -> None:
            async with (await self.leader()).etcd_client() as etcd_client:
                if any(
                    m.id == machine.member_id and m.learner for m in await etcd_client.members()
                ):
                    with translated():
                        await etcd_client.cluster.member_promote(
                            int(machine.member_id, 16), timeout=5
                        )

        await until(f"{machine.name} to catch up", promote, machine.etcd)
        await machine.await_etcd()

    async def remove_member(self, machine: Machine) -> None:
        through = next(m for m in self.control_plane if m is not machine and m.serves)
        try:
            async with through.etcd_client() as etcd_client:
                await etcd_client.remove(machine.member_id)
        except EtcdRequestError as error:
            if error.fault is not EtcdErrorKind.GONE:
                raise

    async def leader(self) -> Machine:
        async def leads(machine: Machine) -> Machine | None:
            with suppress(EtcdRequestError):
                async with machine.etcd_client() as etcd_client:
                    standing = await etcd_client.status()
                    return machine if standing.leader == standing.member_id else None
            return None

        asking = [
            asyncio.create_task(leads(m)) for m in self.control_plane if m.etcd and m.etcd.alive
        ]
        try:
            for answer in asyncio.as_completed(asking):
                if leader := await answer:
                    return leader
        finally:
            for task in asking:
                task.cancel()
        raise EtcdError("the lab's etcd has no leader")

    async def members(self) -> list[Member]:
        async with (await self.leader()).etcd_client() as etcd_client:
            await etcd_client.read("/")
            return await etcd_client.members()

    async def start_kubelet(self, machine: Machine) -> None:
        infra, own = self._infra, machine.name if machine.role is Role.CONTROL_PLANE else ""
        if own not in self.kubelets:
            self.kubelets[own] = Kubelets(machine.kube, infra.shape, own)
        if own and infra.shape.flavour is Distribution.K0S and own not in self._tasks:
            self._tasks[own] = asyncio.create_task(self.kubelets[own].beat(f"k0s-ctrl-{own}"))
        if machine.has_node:
            if own:
                self._streams[own] = await serve_streams(machine)
            await self.kubelets[own].start(
                machine, ",".join(m.client_url for m in self.control_plane)
            )

    async def stop_kubelet(self, machine: Machine, noticed: bool = False) -> None:
        """`noticed` spares the wait that Kubernetes takes to call the Node unreachable."""
        for kubelets in self.kubelets.values():
            kubelets.stop(machine.name)
        if streams := self._streams.pop(machine.name, None):
            await streams.cleanup()
        if noticed:
            unknown = {"status": manifests.readiness(machine, "Unknown")}
            await until(
                "its Node",
                lambda: self._infra.kube.patch(NODES, machine.name, unknown, subresource="status"),
            )

    async def power_off(self, machine: Machine) -> None:
        if task := self._tasks.pop(machine.name, None):
            task.cancel()
        await self.stop_kubelet(machine)
        if kubelets := self.kubelets.pop(machine.name, None):
            kubelets.close()
        if machine in self.in_service:
            self.in_service.remove(machine)
        await machine.power_off()

    async def destroy(self, machine: Machine) -> None:
        await self.power_off(machine)
        self.machines.pop(machine.name, None)

    async def close(self) -> None:
        for machine in list(self.machines.values()):
            await self.destroy(machine)
        for kubelets in self.kubelets.values():
            kubelets.close()

    async def _serve(self, machine: Machine) -> None:
        await machine.start_api_server()
        self.in_service.append(machine)
