"""Creates the lab's machines, joins them as kubeadm does, and switches them off and on."""

import asyncio
from contextlib import suppress
from functools import partial

from aiohttp import web

from offramp.etcd.direct import translated
from offramp.etcd.errors import EtcdError, EtcdErrorKind, EtcdRequestError
from offramp.kube.resources import NODES
from offramp.lab import manifests
from offramp.lab.flavour import Flavour
from offramp.lab.flavours import MemberController
from offramp.lab.infrastructure import Infrastructure, until
from offramp.lab.k0s import lease_name
from offramp.lab.kubelet import Kubelets
from offramp.lab.machine import Machine
from offramp.lab.streaming import serve_streams
from offramp.local import programs
from offramp.model.etcd import Member
from offramp.model.kubernetes import Role


class Fleet:
    def __init__(self, infra: Infrastructure) -> None:
        self._infra = infra
        self.machines: dict[str, Machine] = {}
        self.in_service: list[Machine] = []
        """The balancer's backends. A machine is added once its API server is ready."""
        self.controller = MemberController(infra, self.remove_member, self.power_off)
        self.kubelets: dict[str, Kubelets] = {}
        """The key is a control-plane machine's name, or "" for all the workers."""
        self._streams: dict[str, web.AppRunner] = {}
        self._k0s_leases: dict[str, asyncio.Task[None]] = {}

    @property
    def control_plane(self) -> list[Machine]:
        return [m for m in self.machines.values() if m.role is Role.CONTROL_PLANE]

    def make(self, name: str, role: Role, version: str = "", zone: str = "") -> Machine:
        version = version.partition("+")[0] or self._infra.shape.version
        self.machines[name] = Machine(self._infra, name, role, version, zone)
        return self.machines[name]

    async def bootstrap(self, machines: list[Machine]) -> None:
        peers = {machine.member_name: machine.peer_url for machine in machines}
        for machine in machines:
            await machine.start_etcd(peers, "new")
        await asyncio.gather(*(machine.await_etcd() for machine in machines))
        await asyncio.gather(*map(self._start_api_server, machines))

    async def boot(self, machine: Machine) -> None:
        if machine.role is Role.CONTROL_PLANE:
            await machine.start_etcd(await self.add_learner(machine))
            await self.promote(machine)
            await self._start_api_server(machine)
        await self.join_cluster(machine)

    async def join_cluster(self, machine: Machine) -> None:
        await self.start_kubelet(machine)
        if machine.role is Role.CONTROL_PLANE:
            await until("its member object", lambda: self.controller.join(machine))

    async def add_learner(self, machine: Machine) -> dict[str, str]:
        """Returns the peers for the new member's --initial-cluster flag."""

        async def add() -> list[Member]:
            members = await self.members()
            if any(machine.peer_url in member.peer_urls for member in members):
                return members
            async with (await self.leader()).etcd_client() as etcd:
                with translated():
                    await etcd.cluster.member_add([machine.peer_url], is_learner=True, timeout=5)
                return await etcd.members()

        members = await until(f"etcd to take {machine.name}", add)
        machine.member_id = next(m.id for m in members if machine.peer_url in m.peer_urls)
        return {m.name or machine.member_name: m.peer_urls[0] for m in members}

    async def promote(self, machine: Machine) -> None:
        async def promote() -> None:
            async with (await self.leader()).etcd_client() as etcd:
                if any(m.id == machine.member_id and m.learner for m in await etcd.members()):
                    with translated():
                        await etcd.cluster.member_promote(int(machine.member_id, 16), timeout=5)

        await until(f"{machine.name} to catch up", promote, machine.etcd)
        await machine.await_etcd()

    async def remove_member(self, machine: Machine) -> None:
        survivor = next(m for m in self.control_plane if m is not machine and m.serves)
        try:
            async with survivor.etcd_client() as etcd:
                await etcd.remove(machine.member_id)
        except EtcdRequestError as error:
            if error.fault is not EtcdErrorKind.GONE:
                raise

    async def leader(self) -> Machine:
        async def leads(machine: Machine) -> Machine | None:
            with suppress(EtcdRequestError):
                async with machine.etcd_client() as etcd:
                    status = await etcd.status()
                    return machine if status.leader == status.member_id else None
            return None

        running = [m for m in self.control_plane if m.etcd and m.etcd.alive]
        tasks = [asyncio.create_task(leads(machine)) for machine in running]
        try:
            for answer in asyncio.as_completed(tasks):
                if leader := await answer:
                    return leader
        finally:
            for task in tasks:
                task.cancel()
        raise EtcdError("the lab's etcd has no leader")

    async def members(self) -> list[Member]:
        async with (await self.leader()).etcd_client() as etcd:
            await etcd.read("/")
            return await etcd.members()

    async def start_kubelet(self, machine: Machine) -> None:
        shape, control_plane = self._infra.shape, machine.role is Role.CONTROL_PLANE
        key = machine.name if control_plane else ""
        if key not in self.kubelets:
            self.kubelets[key] = Kubelets(machine.kube, shape, key)
        if control_plane and shape.flavour is Flavour.K0S and key not in self._k0s_leases:
            beat = self.kubelets[key].beat(lease_name(machine))
            self._k0s_leases[key] = asyncio.create_task(beat)
        if machine.has_node:
            if control_plane:
                self._streams[key] = await serve_streams(machine)
            etcd_servers = ",".join(m.client_url for m in self.control_plane)
            await self.kubelets[key].start(machine, etcd_servers)

    async def run_stopping_pods(self) -> None:
        """Does what the script in Offramp's pod would, since no container runs here."""
        while True:
            for machine in self.control_plane:
                kubelets, server = self.kubelets.get(machine.name), machine.api_server
                if kubelets and kubelets.stopping_pods and server and machine.was_removed:
                    server.kill()
            await asyncio.sleep(0.1)

    async def stop_kubelet(self, machine: Machine, noticed: bool = False) -> None:
        """`noticed` sets the Node's Ready condition to Unknown without the usual grace period."""
        for kubelets in self.kubelets.values():
            kubelets.stop(machine.name)
        if streams := self._streams.pop(machine.name, None):
            await streams.cleanup()
        if noticed:
            unknown = {"status": manifests.readiness(machine, "Unknown")}
            patch = partial(self._infra.kube.patch, subresource="status")
            await until("its Node", lambda: patch(NODES, machine.name, unknown))

    async def power_off(self, machine: Machine, noticed: bool = False) -> None:
        if task := self._k0s_leases.pop(machine.name, None):
            task.cancel()
        await self.stop_kubelet(machine)
        if kubelets := self.kubelets.pop(machine.name, None):
            kubelets.close()
        if machine in self.in_service:
            self.in_service.remove(machine)
        await machine.power_off()
        if noticed and machine.has_node:
            await self.stop_kubelet(machine, noticed=True)

    async def power_on(self, machine: Machine) -> None:
        await machine.power_on()
        if machine.role is Role.CONTROL_PLANE:
            await self._start_api_server(machine)
        await self.start_kubelet(machine)

    async def upgrade(self, machine: Machine, version: str) -> None:
        await programs.provide(programs.kubernetes(version))
        await self.power_off(machine)
        machine.version = machine.server_version = version
        await machine.restart()
        if machine.role is Role.CONTROL_PLANE:
            await self._start_api_server(machine)
        await self.start_kubelet(machine)

    async def destroy(self, machine: Machine) -> None:
        await self.power_off(machine)
        self.machines.pop(machine.name, None)

    async def close(self) -> None:
        for machine in list(self.machines.values()):
            await self.destroy(machine)
        for kubelets in self.kubelets.values():
            kubelets.close()

    async def _start_api_server(self, machine: Machine) -> None:
        await machine.start_api_server()
        self.in_service.append(machine)
