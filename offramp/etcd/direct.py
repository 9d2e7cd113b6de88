"""An etcd client that uses gRPC over mutual TLS, directly or through a port-forward."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import grpc
from etcd3aio.cluster import ClusterService
from etcd3aio.errors import EtcdError as ClientError
from etcd3aio.kv import KVService
from etcd3aio.maintenance import AlarmType, MaintenanceService

from offramp.etcd.client import (
    LONG_SECONDS,
    PROBE_SECONDS,
    REMOVE_SECONDS,
    TRANSFER_SECONDS,
    Value,
)
from offramp.etcd.credentials import TlsCredentials, tls_context
from offramp.etcd.errors import SILENT, EtcdErrorKind, EtcdRequestError, read_error
from offramp.kube.api import Kube
from offramp.kube.streams import forward
from offramp.model.etcd import Member, MemberStatus, Sizes

_SCRATCH_KEY, _WRITERS = "/offramp/revision", 100


class GrpcClient:
    """Tries each call once, because the library's retries would repeat a refused removal."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.cluster = ClusterService(channel, max_attempts=1)
        self.kv = KVService(channel, max_attempts=1)
        self.maintenance = MaintenanceService(channel, max_attempts=1)

    async def status(self) -> MemberStatus:
        with translated():
            answer = await self.maintenance.status(timeout=PROBE_SECONDS)
        return MemberStatus(
            member_id=f"{answer.header.member_id:x}",
            cluster_id=f"{answer.header.cluster_id:x}",
            leader=f"{answer.leader:x}" if answer.leader else None,
            errors=tuple(answer.errors),
            version=answer.version,
            revision=answer.header.revision,
            applied_index=answer.raftAppliedIndex,
            sizes=Sizes(answer.dbSize, answer.dbSizeInUse, answer.dbSizeQuota),
        )

    async def read(self, key: str) -> Value | None:
        with translated():
            answer = await self.kv.get(key, timeout=PROBE_SECONDS)
        return next((Value(kv.value, kv.mod_revision) for kv in answer.kvs), None)

    async def members(self) -> list[Member]:
        with translated():
            # A local list works without quorum, and is current after a linearizable read.
            answer = await self.cluster.member_list(linearizable=False, timeout=PROBE_SECONDS)
        return [
            Member(f"{m.ID:x}", m.name, tuple(m.peerURLs), tuple(m.clientURLs), m.isLearner)
            for m in answer.members
        ]

    async def move_leader(self, member_id: str) -> None:
        with translated():
            await self.maintenance.move_leader(int(member_id, 16), timeout=TRANSFER_SECONDS)

    async def remove(self, member_id: str) -> None:
        with translated():
            await self.cluster.member_remove(int(member_id, 16), timeout=REMOVE_SECONDS)

    async def defragment(self) -> None:
        with translated():
            await self.maintenance.defragment(timeout=LONG_SECONDS)

    async def compact(self, revision: int) -> None:
        with translated():
            await self.kv.compact(revision, physical=True, timeout=LONG_SECONDS)

    async def disarm(self) -> None:
        with translated():
            for each in (await self.maintenance.alarms(timeout=REMOVE_SECONDS)).alarms:
                kind, member = AlarmType(each.alarm), each.memberID
                await self.maintenance.alarm_deactivate(
                    kind, member_id=member, timeout=REMOVE_SECONDS
                )

    async def snapshot(self) -> AsyncIterator[bytes]:
        with translated():
            async for chunk in self.maintenance.snapshot(timeout=4 * LONG_SECONDS):
                yield chunk

    async def add_learner(self, peer_url: str) -> None:
        with translated():
            await self.cluster.member_add([peer_url], is_learner=True, timeout=REMOVE_SECONDS)

    async def promote(self, member_id: str) -> None:
        with translated():
            await self.cluster.member_promote(int(member_id, 16), timeout=REMOVE_SECONDS)

    async def set_peer_url(self, member_id: str, url: str) -> None:
        with translated():
            await self.cluster.member_update(int(member_id, 16), [url], timeout=REMOVE_SECONDS)

    async def raise_revision(self, writes: int) -> None:
        """Each write is one revision. It leaves no key behind."""

        async def write(times: int) -> None:
            for _ in range(times):
                await self.kv.put(_SCRATCH_KEY, "", timeout=REMOVE_SECONDS)

        with translated():
            await asyncio.gather(*(write(writes // _WRITERS + 1) for _ in range(_WRITERS)))
            await self.kv.delete(_SCRATCH_KEY, timeout=REMOVE_SECONDS)


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (ClientError, grpc.aio.AioRpcError, TimeoutError) as error:
        raise read_error(str(error), SILENT) from None


def channel_to(target: str, tls: TlsCredentials | None, server_name: str = "") -> grpc.aio.Channel:
    """Each use gets a new channel, because a shared one would wait for gRPC's reconnect backoff."""
    options: list[tuple[str, int | str]]
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if tls is None:
        return grpc.aio.insecure_channel(target, options)
    options += [("grpc.ssl_target_name_override", server_name)] * bool(server_name)
    credentials = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert)
    return grpc.aio.secure_channel(target, credentials, options)


@dataclass(frozen=True)
class Direct:
    name: str
    credentials: TlsCredentials

    @asynccontextmanager
    async def open(self) -> AsyncIterator[GrpcClient]:
        url = urlsplit(self.name)
        async with channel_to(
            url.netloc, self.credentials if url.scheme == "https" else None
        ) as channel:
            yield GrpcClient(channel)

    async def diagnose(self) -> EtcdRequestError | None:
        """Tries a TLS handshake without gRPC, to tell a wrong certificate from a dead member."""
        if (url := urlsplit(self.name)).scheme != "https":
            return None
        context, source = tls_context(self.credentials), self.credentials.source

        def handshake() -> None:
            with (
                socket.create_connection((url.hostname, url.port), PROBE_SECONDS) as plain,
                context.wrap_socket(plain, server_hostname=url.hostname) as secure,
            ):
                secure.settimeout(0.5)
                secure.recv(1)  # In TLS 1.3 a refusal comes after the handshake.

        try:
            await asyncio.to_thread(handshake)
        except ssl.SSLCertVerificationError as error:
            cause = f"the certificate of etcd at {self.name} is not trusted: {error.verify_message}"
            remedy = f"Check the address, and that the CA in {source} is etcd's own."
        except ssl.SSLError:
            cause = f"etcd at {self.name} rejected the client certificate"
            remedy = f"Use one that etcd's CA signed and has not expired, in {source}."
        except OSError:
            return None
        else:
            return None
        return EtcdRequestError(cause, EtcdErrorKind.NEEDS_A_PERSON, remedy)


@dataclass(frozen=True)
class Forwarded:
    kube: Kube
    pod: str
    port: int
    credentials: TlsCredentials

    @property
    def name(self) -> str:
        return f"pod {self.pod}"

    @asynccontextmanager
    async def open(self) -> AsyncIterator[GrpcClient]:
        async with self._tunnel() as direct, direct.open() as client:
            yield client

    async def diagnose(self) -> EtcdRequestError | None:
        async with self._tunnel() as direct:
            if error := await direct.diagnose():
                cause = error.cause.replace(direct.name, self.name)
                return EtcdRequestError(cause, error.fault, error.remedy)
        return None

    @asynccontextmanager
    async def _tunnel(self) -> AsyncIterator[Direct]:
        async with forward(self.kube, self.pod, self.port) as local:
            yield Direct(f"https://127.0.0.1:{local}", self.credentials)
