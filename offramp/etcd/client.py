"""The five things that Offramp asks of one etcd member, however it is reached."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from offramp.model.etcd import Member, MemberStatus

PROBE_SECONDS = 2.0
TRANSFER_SECONDS = 3.0
REMOVE_SECONDS = 8.0


@dataclass(frozen=True)
class Value:
    data: bytes
    revision: int


class MemberClient(Protocol):
    async def status(self) -> MemberStatus: ...

    async def read(self, key: str) -> Value | None:
        """Linearizable: it answers only if the member has a quorum and has caught up with it."""

    async def members(self) -> list[Member]: ...

    async def move_leader(self, member_id: str) -> None: ...

    async def remove(self, member_id: str) -> None: ...


class Route(Protocol):
    """A way to one member. Which member is known only from its answer."""

    @property
    def name(self) -> str: ...

    def open(self) -> AbstractAsyncContextManager[MemberClient]: ...
