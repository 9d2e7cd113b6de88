"""Reaching each member on its host's loopback address, with the keys that the hosts have."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from offramp.etcd.access import AccessMethod
from offramp.etcd.credentials import TlsCredentials
from offramp.etcd.errors import SILENT, EtcdError, EtcdRequestError
from offramp.hosts.script import HostError
from offramp.hosts.steps import Run
from offramp.model.etcd import Member
from offramp.model.etcd_config import Access
from offramp.model.kubernetes import Role
from offramp.model.node import Machine
from offramp.model.wording import join_some
from offramp.providers.ssh.host import Host
from offramp.providers.ssh.provider import SshProvider
from offramp.providers.ssh.tunnel import tunnel
from offramp.rules.topology import Topology

if TYPE_CHECKING:
    from offramp.etcd.direct import GrpcClient

_PORT = 2379
_CONNECT_SECONDS = 4.0  # The other members' answers grow old meanwhile.
_FIND_SECONDS = 8.0
_KEYS_LAST_SECONDS = 3600


@dataclass(frozen=True)
class ThroughSsh:
    name: str
    host: Host | HostError
    credentials: TlsCredentials

    @asynccontextmanager
    async def open(self) -> AsyncIterator["GrpcClient"]:
        from offramp.etcd.direct import GrpcClient, channel_to  # gRPC is slow to import.

        if isinstance(self.host, HostError):
            raise EtcdRequestError(f"{SILENT} ({self.host.cause})")
        async with (
            tunnel(self.host, _PORT) as way,
            channel_to(f"unix:{way.path}", self.credentials, "localhost") as channel,
        ):
            ready = asyncio.ensure_future(channel.channel_ready())
            try:
                either: list[asyncio.Future[Any]] = [ready, way.broken]
                await asyncio.wait(either, timeout=_CONNECT_SECONDS, return_when="FIRST_COMPLETED")
                if not ready.done():
                    why = f" ({way.broken.result().cause})" if way.broken.done() else ""
                    raise EtcdRequestError(SILENT + why)
            finally:
                ready.cancel()
            yield GrpcClient(channel)


class SshAccess:
    """The keys stay in this process's memory."""

    def __init__(self) -> None:
        self._keys: tuple[float, TlsCredentials] | None = None

    async def method(self, provider: SshProvider, topology: Topology) -> AccessMethod:
        nodes = (node for node in topology.nodes if node.name in topology.hosts_etcd)
        machines = {node.name: Machine.of(node, Role.CONTROL_PLANE) for node in nodes}
        for name, address in zip(topology.controllers, topology.peers, strict=False):
            machine = Machine(node=name, role=Role.CONTROL_PLANE, addresses=[address])
            machines.setdefault(name, machine)
        found = await asyncio.gather(*(_find(provider, each) for each in machines.values()))
        keys = await self._credentials(provider, found)
        routes = {n: ThroughSsh(n, host, keys) for n, host in zip(machines, found, strict=True)}

        def routes_to(member: Member) -> list[ThroughSsh]:
            """A member that no object lists yet. Its answer says which one it is."""
            known = {address for machine in machines.values() for address in machine.addresses}
            hosts = (host for host in member.hosts if member.name and host not in known)
            return [ThroughSsh(host, Host(host, provider.config.user), keys) for host in hosts]

        return AccessMethod(Access.SSH, list(routes.values()), routes_to)

    async def _credentials(
        self, provider: SshProvider, hosts: list[Host | HostError]
    ) -> TlsCredentials:
        if self._keys and time.monotonic() - self._keys[0] < _KEYS_LAST_SECONDS:
            return self._keys[1]
        program, reasons = (await provider.steps()).etcd_keys(), []
        for host in hosts:
            try:
                if isinstance(host, HostError):
                    raise host
                keys = await keys_from(host.run, program, host.destination)
            except HostError as error:
                reasons.append(error.cause)
                continue
            self._keys = time.monotonic(), keys
            return self._keys[1]
        raise EtcdError(
            f"cannot reach etcd through ssh: {join_some(reasons) or 'no member is known'}",
            "Mend ssh, or set etcd.access: external if etcd runs on none of these machines.",
        )


async def _find(provider: SshProvider, machine: Machine) -> Host | HostError:
    try:
        async with asyncio.timeout(_FIND_SECONDS):
            return await provider.host_of(machine)
    except HostError as error:
        return error
    except TimeoutError:
        return HostError(f"ssh to {machine.node} takes too long")


async def keys_from(run: Run, program: str, host: str) -> TlsCredentials:
    if (answer := await run(program)).reason:
        raise HostError(f"{host}: {answer.reason}")
    pems = (f"{answer[key]}\n".encode() for key in ("ca", "cert", "key"))
    return TlsCredentials(f"the host {host}", *pems)
