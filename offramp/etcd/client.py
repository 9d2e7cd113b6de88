"""The interface to one etcd member, which every access method implements."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from offramp.model.etcd import Member, MemberStatus

PROBE_SECONDS = 2.0
TRANSFER_SECONDS = 3.0
REMOVE_SECONDS = 8.0
LONG_SECONDS = 900.0


@dataclass(frozen=True)
class Value:
    data: bytes
    revision: int


class MemberClient(Protocol):
    async def status(self) -> MemberStatus: ...

    async def read(self, key: str) -> Value | None:
        """The read is linearizable, so it succeeds only if the member is current with a quorum."""

    async def members(self) -> list[Member]: ...

    async def move_leader(self, member_id: str) -> None: ...

    async def remove(self, member_id: str) -> None: ...

    async def defragment(self) -> None: ...

    async def compact(self, revision: int) -> None: ...

    async def disarm(self) -> None: ...


class Route(Protocol):
    """Opens a connection to one member. Only the member's reply tells which one it is."""

    @property
    def name(self) -> str: ...

    def open(self) -> AbstractAsyncContextManager[MemberClient]: ...
